//! Made-up pieces and histories for tables of tests. Positions are small numbers, in segments of 100 bytes.

use std::ops::Range;

use jiff::Timestamp;

use super::name::{PieceLink, WalPiece};
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::wal::history::{History, TimelineFork};
use crate::store::Object;

pub const SEGMENT_BYTES: u64 = 100;

/// A piece whose key is its range, such as `10..20`.
pub fn piece(range: Range<u64>, link: PieceLink) -> WalPiece {
    WalPiece {
        segment: Lsn(range.start).segment_start(SEGMENT_BYTES),
        range: Lsn(range.start)..Lsn(range.end),
        link,
        object: Object::new(format!("{range:?}"), 1, Timestamp::UNIX_EPOCH),
    }
}

/// The history that leaves timelines 1, 2 and so on at these positions.
pub fn history(fork_positions: &[u64]) -> History {
    let mut history = History::without_forks(Timeline(1));
    for &position in fork_positions {
        history.forks.push(TimelineFork {
            timeline: history.timeline,
            at: Lsn(position),
            reason: "promoted".to_owned(),
        });
        history.timeline.0 += 1;
    }
    history
}
