//! Reading wal-g's WAL archive, continued by tiptoe's own where the archive command has changed since.
//!
//! wal-g stores one object for each segment and each history file. Where it has a segment, that one is read. Any other
//! comes from tiptoe's archive, in which a route is the WAL along one timeline's history.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use jiff::Timestamp;

use super::backup::WalgBackup;
use super::object;
use crate::concurrency::pipeline;
use crate::postgres::lsn::SegmentName;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::wal::geometry::SegmentHeader;
use crate::postgres::on_disk::wal::geometry::{MIN_SEGMENT_BYTES, WalGeometry};
use crate::postgres::on_disk::wal::history::{self, History};
use crate::postgres::on_disk::wal::record::WalRecord;
use crate::postgres::on_disk::wal::scanner::WalScanner;
use crate::reporting::error::{Result, damaged};
use crate::repository::Repository;
use crate::repository::archive::reader::WalReader;
use crate::repository::archive::{Archive, ArchiveListing};
use crate::repository::format::names::ClusterId;
use crate::store::{ScanRequest, Store};

const PREFIX: &str = "wal_005/";
const SEGMENT_NAME_DIGITS: usize = 24;
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
const MAX_HISTORY_BYTES: u64 = 1 << 20;
/// A scan fetches several segments at once, but no more than these two limits allow.
const PREFETCH_BYTES: u64 = 64 << 20;
const PREFETCH_SEGMENTS: u64 = 8;

/// Fetches one file by its name, without listing the archive. Returns `None` if wal-g has not archived it.
pub fn fetch_file(store: &dyn Store, name: &str) -> Result<Option<Vec<u8>>> {
    for suffix in object::CODEC_SUFFIXES {
        let key = format!("{PREFIX}{name}{suffix}");
        let Some(contents) = object::fetch_whole(store, &key, MAX_SEGMENT_BYTES)? else { continue };
        if name.len() == SEGMENT_NAME_DIGITS && !is_whole_segment(&contents) {
            return Err(damaged(format_args!("{PREFIX}{name} is not a whole segment")));
        }
        return Ok(Some(contents));
    }
    Ok(None)
}

fn is_whole_segment(contents: &[u8]) -> bool {
    SegmentHeader::parse(contents).is_some_and(|header| header.geometry.segment_bytes == contents.len() as u64)
}

/// When wal-g last archived anything, by the store's clock.
pub fn last_written(store: &dyn Store) -> Result<Option<Timestamp>> {
    let mut latest = None;
    for object in store.scan(ScanRequest::under(PREFIX)) {
        latest = latest.max(Some(object?.modified));
    }
    Ok(latest)
}

/// One cluster's WAL, as it was listed when this was opened.
pub struct WalgWalArchive<'a> {
    repository: &'a Repository,
    /// The key of each file that wal-g has archived, by the file's name.
    keys: BTreeMap<String, String>,
    /// What tiptoe's own archive holds, with the timelines of both archives.
    listing: ArchiveListing,
    geometry: WalGeometry,
}

/// How far WAL goes on without a break.
pub struct UnbrokenWal {
    pub end: Lsn,
    /// Whether either archive holds later WAL, which makes `end` the start of a gap.
    pub has_gap: bool,
}

impl<'a> WalgWalArchive<'a> {
    /// `backups` are of one cluster, oldest first, and there is at least one.
    pub fn open(repository: &'a Repository, backups: &[WalgBackup]) -> Result<Self> {
        let store = repository.store();
        let mut keys = BTreeMap::new();
        let mut histories = Vec::new();
        for object in store.list(PREFIX)? {
            let name = file_name_in(&object.key);
            if let Some(timeline) = history::timeline_of(name.as_ref()) {
                histories.push(fetch_history(store, &object.key, timeline)?);
            }
            keys.insert(name.to_owned(), object.key);
        }
        let geometry = fetch_geometry(store, &keys, backups)?;
        let cluster = ClusterId::from_system_id(Some(geometry.system_id));
        let listing = Archive { repository, cluster: &cluster }.list(&histories)?;

        let mut archive = Self { repository, keys, listing, geometry };
        for backup in backups {
            let history = archive.history_of(backup);
            archive.listing.learn_history(&history);
        }
        Ok(archive)
    }

    pub fn segment_bytes(&self) -> u64 {
        self.geometry.segment_bytes
    }

    /// Every timeline that either archive or a backup knows of, lowest first.
    pub fn histories(&self) -> &[History] {
        &self.listing.histories
    }

    /// The history of the timeline that a backup starts on.
    pub fn history_of(&self, backup: &WalgBackup) -> History {
        // Only the timeline is wanted, and with the smallest size of segment every valid name can be parsed.
        let timeline = match SegmentName::parse(backup.first_segment(), MIN_SEGMENT_BYTES) {
            Some(name) => name.timeline,
            None => Timeline(1),
        };
        match self.histories().iter().find(|history| history.timeline == timeline) {
            Some(history) => history.clone(),
            None => History::without_forks(timeline),
        }
    }

    /// The name of the file that holds the segment which starts at `segment`. PostgreSQL reads a segment from the
    /// newest timeline that begins in it or before.
    pub fn segment_name(&self, history: &History, segment: Lsn) -> String {
        let last_byte = segment.plus(self.segment_bytes() - 1);
        let newest = history.span_at(last_byte).history;
        segment.segment_name(newest.timeline, self.segment_bytes())
    }

