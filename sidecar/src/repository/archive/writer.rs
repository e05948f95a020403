//! Adding pieces to the archive, at two requests each, beside other writers.
//!
//! A writer puts a piece and then lists the few keys around it. That one listing proves that the store holds the
//! piece, and shows what others have written there, which must agree with it. Whoever writes second sees the first,
//! and withdraws its own piece if they differ. While others are at work, a writer also looks before it puts, and
//! stores only what they have not.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use super::piece::{BLOCK_BYTES, Link, NewPiece, Piece};
use super::{Archive, conflict};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::format::codec::Codec;
use crate::store::Scan;

/// A listing starts this many pieces before the new one, to see those of others that began earlier.
const PIECES_TO_LOOK_BACK: usize = 8;
/// Two clusters that have parted never write the same WAL again, so comparing the last overlaps is enough.
const PIECES_TO_COMPARE: usize = 3;
/// After another writer's piece was seen, this many pieces look first.
const CAUTIOUS_PIECES: u32 = 4;

/// What a new piece is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is enough that some pieces hold this WAL.
    Extend,
    /// It is all of a block, and should be one piece. This writer has stored none of it.
    WholeBlock,
    /// It is all of a block, and takes the place of the parts that this writer has stored.
    ReplaceParts,
}

/// A block that one piece holds, beside others that can now be deleted.
pub struct Mergeable {
    pub history: History,
    pub range: Range<Lsn>,
    /// The key of that piece, if it has been read back.
    pub verified_key: Option<String>,
}

pub struct PieceWriter {
    codec: Codec,
    memory: Mutex<Memory>,
}

struct Memory {
    cautious_pieces_left: u32,
    /// Where the latest pieces that were listed start.
    recent_starts: VecDeque<Lsn>,
    /// Where a piece was seen that follows a gap. The merged piece of its block must say so too.
    fresh_start: Option<Lsn>,
}

/// What a listing showed of the range of a new piece.
struct Neighbours {
    /// Pieces hold the range without a break up to here.
    covered_until: Lsn,
    overlapping: u64,
    /// The last of the overlapping pieces.
    latest: VecDeque<Piece>,
    holds_own: bool,
}

/// One piece on its way into one timeline.
struct Addition<'a> {
    archive: Archive<'a>,
    history: &'a History,
    piece: NewPiece<'a>,
}

impl PieceWriter {
    pub fn new(codec: Codec) -> Self {
        let memory = Memory { cautious_pieces_left: 1, recent_starts: VecDeque::new(), fresh_start: None };
        Self { codec, memory: Mutex::new(memory) }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().expect("no panic holds this lock")
    }

    /// Stores what is not there yet, and fails if what is there differs. Several blocks may be added at once.
    pub fn add(
        &self,
        archive: Archive,
        history: &History,
        piece: NewPiece,
        purpose: Purpose,
    ) -> Result<Option<Mergeable>> {
        // A put that fails may still have arrived, and the next attempt should not store the same WAL again.
        self.try_add(&Addition { archive, history, piece }, purpose)
            .inspect_err(|_| self.memory().cautious_pieces_left = CAUTIOUS_PIECES)
    }

    fn try_add(&self, addition: &Addition, purpose: Purpose) -> Result<Option<Mergeable>> {
        let Addition { archive, history, mut piece } = *addition;
        let range = piece.range();
        let mergeable = |verified_key| Some(Mergeable { history: history.clone(), range: range.clone(), verified_key });
        let mut replaces_others = purpose == Purpose::ReplaceParts;
        let (mut compared, mut damaged_keys) = (Vec::new(), Vec::new());
        if self.memory().cautious_pieces_left > 0 {
            let neighbours = self.look(addition, None)?;
            let unreadable = addition.compare(&neighbours.latest)?;
            let covered_until = if unreadable.is_empty() { neighbours.covered_until } else { range.start };
            let is_one_piece = neighbours.latest.back().is_some_and(|last| last.range.start <= range.start);
            if covered_until >= range.end && purpose == Purpose::Extend {
                return Ok(None);
            }
            if covered_until >= range.end && is_one_piece {
                return Ok(mergeable(None).filter(|_| neighbours.overlapping > 1));
            }
            if purpose == Purpose::Extend {
                piece.raw = &piece.raw[covered_until.since(range.start) as usize..];
                piece.link = if covered_until > range.start { piece.link.max(Link::Next) } else { piece.link };
                piece.start = covered_until;
            } else {
                replaces_others |= neighbours.overlapping > 0;
            }
            let is_replaced = |other: &Piece| range.start <= other.range.start && other.range.end <= range.end;
            let replaced =
                unreadable.into_iter().filter(|(other, failure)| failure.reason.is_damage() && is_replaced(other));
            damaged_keys = replaced.map(|(other, _)| other.object.key).collect();
            compared = neighbours.latest.into_iter().map(|other| other.object.key).collect();
        }
        if self.memory().fresh_start == Some(piece.start) {
            piece.link = Link::Fresh;
        }

        let folder = archive.segment_folder(&history.id(), piece.segment);
        let own = archive.repository.put_piece(&folder, &piece, self.codec)?;
        let outcome = if replaces_others {
            addition.read_back(&own)?;
            mergeable(Some(own.object.key))
        } else {
            let overlapping = self.confirm(addition, &own, &compared)?;
            mergeable(None).filter(|_| purpose != Purpose::Extend && overlapping > 0)
        };
        // A reader could choose the damaged copy. Credentials that may not delete leave it to `verify` to name.
        archive.repository.store.delete_all(&damaged_keys).ok();
        Ok(outcome)
    }

