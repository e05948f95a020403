//! The notes in the header of a piece, which is an object of the WAL archive.
//!
//! They sum up the records that end in the piece, so that a search for a recovery target can skip most pieces without
//! fetching their WAL. Notes only narrow a search; the WAL itself decides.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::postgres::on_disk::wal::record::{WalRecord, WalRecordKind};

const MAX_RESTORE_POINTS: usize = 100;

/// The commits, aborts and restore points among the records that end in one piece.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PieceNotes {
    /// The time of the latest commit or abort so far, which may lie in an earlier piece.
    pub last_commit: Option<Timestamp>,
    /// All that was committed by this time, on the primary's clock, ends in this piece or before.
    pub complete_until: Option<Timestamp>,
    /// The lowest and the highest ID of the transactions that ended.
    pub xids: Option<(u32, u32)>,
    /// Whether `xids` counts prepared transactions too. In the pieces of the first release it does not.
    #[serde(default)]
    pub counts_prepared: bool,
    pub restore_points: Vec<String>,
    /// The piece may hold anything, since a record was cut or there were too many restore points.
    pub is_unsure: bool,
}

impl PieceNotes {
    /// The notes of a piece that is about to be written, before its first record.
    pub fn for_new_piece() -> Self {
        Self { counts_prepared: true, ..Self::default() }
    }

    /// Takes note of a record that ends in the piece.
    pub fn add(&mut self, record: WalRecord) {
        match record.kind {
            WalRecordKind::TransactionEnd { time, xid, .. } => {
                self.last_commit = self.last_commit.max(Some(time));
                if let Some(xid) = xid {
                    self.add_xid(xid);
                }
            }
            WalRecordKind::RestorePoint { name } => self.add_restore_point(name),
            _ => {}
        }
    }

    fn add_xid(&mut self, xid: u32) {
        self.xids = match self.xids {
            Some((lowest, highest)) => Some((lowest.min(xid), highest.max(xid))),
            None => Some((xid, xid)),
        };
    }

    fn add_restore_point(&mut self, name: String) {
        if self.restore_points.len() == MAX_RESTORE_POINTS {
            self.is_unsure = true;
        } else {
            self.restore_points.push(name);
        }
    }

    /// The latest time that the WAL is known to have reached by the end of the piece.
    pub fn latest_time(&self) -> Option<Timestamp> {
        self.last_commit.max(self.complete_until)
    }
}