    /// Follows the WAL of `history` through both archives, from the start of the segment of `start`.
    pub fn unbroken_from(&self, history: &History, start: Lsn) -> UnbrokenWal {
        let own_route = self.listing.route(history);
        let mut end = start.segment_start(self.segment_bytes());
        loop {
            let segment = end.segment_start(self.segment_bytes());
            let is_walgs = self.keys.contains_key(&self.segment_name(history, segment));
            let next = if is_walgs { segment.plus(self.segment_bytes()) } else { own_route.reach(end) };
            if next == end {
                break;
            }
            end = next;
        }
        let has_gap = self.has_segment_after(history, end) || own_route.end() > Some(end);
        UnbrokenWal { end, has_gap }
    }

    /// Whether wal-g has archived a segment of `history` that starts after `position`.
    fn has_segment_after(&self, history: &History, position: Lsn) -> bool {
        for name in self.keys.keys() {
            let Some(SegmentName { start: segment, .. }) = SegmentName::parse(name, self.segment_bytes()) else {
                continue;
            };
            if segment > position && *name == self.segment_name(history, segment) {
                return true;
            }
        }
        false
    }

    /// Checks the records from the start of the segment of `range.start` up to `range.end`, and shows each to `visit`,
    /// until that breaks off.
    pub fn scan(
        &self,
        history: &History,
        range: Range<Lsn>,
        visit: impl FnMut(WalRecord) -> ControlFlow<()>,
    ) -> Result<()> {
        self.scan_and_keep(history, range, visit, |_, _| Ok(()))
    }

    /// Does as [`Self::scan`], and gives `keep` the start and the WAL of each segment once that has been checked.
    pub fn scan_and_keep(
        &self,
        history: &History,
        range: Range<Lsn>,
        mut visit: impl FnMut(WalRecord) -> ControlFlow<()>,
        mut keep: impl FnMut(Lsn, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let segment_bytes = self.segment_bytes();
        let first_segment = range.start.segment_start(segment_bytes);
        let starts = (first_segment.0..range.end.0).step_by(segment_bytes as usize).map(Lsn);
        let segments: Vec<Range<Lsn>> = starts.map(|start| start..start.plus(segment_bytes).min(range.end)).collect();
        let segments_at_once = (PREFETCH_BYTES / segment_bytes).clamp(1, PREFETCH_SEGMENTS) as usize;

        let mut scanner = WalScanner::at_segment(self.geometry, first_segment);
        let mut has_broken_off = false;
        for batch in segments.chunks(segments_at_once) {
            let fetched = pipeline::map(batch, batch.len(), |segment| self.read_segment(history, segment));
            for (segment, wal) in batch.iter().zip(fetched) {
                let wal = wal?;
                let checked = scanner.feed(&wal, |record| {
                    if !has_broken_off {
                        has_broken_off = visit(record).is_break();
                    }
                });
                // Damage after the last record that `visit` wanted does not matter.
                if has_broken_off {
                    return Ok(());
                }
                checked.map_err(|cause| damaged(format_args!("in wal-g's archive, {cause}")))?;
                keep(segment.start, &wal)?;
            }
        }
        Ok(())
    }

    /// Reads `range`, which starts with a segment and ends within it, from whichever archive has that segment.
    fn read_segment(&self, history: &History, range: &Range<Lsn>) -> Result<Vec<u8>> {
        let wanted_bytes = range.end.since(range.start) as usize;
        let Some(key) = self.keys.get(&self.segment_name(history, range.start)) else {
            let archive = Archive { repository: self.repository, cluster: &self.listing.cluster };
            let mut wal = vec![0; wanted_bytes];
            WalReader { archive, history, segment_bytes: self.segment_bytes() }.read(range.start, &mut wal)?;
            return Ok(wal);
        };
        match object::fetch_whole(self.repository.store(), key, self.segment_bytes())? {
            Some(mut wal) if wal.len() >= wanted_bytes => {
                wal.truncate(wanted_bytes);
                Ok(wal)
            }
            _ => Err(damaged(format_args!("{key} is cut short"))),
        }
    }
}

/// The name that an archived file had in `pg_wal`: its key without the prefix and the codec's suffix.
fn file_name_in(key: &str) -> &str {
    let name = &key[PREFIX.len()..];
    // The empty suffix fits every name, so the shortest result is the right one.
    let stripped = object::CODEC_SUFFIXES.iter().filter_map(|suffix| name.strip_suffix(suffix));
    stripped.min_by_key(|rest| rest.len()).unwrap_or(name)
}

fn fetch_history(store: &dyn Store, key: &str, timeline: Timeline) -> Result<History> {
    let text = object::fetch_whole(store, key, MAX_HISTORY_BYTES)?.unwrap_or_default();
    History::parse(timeline, &text).ok_or_else(|| damaged(format_args!("{key} is malformed")))
}

/// Reads the cluster's identifier and its sizes of segment and page, which wal-g's documents do not all give, from the
/// first segment of the newest backup that has it in the archive.
fn fetch_geometry(store: &dyn Store, keys: &BTreeMap<String, String>, backups: &[WalgBackup]) -> Result<WalGeometry> {
    if let Some(key) = backups.iter().rev().find_map(|backup| keys.get(backup.first_segment()))
        && let Some(segment) = object::fetch_whole(store, key, MAX_SEGMENT_BYTES)?
        && let Some(SegmentHeader { geometry, .. }) = SegmentHeader::parse(&segment)
    {
        return Ok(geometry);
    }
    let name = backups[0].first_segment();
    Err(damaged(format_args!("{PREFIX} lacks {name}, without which the backup cannot start")))
}
