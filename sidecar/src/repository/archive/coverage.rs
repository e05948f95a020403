//! Which WAL a set of pieces holds, folded into unbroken spans as the pieces stream by.

use std::ops::Range;

use jiff::Timestamp;

use super::piece::{Link, Piece};
use crate::postgres::lsn::Lsn;

/// A milestone is noted at the first new segment after this many pieces.
const PIECES_PER_MILESTONE: u32 = if cfg!(test) { 5 } else { 2000 };
const MAX_NOTED_SEGMENTS: usize = 1000;

/// WAL that is stored without a break.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub range: Range<Lsn>,
    /// That of its first piece.
    pub link: Link,
    /// Where the first piece starts that was not stored ahead of the WAL before it.
    pub first_in_order: Option<Lsn>,
    /// The segment of its last piece.
    pub last_segment: Lsn,
}

impl Span {
    /// The part of it before `end`, if there is one.
    pub fn cut_at(&self, end: Lsn) -> Option<Self> {
        let range = self.range.start..self.range.end.min(end);
        let first_in_order = self.first_in_order.filter(|start| *start < end);
        (!range.is_empty()).then(|| Self { range, first_in_order, ..self.clone() })
    }

    fn join(self, other: Self) -> Self {
        let (start, link) = (self.range.start, self.link).min((other.range.start, other.link));
        Self {
            range: start..self.range.end.max(other.range.end),
            link,
            first_in_order: self.first_in_order.into_iter().chain(other.first_in_order).min(),
            last_segment: self.last_segment.max(other.last_segment),
        }
    }
}

/// Adds a span to those that are sorted and apart, and joins it with all that it touches.
pub fn insert(spans: &mut Vec<Span>, new: Span) {
    let first = spans.partition_point(|span| span.range.end < new.range.start);
    let end = spans.partition_point(|span| span.range.start <= new.range.end);
    let joined = spans.drain(first..end).fold(new, Span::join);
    spans.insert(first, joined);
}

/// One timeline's own pieces.
#[derive(Clone, Default)]
pub struct Coverage {
    /// Sorted, with a hole between any two.
    pub spans: Vec<Span>,
    pub last_written: Option<Timestamp>,
    /// Starts of segments, sorted, with few enough pieces between two of them to be listed into memory.
    pub milestones: Vec<Lsn>,
    pieces_since_milestone: u32,
    /// The first few.
    pub segments_with_covered_pieces: Vec<Lsn>,
}

impl Coverage {
    pub fn add(&mut self, piece: &Piece) {
        let is_new_segment = self.spans.last().is_some_and(|last| last.last_segment < piece.segment);
        if is_new_segment && self.pieces_since_milestone >= PIECES_PER_MILESTONE {
            self.milestones.push(piece.segment);
            self.pieces_since_milestone = 0;
        }
        self.pieces_since_milestone = self.pieces_since_milestone.saturating_add(1);
        self.last_written = self.last_written.max(Some(piece.object.modified));
        let first_in_order = (piece.link != Link::Ahead).then_some(piece.range.start);
        let span = Span { range: piece.range.clone(), link: piece.link, first_in_order, last_segment: piece.segment };
        insert(&mut self.spans, span);
    }

    pub fn note_covered_piece(&mut self, segment: Lsn) {
        let noted = &mut self.segments_with_covered_pieces;
        if noted.len() < MAX_NOTED_SEGMENTS && noted.last() != Some(&segment) {
            noted.push(segment);
        }
    }

    /// Forgets the WAL before `start`, which has been deleted.
    pub fn forget_before(&mut self, start: Lsn) {
        self.spans.retain(|span| span.range.end > start);
        self.milestones.retain(|milestone| *milestone > start);
        if let Some(first) = self.spans.first_mut() {
            first.range.start = first.range.start.max(start);
            first.first_in_order = first.first_in_order.map(|position| position.max(start));
        }
    }
}
