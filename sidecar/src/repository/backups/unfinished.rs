//! Runs that no manifest has claimed yet, and reading their frames back from the packs' trailers.
//!
//! A run announces itself before its first pack, and the announcement goes when a backup is committed.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pack::Footer;
use super::run::Run;
use crate::concurrency::pipeline::{self, Abort};
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Result, unless_damage};
use crate::repository::format::cipher::Slot;
use crate::repository::format::coder::Coder;
use crate::repository::format::fingerprint::{FingerprintKey, Fingerprinter};
use crate::repository::format::frame::Frame;
use crate::repository::format::names::{ClusterId, KeyId, RunId};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::Record;
use crate::repository::{REQUESTS_AT_ONCE, Repository};
use crate::store::{Object, RANGE_SLACK_BYTES};

const PREFIX: &str = "unfinished/";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unfinished {
    pub id: RunId,
    pub data_key: Option<KeyId>,
    pub fingerprint_key: FingerprintKey,
    pub source_path: String,
    pub started_at: Timestamp,
}

fn key(cluster: &ClusterId, run: &RunId) -> String {
    format!("{PREFIX}{cluster}/{run}.json")
}

impl Repository {
    pub fn announce(&self, run: &Run, fingerprint_key: &FingerprintKey, source_path: &str) -> Result<()> {
        let announcement = Unfinished {
            id: run.id.clone(),
            data_key: run.data_key.clone(),
            fingerprint_key: fingerprint_key.clone(),
            source_path: source_path.to_owned(),
            started_at: self.now(),
        };
        self.put_document(&key(&run.cluster, &run.id), &announcement)
    }

    pub fn remove_announcement(&self, cluster: &ClusterId, run: &RunId) -> Result<()> {
        self.store.delete(&key(cluster, run))
    }

    pub fn announced(&self, cluster: Option<&ClusterId>) -> Result<Vec<(ClusterId, RunId)>> {
        let parse = |object: &Object| {
            let (cluster, run) = object.key.strip_prefix(PREFIX)?.strip_suffix(".json")?.split_once('/')?;
            Some((cluster.parse().ok()?, run.parse().ok()?))
        };
        let objects = self.store.list(PREFIX)?;
        Ok(objects.iter().filter_map(parse).filter(|(other, _)| cluster.is_none_or(|it| it == other)).collect())
    }

    /// Newest first. What cannot be read is not worth resuming from.
    pub fn unfinished(&self, cluster: &ClusterId) -> Result<Vec<Unfinished>> {
        let load = |(_, run): &(_, RunId)| self.get_document(&key(cluster, run)).ok().flatten();
        let loaded = pipeline::map(&self.announced(Some(cluster))?, REQUESTS_AT_ONCE, load);
        let mut runs: Vec<Unfinished> = loaded.into_iter().flatten().collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.started_at));
        Ok(runs)
    }
}

type Frames = VecDeque<(RelPath, Frame)>;

/// One dead run's frames in the order of an index. It holds the trailers of only those packs that span the current
/// position: as many as the run had readers.
pub struct Salvage<'a> {
    repository: &'a Repository,
    coder: Coder,
    fingerprinter: Fingerprinter,
    /// With the position of each one's first frame, last first.
    waiting: Vec<((RelPath, u64), Object)>,
    open: Vec<Frames>,
}

impl<'a> Salvage<'a> {
    pub fn open(repository: &'a Repository, cluster: &ClusterId, run: &Unfinished, objects: &[Object]) -> Result<Self> {
        let coder = repository.run_coder(cluster, &run.id, run.data_key.as_ref())?;
        let fingerprinter = Fingerprinter::new(&run.fingerprint_key);
        let mut salvage = Self { repository, coder, fingerprinter, waiting: Vec::new(), open: Vec::new() };
        let abort = Abort::default();
        let first = |pack: &Object| {
            let (path, frame) = abort.on_failure(abort.check().and_then(|()| salvage.trailer(pack)))??.pop_front()?;
            Some(((path, frame.first_offset()), pack.clone()))
        };
        salvage.waiting = pipeline::map(objects, REQUESTS_AT_ONCE, first).into_iter().flatten().collect();
        salvage.waiting.sort_by(|a, b| b.cmp(a));
        abort.check().map(|()| salvage)
    }

    /// `None` for anything but a sound pack; its pages are then stored again.
    fn trailer(&self, pack: &Object) -> Result<Option<Frames>> {
        let read = |end: u64, len: usize| {
            let Some(offset) = end.checked_sub(len as u64) else { return Ok(None) };
            let mut buffer = AlignedBuf::new(len + RANGE_SLACK_BYTES);
            let bytes = unless_damage(self.repository.store.get_range(&pack.key, offset, len, &mut buffer));
            bytes.map(|bytes| Some((offset, bytes.ok()?.to_vec())))
        };
        let number = pack.key.rsplit('/').next().and_then(|name| name.strip_suffix(".pack")?.parse().ok());
        let Some(number) = number else { return Ok(None) };
        let footer = read(pack.bytes, Footer::BYTES)?.and_then(|(at, bytes)| Some((at, Footer::decode(&bytes)?)));
        let Some((end, footer)) = footer else { return Ok(None) };
        Ok(read(end, footer.stored_bytes as usize)?
            .and_then(|(offset, stored)| self.decode(number, offset, &footer, &stored)))
    }

    fn decode(&self, number: u32, offset: u64, footer: &Footer, stored: &[u8]) -> Option<Frames> {
        let (slot, mut raw) =
            (Slot { object: number, offset: offset.try_into().ok()? }, vec![0; footer.raw_bytes as usize]);
        if !self.coder.decode(footer.codec, slot, stored, &mut raw) || self.fingerprinter.of(&raw) != footer.fingerprint
        {
            return None;
        }
        let (mut input, mut path, mut frames) = (raw.as_slice(), None, Vec::new());
        while !input.is_empty() {
            match Record::decode(&mut input)? {
                Record::Entry(entry) => path = Some(entry.path),
                Record::Frame(frame) if frame.pack.number == number => frames.push((path.clone()?, frame)),
                Record::Frame(_) => return None,
            }
        }
        frames.sort_by(|a, b| (&a.0, a.1.first_offset()).cmp(&(&b.0, b.1.first_offset())));
        Some(frames.into())
    }

    /// The frames that lie wholly inside `range` of `path`. Calls come in ascending order.
    pub fn frames(&mut self, path: &RelPath, range: &std::ops::Range<u64>) -> Result<Vec<Frame>> {
        let is_due = |other: &RelPath, offset: u64| (other, offset) < (path, range.end);
        while let Some((_, pack)) = self.waiting.pop_if(|((other, offset), _)| is_due(other, *offset)) {
            self.open.extend(self.trailer(&pack)?);
        }
        let mut found = Vec::new();
        for frames in &mut self.open {
            while let Some((other, frame)) = frames.pop_front_if(|(other, frame)| is_due(other, frame.first_offset())) {
                if other == *path && frame.first_offset() >= range.start && frame.end_offset() <= range.end {
                    found.push(frame);
                }
            }
        }
        self.open.retain(|frames| !frames.is_empty());
        Ok(found)
    }
}
