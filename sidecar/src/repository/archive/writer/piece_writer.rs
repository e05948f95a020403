//! Adding pieces to the WAL archive, at two requests each, beside other writers.
//!
//! A piece is an object with a range of one block, and a block is a segment or 16 MiB of a larger one.
//!
//! A writer puts a piece and then lists the few keys around it. That one listing proves that the store holds the
//! piece, and shows what others have written there, which must agree with it. Whoever writes second sees the first,
//! and withdraws its own piece if they differ. While others are at work, a writer also lists before it puts, and
//! stores only what they have not.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use super::overlaps::OverlappingPieces;
use super::pending::PendingPiece;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::{Reason, Result};
use crate::repository::archive::layout::Archive;
use crate::repository::archive::merge::MergeableBlock;
use crate::repository::archive::piece::{BLOCK_BYTES, NewPiece, PieceLink, WalPiece};
use crate::repository::format::encoding::codec::Codec;
use crate::store::ScanRequest;

/// A listing starts this many pieces before the new one, to see those of others that began earlier.
const PIECES_TO_LOOK_BACK: usize = 8;
/// After another writer's piece was seen, or a put has failed, the writer lists first for this many pieces.
const PIECES_TO_LIST_FIRST: u32 = 4;

/// What a new piece is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PiecePurpose {
    /// It is enough that some pieces hold this WAL.
    Extend,
    /// It is all of a block, and should be one piece. This writer has stored none of it.
    WholeBlock,
    /// It is all of a block, and takes the place of the parts that this writer has stored.
    ReplaceParts,
}

/// Adds pieces to an archive. Several threads may share it, each adding to another block.
pub struct PieceWriter {
    codec: Codec,
    memory: Mutex<WriterMemory>,
}

/// What a writer remembers from its earlier listings.
struct WriterMemory {
    /// For how many more pieces it lists before it puts.
    pieces_to_list_first: u32,
    /// Where the latest pieces that were listed start.
    recent_starts: VecDeque<Lsn>,
    /// Where a piece was seen that follows a gap. The merged piece of its block must say so too.
    fresh_start: Option<Lsn>,
}

/// What is left to do for a new piece, given what the archive is known to hold.
enum RemainingWork<'a> {
    /// The archive holds that WAL already, in the form that was asked for.
    Nothing,
    /// One piece holds the whole block already, and the others there can be deleted for it.
    MergeOnly,
    Put(PlannedPut<'a>),
}

struct PlannedPut<'a> {
    /// This may be only the end of what the writer was asked to add.
    piece: NewPiece<'a>,
    /// Whether other pieces will be deleted for this one, which must therefore be read back.
    replaces_others: bool,
    /// The keys of the pieces that have been compared with this one already.
    compared_keys: Vec<String>,
    /// The keys of damaged pieces whose WAL this one holds anew.
    damaged_keys: Vec<String>,
}

impl<'a> PlannedPut<'a> {
    fn of_whole_piece(piece: NewPiece<'a>, purpose: PiecePurpose) -> Self {
        let replaces_others = purpose == PiecePurpose::ReplaceParts;
        Self { piece, replaces_others, compared_keys: Vec::new(), damaged_keys: Vec::new() }
    }

    /// Leaves out the WAL before `position`, which other pieces hold.
    fn skip_to(&mut self, position: Lsn) {
        let piece = &mut self.piece;
        if position > piece.start {
            piece.raw = &piece.raw[position.since(piece.start) as usize..];
            piece.start = position;
            // What is left follows stored WAL, and not a gap.
            piece.link = piece.link.max(PieceLink::Next);
        }
    }
}

impl PieceWriter {
    pub fn new(codec: Codec) -> Self {
        // A new writer does not know what is there, so it lists before its first put.
        let memory = WriterMemory { pieces_to_list_first: 1, recent_starts: VecDeque::new(), fresh_start: None };
        Self { codec, memory: Mutex::new(memory) }
    }

