//! Which WAL the pieces of one timeline hold.
//!
//! A piece is an object of the archive that holds a range of one WAL segment. Pieces are folded into spans, which are
//! ranges of WAL that are stored without a break, as they are listed. So memory grows with the holes in the archive,
//! and not with its pieces.

use std::ops::Range;

use jiff::Timestamp;

use super::piece::{PieceLink, WalPiece};
use crate::postgres::lsn::Lsn;

/// A milestone is noted at the first new segment after this many pieces. Tests use a small number, so that the
/// simulations' small archives have milestones too, and their readers work in several parts as those of large ones do.
const PIECES_PER_MILESTONE: u32 = if cfg!(test) { 5 } else { 2000 };
const MAX_SEGMENTS_WITH_COVERED_PIECES: usize = 1000;

/// A range of WAL that is stored without a break.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WalSpan {
    pub range: Range<Lsn>,
    /// The first piece that was not stored ahead of the WAL before it. A span that has none may still be waiting for
    /// that WAL, and so does not count as the archive's end.
    pub first_in_order: Option<PieceInOrder>,
    /// The start of the segment that its last piece lies in.
    pub last_segment: Lsn,
}

/// A piece whose writer knew whether the WAL before it had been stored. Of two that start together, the one with the
/// lower link sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PieceInOrder {
    pub start: Lsn,
    pub link: PieceLink,
}

impl WalSpan {
    fn of_piece(piece: &WalPiece) -> Self {
        let is_in_order = piece.link != PieceLink::Ahead;
        Self {
            range: piece.range.clone(),
            first_in_order: is_in_order.then_some(PieceInOrder { start: piece.range.start, link: piece.link }),
            last_segment: piece.segment,
        }
    }

    /// The part of the span that lies before `end`, if there is one.
    pub(super) fn cut_at(&self, end: Lsn) -> Option<Self> {
        let range = self.range.start..self.range.end.min(end);
        if range.is_empty() {
            return None;
        }
        let first_in_order = self.first_in_order.filter(|piece| piece.start < end);
        Some(Self { range, first_in_order, last_segment: self.last_segment })
    }

    /// Makes one span of two that touch or overlap.
    fn join(self, other: Self) -> Self {
        Self {
            range: self.range.start.min(other.range.start)..self.range.end.max(other.range.end),
            first_in_order: self.first_in_order.into_iter().chain(other.first_in_order).min(),
            last_segment: self.last_segment.max(other.last_segment),
        }
    }
}

/// Adds a span to `spans`, and joins it with all that it touches. `spans` stay sorted, with a hole between any two.
pub(super) fn insert_span(spans: &mut Vec<WalSpan>, new: WalSpan) {
    let first_touched = spans.partition_point(|span| span.range.end < new.range.start);
    let first_beyond = spans.partition_point(|span| span.range.start <= new.range.end);
    let joined = spans.drain(first_touched..first_beyond).fold(new, WalSpan::join);
    spans.insert(first_touched, joined);
}

/// Where the stored WAL ends, leaving out any spans at the end whose pieces were all stored ahead.
pub(super) fn end_in_order(spans: &[WalSpan]) -> Option<Lsn> {
    let last_in_order = spans.iter().rfind(|span| span.first_in_order.is_some())?;
    Some(last_in_order.range.end)
}

/// A summary of one timeline's own pieces, without those of its ancestors.
#[derive(Clone, Default)]
pub(super) struct TimelineCoverage {
    /// These are sorted, with a hole between any two.
    pub spans: Vec<WalSpan>,
    /// When a piece was last written, by the store's clock.
    pub last_written: Option<Timestamp>,
    /// Starts of segments, sorted, with few enough pieces between two of them to be listed into memory.
    pub milestones: Vec<Lsn>,
    pieces_since_milestone: u32,
    /// The starts of the first few segments in which one piece covers another.
    pub segments_with_covered_pieces: Vec<Lsn>,
}

