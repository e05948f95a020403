//! Reading archived WAL along one timeline's history, with each ancestor cut at its fork.
//!
//! WAL is stored in pieces, each an object with a range of one block (a segment, or 16 MiB of a larger one). Pieces are
//! listed when they are needed, and again if a merge has replaced them with a larger one meanwhile. Where two pieces
//! overlap, the reader checks that they agree.

use std::cmp::Reverse;
use std::ops::Range;

use super::layout::Archive;
use super::piece::{WalPiece, byte_offsets, split_into_blocks};
use crate::concurrency::pipeline;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::postgres::on_disk::wal::history::TimelineSpan;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::repository::REQUESTS_AT_ONCE;

const LISTING_ATTEMPTS: u32 = 3;

/// Reads the archived WAL of a timeline and its ancestors.
#[derive(Clone, Copy)]
pub struct WalReader<'a> {
    pub archive: Archive<'a>,
    pub history: &'a History,
    pub segment_bytes: u64,
}

/// A piece, and the part of it that belongs to the history that is being read.
pub struct PieceOnRoute {
    /// This starts where the piece does, and ends earlier if the history leaves the piece's timeline before its end.
    pub range: Range<Lsn>,
    pub piece: WalPiece,
}

/// One timeline of a history, and where the history leaves it.
pub(super) struct RouteLeg {
    pub history_id: String,
    pub end: Lsn,
}

impl RouteLeg {
    /// The part of `range` that lies before the history leaves this timeline.
    pub fn cut(&self, range: &Range<Lsn>) -> Range<Lsn> {
        range.start..range.end.min(self.end)
    }
}

/// The timelines of `history` that may have pieces in `range`, oldest first.
pub(super) fn legs_overlapping(history: &History, segment_bytes: u64, range: &Range<Lsn>) -> Vec<RouteLeg> {
    let mut legs = Vec::new();
    for TimelineSpan { history: timeline_history, end } in history.spans() {
        // A timeline's first segment starts with a copy of its parent's, so it may have pieces before its fork.
        let first_segment = timeline_history.forks.last().map_or(Lsn(0), |fork| fork.at.segment_start(segment_bytes));
        if first_segment < range.end && end > range.start {
            legs.push(RouteLeg { history_id: timeline_history.id(), end });
        }
    }
    legs
}

/// Runs `list_and_read` again if it misses a piece, since a merge deletes the parts of the piece that it has written.
pub fn retry_if_merged<T>(mut list_and_read: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..LISTING_ATTEMPTS {
        match list_and_read() {
            Err(failure) if failure.reason == Reason::ObjectMissing => {}
            outcome => return outcome,
        }
    }
    list_and_read()
}

impl WalReader<'_> {
    /// Lists the pieces that overlap `range`, with ascending starts and ends: one that another covers is left out.
    /// They are held in memory, so `range` must be a block, or one of a route's listable parts.
    pub fn list_pieces(&self, range: &Range<Lsn>) -> Result<Vec<PieceOnRoute>> {
        let mut pieces = Vec::new();
        for leg in legs_overlapping(self.history, self.segment_bytes, range) {
            for piece in self.archive.pieces_in(&leg.history_id, self.segment_bytes, leg.cut(range)) {
                let piece = piece?;
                let range_on_route = leg.cut(&piece.range);
                if range_on_route.end > range.start {
                    pieces.push(PieceOnRoute { range: range_on_route, piece });
                }
            }
        }
        pieces.sort_by_key(|listed| (listed.range.start, Reverse(listed.range.end)));
        pieces.dedup_by(|later, kept| later.range.end <= kept.range.end);
        Ok(pieces)
    }

    /// Fills `out` with the WAL from `start` on, and returns how many stored bytes were fetched for it.
    pub fn read(&self, start: Lsn, out: &mut [u8]) -> Result<u64> {
        let range = start..start.plus(out.len() as u64);
        let mut stored_bytes = 0;
        for block in split_into_blocks(range, self.segment_bytes) {
            let block_out = &mut out[byte_offsets(&block, start)];
            stored_bytes += retry_if_merged(|| self.read_block(&block, block_out))?;
        }
        Ok(stored_bytes)
    }

    /// As [`Self::read`], for a range within one block and with a single listing.
    fn read_block(&self, block: &Range<Lsn>, out: &mut [u8]) -> Result<u64> {
        let repository = self.archive.repository;
        let pieces = self.list_pieces(block)?;
        let mut filled_until = block.start;
        for batch in pieces.chunks(REQUESTS_AT_ONCE) {
            let fetched = pipeline::map(batch, REQUESTS_AT_ONCE, |listed| repository.read_piece(&listed.piece));
            for (listed, piece_wal) in batch.iter().zip(fetched) {
                let wanted = listed.range.start.max(block.start)..listed.range.end.min(block.end);
                if wanted.start > filled_until {
                    return Err(self.missing_wal(filled_until));
                }
                let piece_wal = piece_wal?;
                let source = &piece_wal[byte_offsets(&wanted, listed.range.start)];
                let destination = &mut out[byte_offsets(&wanted, block.start)];
                let overlap_bytes = filled_until.min(wanted.end).since(wanted.start) as usize;
                if destination[..overlap_bytes] != source[..overlap_bytes] {
                    return Err(damaged(format_args!("{} disagrees with the WAL before it", listed.piece.object.key)));
                }
                destination.copy_from_slice(source);
                filled_until = wanted.end;
            }
        }
        if filled_until < block.end {
            return Err(self.missing_wal(filled_until));
        }
        Ok(pieces.iter().map(|listed| listed.piece.object.bytes).sum())
    }

    /// The reason is that of a missing object, so that [`retry_if_merged`] lists again.
    fn missing_wal(&self, position: Lsn) -> Failure {
        let failure = damaged(format_args!("{} lacks the WAL at {position}", self.archive.repository.location()));
        Failure { reason: Reason::ObjectMissing, ..failure }
    }
}
