//! wal-g's WAL archive, continued by tiptoe's own where the archive command has changed since.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use jiff::Timestamp;

use super::catalog::Backup;
use super::object;
use crate::concurrency::pipeline;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::history::{self, History};
use crate::postgres::on_disk::wal::{Geometry, Scanner};
use crate::postgres::on_disk::wal_record::WalRecord;
use crate::reporting::error::{Result, damaged};
use crate::repository::Repository;
use crate::repository::archive::reader::WalReader;
use crate::repository::archive::{Archive, Listing};
use crate::repository::format::names::ClusterId;
use crate::store::{Scan, Store};

const PREFIX: &str = "wal_005/";
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
const PREFETCH_BYTES: u64 = 64 << 20;

/// One file by its name, without listing the archive.
pub fn fetch(store: &dyn Store, name: &str) -> Result<Option<Vec<u8>>> {
    let get = |suffix: &&str| object::whole(store, &format!("{PREFIX}{name}{suffix}"), MAX_SEGMENT_BYTES);
    let found = object::SUFFIXES.iter().find_map(|suffix| get(suffix).transpose()).transpose()?;
    let is_cut = |raw: &&Vec<u8>| Geometry::of_segment(raw).is_none_or(|it| it.0.segment_bytes != raw.len() as u64);
    match found.as_ref().filter(|_| name.len() == 24).filter(is_cut) {
        Some(_) => Err(damaged(format_args!("{PREFIX}{name} is not a whole segment"))),
        None => Ok(found),
    }
}

/// When wal-g last archived anything.
pub fn last_written(store: &dyn Store) -> Result<Option<Timestamp>> {
    store.scan(Scan::of(PREFIX)).try_fold(None, |latest, object| Ok(latest.max(Some(object?.modified))))
}

pub struct Log<'a> {
    repository: &'a Repository,
    /// By the file's name.
    keys: BTreeMap<String, String>,
    /// tiptoe's own pieces, and the histories of both.
    pub listing: Listing,
    pub geometry: Geometry,
}

impl<'a> Log<'a> {
    /// `backups` are of one cluster, and there is at least one.
    pub fn open(repository: &'a Repository, backups: &[Backup]) -> Result<Self> {
        let (store, mut keys, mut histories) = (repository.store(), BTreeMap::new(), Vec::new());
        for object in store.list(PREFIX)? {
            let name = &object.key[PREFIX.len()..];
            let name = object::SUFFIXES.iter().filter_map(|suffix| name.strip_suffix(suffix)).min().unwrap_or(name);
            if let Some(timeline) = history::timeline_of(name.as_ref()) {
                let text = object::whole(store, &object.key, 1 << 20)?.unwrap_or_default();
                let malformed = || damaged(format_args!("{} is malformed", object.key));
                histories.push(History::parse(timeline, &text).ok_or_else(malformed)?);
            }
            keys.insert(name.to_owned(), object.key);
        }
        let first = backups.iter().rev().find_map(|backup| keys.get(backup.first_segment()));
        let head = first.map(|key| object::whole(store, key, MAX_SEGMENT_BYTES)).transpose()?.flatten();
        let (geometry, _) = head.and_then(|head| Geometry::of_segment(&head)).ok_or_else(|| {
            damaged(format_args!(
                "{PREFIX} lacks {}, without which the backup cannot start",
                backups[0].first_segment()
            ))
        })?;
        let cluster = &ClusterId::of(Some(geometry.system_id));
        let listing = Archive { repository, cluster }.list(&histories)?;
        let mut log = Self { repository, keys, listing, geometry };
        for backup in backups {
            log.listing.learn(&log.history_of(backup));
        }
        Ok(log)
    }

    pub fn history_of(&self, backup: &Backup) -> History {
        let timeline = Lsn::of_segment(backup.first_segment(), 1 << 20).map_or(Timeline(1), |(timeline, _)| timeline);
        let mut known = self.listing.histories.iter();
        known.find(|it| it.timeline == timeline).cloned().unwrap_or(History::without_forks(timeline))
    }

    /// PostgreSQL reads a segment from the newest timeline that begins in it or before.
    pub fn name(&self, history: &History, segment: Lsn) -> String {
        let bytes = self.geometry.segment_bytes;
        segment.segment_name(history.leg_at(segment.plus(bytes - 1)).0.timeline, bytes)
    }

    /// How far WAL goes on without a break from the start of the segment of `start`, and whether some follows.
    pub fn reach(&self, history: &History, start: Lsn) -> (Lsn, bool) {
        let (route, bytes) = (self.listing.route(history), self.geometry.segment_bytes);
        let mut end = start.segment_start(bytes);
        loop {
            let segment = end.segment_start(bytes);
            let is_walgs = self.keys.contains_key(&self.name(history, segment));
            let next = if is_walgs { segment.plus(bytes) } else { route.reach(end) };
            if std::mem::replace(&mut end, next) == next {
                break;
            }
        }
        let is_later = |name: &String| {
            Lsn::of_segment(name, bytes).is_some_and(|(_, at)| at > end && *name == self.name(history, at))
        };
        (end, self.keys.keys().any(is_later) || route.end() > Some(end))
    }

    fn read(&self, history: &History, range: &Range<Lsn>) -> Result<Vec<u8>> {
        let (name, len) = (self.name(history, range.start), range.end.since(range.start) as usize);
        let Some(key) = self.keys.get(&name) else {
            let mut raw = vec![0; len];
            let archive = Archive { repository: self.repository, cluster: &self.listing.cluster };
            let reader = WalReader { archive, history, segment_bytes: self.geometry.segment_bytes };
            return reader.read(range.start, &mut raw).map(|_| raw);
        };
        let whole = object::whole(self.repository.store(), key, self.geometry.segment_bytes)?;
        let mut raw =
            whole.filter(|raw| raw.len() >= len).ok_or_else(|| damaged(format_args!("{key} is cut short")))?;
        raw.truncate(len);
        Ok(raw)
    }

    /// Checks the records from the start of the segment of `range.start`. Each segment's part goes to `keep`.
    pub fn scan(
        &self,
        history: &History,
        range: Range<Lsn>,
        mut visit: impl FnMut(WalRecord) -> ControlFlow<()>,
        mut keep: impl FnMut(Lsn, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let bytes = self.geometry.segment_bytes;
        let first = range.start.segment_start(bytes);
        let starts = (first.0..range.end.0).step_by(bytes as usize).map(Lsn);
        let parts: Vec<_> = starts.map(|start| start..start.plus(bytes).min(range.end)).collect();
        let (mut scanner, mut is_done) = (Scanner::at_segment(self.geometry, first), false);
        for batch in parts.chunks((PREFETCH_BYTES / bytes).clamp(1, 8) as usize) {
            for (part, raw) in batch.iter().zip(pipeline::map(batch, batch.len(), |part| self.read(history, part))) {
                let raw = raw?;
                let fed = scanner.feed(&raw, |record| is_done = is_done || visit(record).is_break());
                if is_done {
                    return Ok(());
                }
                fed.map_err(|cause| damaged(format_args!("in wal-g's archive, {cause}")))?;
                keep(part.start, &raw)?;
            }
        }
        Ok(())
    }
}