impl TimelineCoverage {
    pub fn add(&mut self, piece: &WalPiece) {
        let is_in_new_segment = self.spans.last().is_some_and(|last| last.last_segment < piece.segment);
        if is_in_new_segment && self.pieces_since_milestone >= PIECES_PER_MILESTONE {
            self.milestones.push(piece.segment);
            self.pieces_since_milestone = 0;
        }
        self.pieces_since_milestone = self.pieces_since_milestone.saturating_add(1);
        self.last_written = self.last_written.max(Some(piece.object.modified));
        insert_span(&mut self.spans, WalSpan::of_piece(piece));
    }

    /// Notes that one piece covers another in the segment that starts at `segment`.
    pub fn note_covered_piece(&mut self, segment: Lsn) {
        let segments = &mut self.segments_with_covered_pieces;
        let has_room = segments.len() < MAX_SEGMENTS_WITH_COVERED_PIECES;
        if has_room && segments.last() != Some(&segment) {
            segments.push(segment);
        }
    }

    /// Forgets the WAL before `start`, which has been deleted.
    pub fn forget_before(&mut self, start: Lsn) {
        self.spans.retain(|span| span.range.end > start);
        self.milestones.retain(|milestone| *milestone > start);
        if let Some(first) = self.spans.first_mut() {
            first.range.start = first.range.start.max(start);
            first.first_in_order =
                first.first_in_order.map(|piece| PieceInOrder { start: piece.start.max(start), ..piece });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PieceLink::{Ahead, Fresh, Next};
    use super::*;
    use crate::repository::archive::piece::examples::{SEGMENT_BYTES, piece};

    fn coverage_of(pieces: &[WalPiece]) -> TimelineCoverage {
        let mut coverage = TimelineCoverage::default();
        for piece in pieces {
            coverage.add(piece);
        }
        coverage
    }

    fn span(range: Range<u64>, link: PieceLink, first_in_order: Option<u64>) -> WalSpan {
        WalSpan {
            range: Lsn(range.start)..Lsn(range.end),
            first_in_order: first_in_order.map(|start| PieceInOrder { start: Lsn(start), link }),
            last_segment: Lsn(range.end - 1).segment_start(SEGMENT_BYTES),
        }
    }

    #[test]
    fn pieces_fold_into_spans() {
        let rows = [
            ("no piece", vec![], vec![]),
            ("pieces that touch", vec![piece(0..10, Fresh), piece(10..20, Next)], vec![span(0..20, Fresh, Some(0))]),
            ("in reverse", vec![piece(10..20, Next), piece(0..10, Fresh)], vec![span(0..20, Fresh, Some(0))]),
            ("an overlap", vec![piece(0..15, Next), piece(10..20, Fresh)], vec![span(0..20, Next, Some(0))]),
            ("a covered piece", vec![piece(0..20, Next), piece(5..10, Next)], vec![span(0..20, Next, Some(0))]),
            ("one start", vec![piece(0..10, Fresh), piece(0..20, Next)], vec![span(0..20, Fresh, Some(0))]),
            ("two segments", vec![piece(90..100, Next), piece(100..110, Next)], vec![span(90..110, Next, Some(90))]),
            ("all ahead", vec![piece(0..10, Ahead), piece(10..20, Ahead)], vec![span(0..20, Ahead, None)]),
            ("ahead at first", vec![piece(0..10, Ahead), piece(10..20, Next)], vec![span(0..20, Next, Some(10))]),
            (
                "a hole of one byte",
                vec![piece(0..10, Next), piece(11..20, Fresh)],
                vec![span(0..10, Next, Some(0)), span(11..20, Fresh, Some(11))],
            ),
            (
                "a hole, in reverse",
                vec![piece(11..20, Fresh), piece(0..10, Next)],
                vec![span(0..10, Next, Some(0)), span(11..20, Fresh, Some(11))],
            ),
            (
                "a late piece that fills one of two holes",
                vec![piece(0..10, Next), piece(20..30, Ahead), piece(40..50, Ahead), piece(10..20, Next)],
                vec![span(0..30, Next, Some(0)), span(40..50, Ahead, None)],
            ),
        ];
        for (name, pieces, expected) in rows {
            assert_eq!(coverage_of(&pieces).spans, expected, "{name}");
        }
    }

    #[test]
    fn a_cut_keeps_what_lies_before_it() {
        let whole = span(10..30, Next, Some(20));
        let rows = [
            (5, None),
            (10, None),
            (11, Some(span(10..11, Ahead, None))),
            (20, Some(span(10..20, Ahead, None))),
            (21, Some(span(10..21, Next, Some(20)))),
            (99, Some(whole.clone())),
        ];
        for (end, expected) in rows {
            assert_eq!(whole.cut_at(Lsn(end)), expected, "cut at {end}");
        }
    }

    #[test]
    fn spans_that_were_stored_ahead_are_not_the_end() {
        let spans = [span(0..10, Next, Some(0)), span(20..30, Fresh, Some(20)), span(40..50, Ahead, None)];
        assert_eq!(end_in_order(&spans), Some(Lsn(30)));
        assert_eq!(end_in_order(&spans[2..]), None);
    }

    #[test]
    fn a_milestone_is_the_first_new_segment_after_enough_pieces() {
        let enough = u64::from(PIECES_PER_MILESTONE);
        let rows = [
            (vec![enough - 1, 1], vec![]),
            (vec![enough + 3], vec![]),
            (vec![enough, 1], vec![100]),
            (vec![enough + 3, 1], vec![100]),
            (vec![enough - 1, 1, 1], vec![200]),
            (vec![enough, enough - 1, 1, 1], vec![100, 300]),
        ];
        for (pieces_per_segment, expected) in rows {
            let mut coverage = TimelineCoverage::default();
            for (segment_number, count) in (0..).zip(&pieces_per_segment) {
                let segment = segment_number * SEGMENT_BYTES;
                for start in segment..segment + count {
                    coverage.add(&piece(start..start + 1, Next));
                }
            }
            let expected: Vec<_> = expected.into_iter().map(Lsn).collect();
            assert_eq!(coverage.milestones, expected, "{pieces_per_segment:?}");
        }
    }

    #[test]
    fn the_last_write_need_not_be_of_the_last_piece() {
        let mut rewritten = piece(0..10, Next);
        rewritten.object.modified = Timestamp::MAX;
        assert_eq!(coverage_of(&[rewritten, piece(10..20, Next)]).last_written, Some(Timestamp::MAX));
    }

    #[test]
    fn segments_with_covered_pieces_are_noted_once_and_up_to_a_limit() {
        let mut coverage = TimelineCoverage::default();
        let limit = MAX_SEGMENTS_WITH_COVERED_PIECES as u64;
        for segment in (0..limit + 2).map(Lsn) {
            coverage.note_covered_piece(segment);
            coverage.note_covered_piece(segment);
        }
        assert_eq!(coverage.segments_with_covered_pieces, (0..limit).map(Lsn).collect::<Vec<_>>());
    }

    #[test]
    fn deleted_wal_is_forgotten() {
        let first = span(10..30, Next, Some(20));
        let second = span(40..50, Fresh, Some(40));
        let rows = [
            (5, vec![first.clone(), second.clone()], vec![Lsn(15), Lsn(40)]),
            (15, vec![span(15..30, Next, Some(20)), second.clone()], vec![Lsn(40)]),
            (25, vec![span(25..30, Next, Some(25)), second.clone()], vec![Lsn(40)]),
            (30, vec![second.clone()], vec![Lsn(40)]),
            (50, vec![], vec![]),
        ];
        for (start, spans, milestones) in rows {
            let mut coverage = TimelineCoverage {
                spans: vec![first.clone(), second.clone()],
                milestones: vec![Lsn(15), Lsn(40)],
                ..TimelineCoverage::default()
            };
            coverage.forget_before(Lsn(start));
            assert_eq!(coverage.spans, spans, "before {start}");
            assert_eq!(coverage.milestones, milestones, "before {start}");
        }
    }
}
