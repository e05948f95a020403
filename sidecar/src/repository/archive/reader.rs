//! Reading WAL along one history. Pieces are listed when they are needed, and again if a merge has replaced them.

use std::cmp::Reverse;
use std::ops::Range;

use super::Archive;
use super::piece::{Piece, blocks};
use crate::concurrency::pipeline;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::reporting::error::{Reason, Result, damaged};
use crate::repository::REQUESTS_AT_ONCE;

const LISTING_ATTEMPTS: u32 = 3;

/// The part of a piece that lies on the route.
pub struct Stretch {
    pub range: Range<Lsn>,
    pub piece: Piece,
}

#[derive(Clone, Copy)]
pub struct WalReader<'a> {
    pub archive: Archive<'a>,
    pub history: &'a History,
    pub segment_bytes: u64,
}

/// A timeline on a route, and where the route leaves it.
pub(super) struct Leg {
    pub history_id: String,
    pub end: Lsn,
}

/// The timelines of `history` that may have pieces in `range`, oldest first.
pub(super) fn legs_in(history: &History, segment_bytes: u64, range: &Range<Lsn>) -> Vec<Leg> {
    let first_segment = |leg: &History| leg.forks.last().map_or(Lsn(0), |fork| fork.at.segment_start(segment_bytes));
    let overlapping = history.legs().filter(|(leg, end)| first_segment(leg) < range.end && *end > range.start);
    overlapping.map(|(leg, end)| Leg { history_id: leg.id(), end }).collect()
}

/// Runs `list_and_read` again if it misses a piece, since a merge deletes the parts of the piece that it has written.
pub fn again_if_merged<T>(mut list_and_read: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..LISTING_ATTEMPTS {
        match list_and_read() {
            Err(failure) if failure.reason == Reason::ObjectMissing => {}
            outcome => return outcome,
        }
    }
    list_and_read()
}

impl WalReader<'_> {
    /// What overlaps `range`, sorted by start and with ascending ends: a stretch that another covers is left out.
    /// The range must be a block, or one of a route's listable parts.
    pub fn stretches(&self, range: &Range<Lsn>) -> Result<Vec<Stretch>> {
        let mut stretches = Vec::new();
        for leg in legs_in(self.history, self.segment_bytes, range) {
            let on_leg = range.start..range.end.min(leg.end);
            for piece in self.archive.pieces_in(&leg.history_id, self.segment_bytes, on_leg) {
                let piece = piece?;
                let on_route = piece.range.start..piece.range.end.min(leg.end);
                if on_route.end > range.start {
                    stretches.push(Stretch { range: on_route, piece });
                }
            }
        }
        stretches.sort_by_key(|stretch| (stretch.range.start, Reverse(stretch.range.end)));
        stretches.dedup_by(|later, kept| later.range.end <= kept.range.end);
        Ok(stretches)
    }

    /// Fills `out` with the WAL from `start` on, and returns how many stored bytes that took.
    pub fn read(&self, start: Lsn, out: &mut [u8]) -> Result<u64> {
        let mut stored_bytes = 0;
        for block in blocks(start..start.plus(out.len() as u64), self.segment_bytes) {
            let place = &mut out[block.start.since(start) as usize..block.end.since(start) as usize];
            stored_bytes += again_if_merged(|| self.read_block(&block, place))?;
        }
        Ok(stored_bytes)
    }

    fn read_block(&self, block: &Range<Lsn>, out: &mut [u8]) -> Result<u64> {
        let repository = self.archive.repository;
        let stretches = self.stretches(block)?;
        let mut filled = block.start;
        for batch in stretches.chunks(REQUESTS_AT_ONCE) {
            let fetched = pipeline::map(batch, REQUESTS_AT_ONCE, |stretch| repository.read_piece(&stretch.piece));
            for (stretch, raw) in batch.iter().zip(fetched) {
                let (from, to) = (stretch.range.start.max(block.start), stretch.range.end.min(block.end));
                if from > filled {
                    return Err(self.missing_at(filled));
                }
                let raw = raw?;
                let new = &raw[from.since(stretch.range.start) as usize..to.since(stretch.range.start) as usize];
                let place = &mut out[from.since(block.start) as usize..][..new.len()];
                let shared_bytes = filled.min(to).since(from) as usize;
                if place[..shared_bytes] != new[..shared_bytes] {
                    return Err(damaged(format_args!("{} disagrees with the WAL before it", stretch.piece.object.key)));
                }
                place.copy_from_slice(new);
                filled = to;
            }
        }
        if filled < block.end {
            return Err(self.missing_at(filled));
        }
        Ok(stretches.iter().map(|stretch| stretch.piece.object.bytes).sum())
    }

    fn missing_at(&self, position: Lsn) -> crate::reporting::error::Failure {
        let failure = damaged(format_args!("{} lacks the WAL at {position}", self.archive.repository.location()));
        crate::reporting::error::Failure { reason: Reason::ObjectMissing, ..failure }
    }
}
