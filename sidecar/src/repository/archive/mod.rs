//! The WAL archive: immutable ranges of WAL, kept apart by cluster and by each timeline's whole history.
//!
//! Any number of writers share it, and overlaps must agree. It may hold millions of pieces, so nothing here holds
//! more of a listing than that of a few segments.

mod coverage;
pub mod heartbeat;
mod listing;
mod merge;
pub mod piece;
pub mod reader;
pub mod route;
pub mod writer;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::heartbeat::{Heartbeat, HeartbeatWriter};
pub use self::listing::Listing;
use self::piece::{BLOCK_BYTES, Piece};
use super::format::names::ClusterId;
use super::{REQUESTS_AT_ONCE, Repository};
use crate::concurrency::pipeline;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::history::History;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::store::{Object, Objects, Scan};

pub const PREFIX: &str = "wal/";

/// One of the small files that `archive_command` is given.
#[derive(Serialize, Deserialize)]
struct Contents {
    #[serde(with = "hex")]
    bytes: Vec<u8>,
}

/// One cluster's archive.
#[derive(Clone, Copy)]
pub struct Archive<'a> {
    pub repository: &'a Repository,
    pub cluster: &'a ClusterId,
}

pub fn conflict(what: impl std::fmt::Display) -> Failure {
    Failure::new(
        Reason::WalConflict,
        format!("the archive holds other WAL as {what}"),
        "this is a copy of the cluster, or one that was rolled back; give it another prefix, or a new timeline by \
         restoring an online backup of it",
    )
}

impl<'a> Archive<'a> {
    fn key(&self, rest: impl std::fmt::Display) -> String {
        format!("{PREFIX}{}/{rest}", self.cluster)
    }

    fn timeline_folder(&self, history_id: &str) -> String {
        self.key(format_args!("log/{history_id}/"))
    }

    fn segment_folder(&self, history_id: &str, segment: Lsn) -> String {
        format!("{}{:016X}/", self.timeline_folder(history_id), segment.0)
    }

    /// A key that sorts just before those of the pieces that start at `position`, which lies in `segment`.
    fn key_before(&self, history_id: &str, segment: Lsn, position: Lsn) -> String {
        format!("{}{:08X}", self.segment_folder(history_id, segment), position.since(segment))
    }

    fn scan_pieces(&self, scan: Scan) -> impl Iterator<Item = Result<Piece>> + use<'a> {
        self.repository.store.scan(scan).filter_map(|object| object.map(Piece::parse).transpose())
    }

    /// The IDs of the histories that have pieces.
    pub fn history_ids(&self) -> Result<Vec<String>> {
        self.repository.store.folders(&self.key("log/"))
    }

    /// All of one timeline's own pieces, in the order of their starts.
    pub fn pieces(&self, history_id: &str) -> impl Iterator<Item = Result<Piece>> + use<'a> {
        self.scan_pieces(Scan::of(self.timeline_folder(history_id)))
    }

    /// The first of them, at the cost of one small request.
    pub fn first_piece(&self, history_id: &str) -> Result<Option<Piece>> {
        self.scan_pieces(Scan::of(self.timeline_folder(history_id)).in_pages_of(2)).next().transpose()
    }

    /// Those of them that start from the block of `range.start` on, and before `range.end`.
    pub fn pieces_in(
        &self,
        history_id: &str,
        segment_bytes: u64,
        range: Range<Lsn>,
    ) -> impl Iterator<Item = Result<Piece>> + use<'a> {
        let segment = range.start.segment_start(segment_bytes);
        let is_one_segment = range.end <= segment.plus(segment_bytes);
        let folder =
            if is_one_segment { self.segment_folder(history_id, segment) } else { self.timeline_folder(history_id) };
        let block = range.start.segment_start(BLOCK_BYTES.min(segment_bytes));
        let scan = Scan::of(folder).after(self.key_before(history_id, segment, block));
        self.scan_pieces(scan).take_while(move |piece| !piece.as_ref().is_ok_and(|it| it.range.start >= range.end))
    }

    fn history_key(&self, history: &History) -> String {
        self.key(format_args!("history/{}.json", history.id()))
    }

    pub fn history_objects(&self) -> Result<Vec<Object>> {
        self.repository.store.list(&self.key("history/"))
    }

    /// Each with the bytes of its file, lowest timeline first. One whose data key is lost counts as absent, since
    /// every later backup knows its own ancestors.
    pub fn histories(&self) -> Result<Vec<(History, Vec<u8>)>> {
        let prefix = self.key("history/");
        let load = |Object { key, .. }: &Object| {
            let Some(Contents { bytes }) = self.repository.get_document_unless_key_lost(key)? else { return Ok(None) };
            let timeline = key[prefix.len()..].get(..8).and_then(|digits| u32::from_str_radix(digits, 16).ok());
            let history = timeline.and_then(|timeline| History::parse(Timeline(timeline), &bytes));
            let history = history.filter(|history| *key == self.history_key(history));
            history
                .map(|history| Some((history, bytes)))
                .ok_or_else(|| damaged(format_args!("{key} holds another history")))
        };
        let loaded = pipeline::map(&self.history_objects()?, REQUESTS_AT_ONCE, load);
        loaded.into_iter().filter_map(Result::transpose).collect()
    }

    /// Goes before any of that timeline's WAL. `file` is the history file, where it is at hand.
    pub fn add_history(&self, history: &History, file: Option<&[u8]>) -> Result<()> {
        let stored = self.history_objects()?;
        for (leg, _) in history.legs() {
            let key = self.history_key(&leg);
            let is_listed = stored.iter().any(|object| object.key == key);
            // No backup may know the newest timeline yet, so its history must also be one that opens.
            let is_newest_fork = leg == *history && !leg.forks.is_empty();
            let opens = || Ok::<_, Failure>(self.repository.get_document_unless_key_lost::<Contents>(&key)?.is_some());
            if !is_listed || is_newest_fork && !opens()? {
                let bytes = file.filter(|_| leg == *history).map_or_else(|| leg.text().into_bytes(), <[u8]>::to_vec);
                self.repository.put_document(&key, &Contents { bytes })?;
            }
        }
        Ok(())
    }

    pub fn file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.repository.get_document(&self.key(format_args!("files/{name}")))?.map(|Contents { bytes }| bytes))
    }

    pub fn add_file(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        match self.file(name)? {
            Some(stored) if stored == bytes => Ok(()),
            Some(_) => Err(conflict(name)),
            None => self.repository.put_document(&self.key(format_args!("files/{name}")), &Contents { bytes }),
        }
    }

    pub fn files(&self) -> Objects<'a> {
        self.repository.store.scan(Scan::of(self.key("files/")))
    }
}
