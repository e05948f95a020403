//! A summary of the stored pieces that overlap one that is being added to the WAL archive.
//!
//! A piece is an object with a range of WAL. The summary is built as pieces are listed, and holds only a few of them.

use std::collections::VecDeque;

use crate::postgres::lsn::Lsn;
use crate::repository::archive::piece::{PieceLink, WalPiece};

/// Two clusters that have parted never write the same WAL again, so comparing the last overlaps is enough.
const PIECES_TO_COMPARE: usize = 3;

/// What a listing showed of the range of a new piece.
pub(super) struct OverlappingPieces {
    /// Other pieces hold the range from its start up to here, without a break.
    pub covered_until: Lsn,
    /// Where the first of them starts that was not stored ahead of the WAL before it.
    pub first_in_order: Option<Lsn>,
    /// How many other pieces overlap the range.
    pub count: u64,
    /// The few of them that reach furthest, in that order. The new piece is compared with these.
    pub furthest: VecDeque<WalPiece>,
    /// Whether the new piece itself was listed, at its full size.
    pub is_own_piece_whole: bool,
}

impl OverlappingPieces {
    pub fn none(range_start: Lsn) -> Self {
        Self {
            covered_until: range_start,
            first_in_order: None,
            count: 0,
            furthest: VecDeque::new(),
            is_own_piece_whole: false,
        }
    }

    /// Pieces must be added in the order of their starts.
    pub fn add(&mut self, piece: WalPiece) {
        self.count += 1;
        if piece.link != PieceLink::Ahead {
            self.first_in_order.get_or_insert(piece.range.start);
        }
        if piece.range.start <= self.covered_until {
            self.covered_until = self.covered_until.max(piece.range.end);
        }
        let reaches_further = self.furthest.back().is_none_or(|last| last.range.end < piece.range.end);
        if reaches_further {
            // A shorter piece with the same start adds nothing to compare.
            self.furthest.pop_back_if(|last| last.range.start == piece.range.start);
            self.furthest.push_back(piece);
        }
        if self.furthest.len() > PIECES_TO_COMPARE {
            self.furthest.pop_front();
        }
    }
}
