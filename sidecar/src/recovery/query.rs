//! The WAL record that stands for a recovery target, and how to recognise it.
//!
//! A piece is one object of tiptoe's WAL archive. Its notes sum up the records that end in it, so that most pieces can
//! be ruled out without downloading them.

use jiff::Timestamp;

use crate::postgres::on_disk::wal::record::{WalRecord, WalRecordKind};
use crate::repository::archive::piece::PieceNotes;

/// A record to look for in WAL.
#[derive(Clone, Copy, Debug)]
pub enum RecordQuery<'a> {
    /// The first commit or abort that is later than this time.
    FirstCommitAfter(Timestamp),
    /// The latest restore point of this name.
    RestorePoint(&'a str),
    /// The commit or abort of this transaction.
    TransactionEnd(u32),
    /// The same, but only in the pieces whose notes leave prepared transactions out, all of which must be downloaded.
    UnnotedTransactionEnd(u32),
}

impl RecordQuery<'_> {
    pub fn matches(self, record: &WalRecord) -> bool {
        match (self, &record.kind) {
            (Self::FirstCommitAfter(limit), WalRecordKind::TransactionEnd { time, .. }) => *time > limit,
            (Self::RestorePoint(wanted), WalRecordKind::RestorePoint { name }) => name == wanted,
            (
                Self::TransactionEnd(wanted) | Self::UnnotedTransactionEnd(wanted),
                WalRecordKind::TransactionEnd { xid, .. },
            ) => *xid == Some(wanted),
            _ => false,
        }
    }

    /// Whether a piece of tiptoe's archive that has these notes could hold a record that matches.
    pub fn may_match_in(self, notes: &PieceNotes) -> bool {
        if notes.is_unsure {
            return true;
        }
        match self {
            Self::FirstCommitAfter(limit) => notes.latest_time() > Some(limit),
            Self::RestorePoint(wanted) => notes.restore_points.iter().any(|name| name == wanted),
            Self::TransactionEnd(wanted) => notes.xids.is_some_and(|(low, high)| (low..=high).contains(&wanted)),
            Self::UnnotedTransactionEnd(_) => !notes.counts_prepared,
        }
    }
}