    /// Checks that the store holds `own`, and that what others have stored meanwhile agrees with it. Returns how many
    /// pieces of others overlap.
    fn confirm(&self, addition: &Addition, own: &Piece, compared: &[String]) -> Result<u64> {
        let mut neighbours = self.look(addition, Some(own))?;
        if !neighbours.holds_own {
            return Err(addition.not_held(own));
        }
        neighbours.latest.retain(|other| !compared.contains(&other.object.key));
        let comparison = addition.compare(&neighbours.latest);
        if comparison.as_ref().is_err_and(|failure| failure.reason == Reason::WalConflict) {
            addition.archive.repository.store.delete(&own.object.key).ok();
        }
        comparison.map(|_| neighbours.overlapping)
    }

    fn look(&self, Addition { archive, history, piece }: &Addition, own: Option<&Piece>) -> Result<Neighbours> {
        let (range, id) = (piece.range(), history.id());
        let block_start = piece.start.segment_start(BLOCK_BYTES).max(piece.segment);
        let is_in_block_before = |start: &Lsn| (block_start..range.start).contains(start);
        let from = self.memory().recent_starts.iter().copied().filter(is_in_block_before).min();
        let after = archive.key_before(&id, piece.segment, from.unwrap_or(block_start));
        let scan = Scan::of(archive.segment_folder(&id, piece.segment)).after(after);

        let mut found =
            Neighbours { covered_until: range.start, overlapping: 0, latest: VecDeque::new(), holds_own: false };
        for other in archive.scan_pieces(scan) {
            let other = other?;
            if other.range.start >= range.end {
                break;
            }
            self.memory().note(&other);
            match own.filter(|own| own.object.key == other.object.key) {
                Some(own) => found.holds_own = own.object.bytes == other.object.bytes,
                None if other.range.end > range.start => found.add(other),
                None => {}
            }
        }
        let mut memory = self.memory();
        if found.overlapping > 0 {
            memory.cautious_pieces_left = CAUTIOUS_PIECES;
        } else if own.is_some() {
            memory.cautious_pieces_left = memory.cautious_pieces_left.saturating_sub(1);
        }
        Ok(found)
    }
}

impl Memory {
    fn note(&mut self, piece: &Piece) {
        if piece.link == Link::Fresh {
            self.fresh_start = Some(piece.range.start);
        }
        if self.recent_starts.back() < Some(&piece.range.start) {
            self.recent_starts.push_back(piece.range.start);
        }
        if self.recent_starts.len() > PIECES_TO_LOOK_BACK {
            self.recent_starts.pop_front();
        }
    }
}

impl Neighbours {
    /// Pieces come in the order of their starts.
    fn add(&mut self, other: Piece) {
        self.overlapping += 1;
        if other.range.start <= self.covered_until {
            self.covered_until = self.covered_until.max(other.range.end);
        }
        if self.latest.back().is_none_or(|last| last.range.end < other.range.end) {
            self.latest.pop_back_if(|last| last.range.start == other.range.start);
            self.latest.push_back(other);
        }
        if self.latest.len() > PIECES_TO_COMPARE {
            self.latest.pop_front();
        }
    }
}

impl Addition<'_> {
    /// Fails if one of `others` holds other WAL. Returns those that cannot be read, and so count as absent: they are
    /// damaged, were just deleted, or are under a key that this process has not been given yet.
    fn compare(&self, others: &VecDeque<Piece>) -> Result<Vec<(Piece, Failure)>> {
        let (range, mut unreadable) = (self.piece.range(), Vec::new());
        for other in others {
            let (from, to) = (other.range.start.max(range.start), other.range.end.min(range.end));
            let shared = |start: Lsn| from.since(start) as usize..to.since(start) as usize;
            match self.archive.repository.read_piece(other) {
                Ok(stored) if stored[shared(other.range.start)] == self.piece.raw[shared(range.start)] => {}
                Ok(_) => return Err(conflict(format_args!("timeline {} from {from} on", self.history.timeline.0))),
                Err(failure) if failure.reason.is_damage() || failure.reason == Reason::KeyWrong => {
                    unreadable.push((other.clone(), failure));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(unreadable)
    }

    fn read_back(&self, own: &Piece) -> Result<()> {
        match self.archive.repository.read_piece(own) {
            Ok(stored) if stored == self.piece.raw => Ok(()),
            Err(failure) if !failure.reason.is_damage() => Err(failure),
            _ => Err(self.not_held(own)),
        }
    }

    /// Removes whatever the store has kept of `own`, since a reader could choose it.
    fn not_held(&self, own: &Piece) -> Failure {
        let (store, key) = (&self.archive.repository.store, &own.object.key);
        store.delete(key).ok();
        let message =
            format!("cannot write {}/{key}: the store accepted it but does not hold it whole", store.location());
        Failure::new(Reason::BucketUnreachable, message, "check any proxy or cache in front of the store")
    }
}
