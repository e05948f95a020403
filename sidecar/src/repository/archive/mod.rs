//! The WAL archive: immutable ranges of WAL, kept apart by cluster and by each timeline's whole history.
//!
//! Any number of writers share it. Each first looks at what the segment's folder holds, and overlaps must agree.

pub mod piece;
pub mod route;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::piece::{NewPiece, Piece};
use self::route::Route;
use super::codec::Codec;
use super::names::ClusterId;
use super::{REQUESTS_AT_ONCE, Repository};
use crate::error::{Failure, Reason, Result, damaged};
use crate::pipeline;
use crate::postgres::history::History;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::store::Object;

/// Proof that a primary was idle: at `time` its WAL still ended at `position`, which was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub position: Lsn,
    pub time: Timestamp,
}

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

/// All of it, at one moment.
#[derive(Default)]
pub struct Listing {
    /// By timeline, lowest first.
    pub histories: Vec<History>,
    /// By the ID of their history.
    pub pieces: BTreeMap<String, Vec<Piece>>,
    heartbeats: BTreeMap<String, Heartbeat>,
}

pub fn conflict(what: impl std::fmt::Display) -> Failure {
    Failure::new(
        Reason::WalConflict,
        format!("the archive holds other WAL as {what}"),
        "this is a copy of the cluster, or one that was rolled back; give it another prefix, or a new timeline by \
         restoring an online backup of it",
    )
}

impl Listing {
    pub fn route(&self, history: &History) -> Route<'_> {
        let heartbeat = self.heartbeats.get(&history.id()).copied();
        Route::new(history, |id| self.pieces.get(id).map_or(&[], Vec::as_slice), heartbeat)
    }

    /// Adds a history and its ancestors.
    pub fn learn(&mut self, history: &History) {
        self.histories.extend(history.legs().map(|(leg, _)| leg));
        self.histories.sort_by_cached_key(History::id);
        self.histories.dedup();
    }
}

impl Archive<'_> {
    fn key(&self, rest: impl std::fmt::Display) -> String {
        format!("wal/{}/{rest}", self.cluster)
    }

    fn list_pieces(&self, prefix: &str) -> Result<Vec<Piece>> {
        Ok(self.repository.store.list(prefix)?.into_iter().filter_map(Piece::parse).collect())
    }

    fn folder(&self, history: &History, segment: Lsn) -> String {
        self.key(format_args!("log/{}/{:016X}/", history.id(), segment.0))
    }

    pub fn pieces_of_segment(&self, history: &History, segment: Lsn) -> Result<Vec<Piece>> {
        self.list_pieces(&self.folder(history, segment))
    }

    /// Stores what is not there yet, and fails if what is there differs.
    pub fn add(&self, history: &History, piece: NewPiece, codec: Codec) -> Result<()> {
        let (end, mut covered) = (piece.start.plus(piece.raw.len() as u64), piece.start);
        let mut overlapping = self.pieces_of_segment(history, piece.segment)?;
        overlapping.retain(|other| other.range.start < end && other.range.end > piece.start);
        let mut replaced = Vec::new();
        for other in overlapping {
            let (from, to) = (other.range.start.max(piece.start), other.range.end.min(end));
            let slice = |start: Lsn| from.since(start) as usize..to.since(start) as usize;
            match self.repository.read_piece(&other) {
                Ok(stored) if stored[slice(other.range.start)] != piece.raw[slice(piece.start)] => {
                    return Err(conflict(format_args!("timeline {} from {from} on", history.timeline.0)));
                }
                Ok(_) if from <= covered => covered = covered.max(to),
                // What is damaged or was just pruned counts as absent.
                Err(failure) if !failure.reason.is_damage() => return Err(failure),
                Err(_) if (from..to) == other.range => replaced.push(other.object.key),
                _ => {}
            }
        }
        if covered < end {
            let rest = NewPiece { start: covered, raw: &piece.raw[covered.since(piece.start) as usize..], ..piece };
            self.repository.put_piece(&self.folder(history, piece.segment), &rest, codec)?;
        }
        // A reader could choose the damaged copy. Credentials that may not delete leave it to `verify` to name.
        replaced.iter().for_each(|key| drop(self.repository.store.delete(key)));
        Ok(())
    }

    /// Each with the bytes of its file, lowest timeline first.
    pub fn histories(&self) -> Result<Vec<(History, Vec<u8>)>> {
        let prefix = self.key("history/");
        let load = |Object { key, .. }: &Object| {
            let Some(Contents { bytes }) = self.repository.get_document(key)? else { return Ok(None) };
            let timeline = key[prefix.len()..].get(..8).and_then(|digits| u32::from_str_radix(digits, 16).ok());
            let history = timeline.and_then(|timeline| History::parse(Timeline(timeline), &bytes));
            let history = history.filter(|history| *key == format!("{prefix}{}.json", history.id()));
            history
                .map(|history| Some((history, bytes)))
                .ok_or_else(|| damaged(format_args!("{key} holds another history")))
        };
        let loaded = pipeline::map(&self.repository.store.list(&prefix)?, REQUESTS_AT_ONCE, load);
        loaded.into_iter().filter_map(Result::transpose).collect()
    }

    /// Goes before any of that timeline's WAL. `file` is the history file, where it is at hand.
    pub fn add_history(&self, history: &History, file: Option<&[u8]>) -> Result<()> {
        let stored = self.repository.store.list(&self.key("history/"))?;
        for (leg, _) in history.legs() {
            let key = self.key(format_args!("history/{}.json", leg.id()));
            if stored.iter().all(|object| object.key != key) {
                let bytes = file.filter(|_| leg == *history).map_or_else(|| leg.text().into_bytes(), <[u8]>::to_vec);
                self.repository.put_document(&key, &Contents { bytes })?;
            }
        }
        Ok(())
    }

    /// Writers may race; whichever wins is true.
    pub fn set_heartbeat(&self, history: &History, heartbeat: Heartbeat) -> Result<()> {
        self.repository.put_document(&self.key(format_args!("idle/{}.json", history.id())), &heartbeat)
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

    pub fn files(&self) -> Result<Vec<Object>> {
        self.repository.store.list(&self.key("files/"))
    }

    /// `known` are histories from elsewhere, such as backups.
    pub fn list<'h>(&self, known: impl IntoIterator<Item = &'h History>) -> Result<Listing> {
        // Read in the opposite order to the writers', so that whatever is seen has what it rests on.
        let (mut listing, idle) = (Listing::default(), self.key("idle/"));
        for Object { key, .. } in self.repository.store.list(&idle)? {
            let id = key[idle.len()..].trim_end_matches(".json").to_owned();
            listing.heartbeats.extend(self.repository.get_document(&key)?.map(|heartbeat| (id, heartbeat)));
        }
        let log = self.key("log/");
        for piece in self.list_pieces(&log)? {
            let id = piece.object.key[log.len()..].split('/').next().unwrap_or_default();
            listing.pieces.entry(id.to_owned()).or_default().push(piece);
        }
        self.histories()?.iter().for_each(|(history, _)| listing.learn(history));
        known.into_iter().for_each(|history| listing.learn(history));
        listing.learn(&History::without_forks(Timeline(1)));
        match listing.pieces.keys().find(|id| listing.histories.iter().all(|history| history.id() != **id)) {
            Some(id) => Err(damaged(format_args!(
                "{}/{} is missing",
                self.repository.location(),
                self.key(format_args!("history/{id}.json"))
            ))),
            None => Ok(listing),
        }
    }
}