    fn memory(&self) -> MutexGuard<'_, WriterMemory> {
        self.memory.lock().expect("no panic holds this lock")
    }

    /// Stores what is not there yet, and fails if what is there differs. Returns the piece's block if one piece holds
    /// it beside others, which the caller may then delete.
    pub fn add(
        &self,
        archive: Archive,
        history: &History,
        piece: NewPiece,
        purpose: PiecePurpose,
    ) -> Result<Option<MergeableBlock>> {
        let outcome = self.try_add(&PendingPiece { archive, history, piece }, purpose);
        if outcome.is_err() {
            // A put that fails may still have arrived, and the next attempt should not store the same WAL again.
            self.memory().pieces_to_list_first = PIECES_TO_LIST_FIRST;
        }
        outcome
    }

    fn try_add(&self, pending: &PendingPiece, purpose: PiecePurpose) -> Result<Option<MergeableBlock>> {
        let lists_first = self.memory().pieces_to_list_first > 0;
        let work = if lists_first {
            self.list_and_plan(pending, purpose)?
        } else {
            RemainingWork::Put(PlannedPut::of_whole_piece(pending.piece, purpose))
        };
        match work {
            RemainingWork::Nothing => Ok(None),
            RemainingWork::MergeOnly => Ok(Some(mergeable_block(pending, None))),
            RemainingWork::Put(put) => self.put_and_confirm(pending, put, purpose),
        }
    }

    /// Compares the pending WAL with what others have stored, and works out what is left to store.
    fn list_and_plan<'a>(&self, pending: &PendingPiece<'a>, purpose: PiecePurpose) -> Result<RemainingWork<'a>> {
        let range = pending.piece.range();
        let overlapping = self.list_overlapping(pending, None)?;
        let unreadable = pending.compare_with(&overlapping.furthest)?;
        // Pieces that were stored ahead may hold this WAL, but they do not record that it follows a gap.
        let is_start_held_in_order = overlapping.first_in_order.is_some_and(|start| start <= range.start);
        let must_record_gap = pending.piece.link == PieceLink::Fresh && !is_start_held_in_order;
        let may_rely_on_others = unreadable.is_empty() && !must_record_gap;
        let covered_until = if may_rely_on_others { overlapping.covered_until } else { range.start };
        if covered_until >= range.end {
            if purpose == PiecePurpose::Extend {
                return Ok(RemainingWork::Nothing);
            }
            let is_one_piece = overlapping.furthest.back().is_some_and(|last| last.range.start <= range.start);
            if is_one_piece {
                return Ok(if overlapping.count > 1 { RemainingWork::MergeOnly } else { RemainingWork::Nothing });
            }
        }

        let mut put = PlannedPut::of_whole_piece(pending.piece, purpose);
        if purpose == PiecePurpose::Extend {
            put.skip_to(covered_until);
        } else if overlapping.count > 0 {
            put.replaces_others = true;
        }
        put.damaged_keys = pending.replaced_damaged_keys(unreadable);
        put.compared_keys = overlapping.furthest.into_iter().map(|other| other.object.key).collect();
        Ok(RemainingWork::Put(put))
    }

    fn put_and_confirm(
        &self,
        pending: &PendingPiece,
        mut put: PlannedPut,
        purpose: PiecePurpose,
    ) -> Result<Option<MergeableBlock>> {
        if self.memory().fresh_start == Some(put.piece.start) {
            put.piece.link = PieceLink::Fresh;
        }
        let repository = pending.archive.repository;
        let folder = pending.archive.segment_folder(&pending.history.id(), put.piece.segment);
        let own = repository.put_piece(&folder, &put.piece, self.codec)?;

        let mergeable = if put.replaces_others {
            pending.read_back(&own)?;
            Some(mergeable_block(pending, Some(own.object.key)))
        } else {
            let overlapping_count = self.confirm_by_listing(pending, &own, &put.compared_keys)?;
            let covers_others = purpose != PiecePurpose::Extend && overlapping_count > 0;
            covers_others.then(|| mergeable_block(pending, None))
        };
        // A reader could choose a damaged copy. Where the credentials may not delete it, `tiptoe verify` names it.
        repository.store.delete_all(&put.damaged_keys).ok();
        Ok(mergeable)
    }

    /// Checks that the store holds `own`, and that what others have stored meanwhile agrees with it. Returns how many
    /// other pieces overlap the pending WAL.
    fn confirm_by_listing(&self, pending: &PendingPiece, own: &WalPiece, compared_keys: &[String]) -> Result<u64> {
        let mut overlapping = self.list_overlapping(pending, Some(own))?;
        if !overlapping.is_own_piece_whole {
            return Err(pending.withdraw_broken_piece(own));
        }
        overlapping.furthest.retain(|other| !compared_keys.contains(&other.object.key));
        if let Err(failure) = pending.compare_with(&overlapping.furthest) {
            if failure.reason == Reason::WalConflict {
                pending.archive.repository.store.delete(&own.object.key).ok();
            }
            return Err(failure);
        }
        Ok(overlapping.count)
    }

    /// Lists the pieces around the pending WAL. `own` is the piece that was put for it, once there is one.
    fn list_overlapping(&self, pending: &PendingPiece, own: Option<&WalPiece>) -> Result<OverlappingPieces> {
        let range = pending.piece.range();
        let mut overlapping = OverlappingPieces::none(range.start);
        for listed in pending.archive.scan_pieces(self.scan_around(pending)) {
            let listed = listed?;
            if listed.range.start >= range.end {
                break;
            }
            self.memory().remember(&listed);
            if let Some(own) = own
                && own.object.key == listed.object.key
            {
                overlapping.is_own_piece_whole = own.object.bytes == listed.object.bytes;
            } else if listed.range.end > range.start {
                overlapping.add(listed);
            }
        }

        let mut memory = self.memory();
        if overlapping.count > 0 {
            memory.pieces_to_list_first = PIECES_TO_LIST_FIRST;
        } else if own.is_some() {
            memory.pieces_to_list_first = memory.pieces_to_list_first.saturating_sub(1);
        }
        Ok(overlapping)
    }

    /// A listing that starts a few pieces before the pending WAL, or else at the start of its block.
    fn scan_around(&self, pending: &PendingPiece) -> ScanRequest {
        let PendingPiece { archive, history, piece } = pending;
        let history_id = history.id();
        let block_start = piece.start.segment_start(BLOCK_BYTES).max(piece.segment);
        let recent_start = self.memory().earliest_recent_start_in(block_start..piece.start);
        let key_before = archive.key_before(&history_id, piece.segment, recent_start.unwrap_or(block_start));
        ScanRequest::under(archive.segment_folder(&history_id, piece.segment)).after(key_before)
    }
}

fn mergeable_block(pending: &PendingPiece, verified_key: Option<String>) -> MergeableBlock {
    MergeableBlock { history: pending.history.clone(), range: pending.piece.range(), verified_key }
}

impl WriterMemory {
    fn remember(&mut self, listed: &WalPiece) {
        let start = listed.range.start;
        if listed.link == PieceLink::Fresh {
            self.fresh_start = Some(start);
        }
        if self.recent_starts.back().is_none_or(|latest| *latest < start) {
            self.recent_starts.push_back(start);
        }
        if self.recent_starts.len() > PIECES_TO_LOOK_BACK {
            self.recent_starts.pop_front();
        }
    }

    fn earliest_recent_start_in(&self, range: Range<Lsn>) -> Option<Lsn> {
        self.recent_starts.iter().copied().filter(|start| range.contains(start)).min()
    }
}
