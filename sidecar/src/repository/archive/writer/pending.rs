//! Checking WAL that is being added to the archive against what the store holds.
//!
//! A piece is an object with a range of WAL. Pieces may overlap but must agree where they do, and a piece that the
//! store does not hold whole must not stay, since a reader could choose it.

use std::collections::VecDeque;

use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::archive::conflict::wal_conflict;
use crate::repository::archive::layout::Archive;
use crate::repository::archive::piece::{NewPiece, WalPiece, byte_offsets, is_unreadable_piece};

/// The WAL that a writer was asked to add, and the timeline that it goes to.
pub(super) struct PendingPiece<'a> {
    pub archive: Archive<'a>,
    pub history: &'a History,
    pub piece: NewPiece<'a>,
}

/// A stored piece that could not be compared, and so counts as absent. It is damaged, was just deleted, or is under a
/// key that this process has not been given yet.
pub(super) struct UnreadablePiece {
    pub piece: WalPiece,
    pub failure: Failure,
}

impl PendingPiece<'_> {
    /// Fails if one of `others` holds different WAL where it overlaps. Returns those that cannot be read.
    pub fn compare_with(&self, others: &VecDeque<WalPiece>) -> Result<Vec<UnreadablePiece>> {
        let mut unreadable = Vec::new();
        for other in others {
            match self.archive.repository.read_piece(other) {
                Ok(other_wal) => self.check_agrees(other, &other_wal)?,
                Err(failure) if is_unreadable_piece(&failure) => {
                    unreadable.push(UnreadablePiece { piece: other.clone(), failure });
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(unreadable)
    }

    fn check_agrees(&self, other: &WalPiece, other_wal: &[u8]) -> Result<()> {
        let range = self.piece.range();
        let overlap = other.range.start.max(range.start)..other.range.end.min(range.end);
        let theirs = &other_wal[byte_offsets(&overlap, other.range.start)];
        let ours = &self.piece.raw[byte_offsets(&overlap, range.start)];
        if theirs != ours {
            return Err(wal_conflict(format_args!("timeline {} from {} on", self.history.timeline.0, overlap.start)));
        }
        Ok(())
    }

    /// The keys of those `unreadable` pieces that are damaged, and whose whole range this WAL holds anew.
    pub fn replaced_damaged_keys(&self, unreadable: Vec<UnreadablePiece>) -> Vec<String> {
        let range = self.piece.range();
        let mut keys = Vec::new();
        for UnreadablePiece { piece, failure } in unreadable {
            let is_replaced = range.start <= piece.range.start && piece.range.end <= range.end;
            if failure.reason.is_damage() && is_replaced {
                keys.push(piece.object.key);
            }
        }
        keys
    }

    /// Fails unless `own`, which was just stored, reads back as exactly this WAL.
    pub fn read_back(&self, own: &WalPiece) -> Result<()> {
        match self.archive.repository.read_piece(own) {
            Ok(stored_wal) if stored_wal == self.piece.raw => Ok(()),
            Err(failure) if !failure.reason.is_damage() => Err(failure),
            _ => Err(self.withdraw_broken_piece(own)),
        }
    }

    /// Removes whatever the store has kept of `own`, and gives the failure to report.
    pub fn withdraw_broken_piece(&self, own: &WalPiece) -> Failure {
        let store = &self.archive.repository.store;
        let key = &own.object.key;
        store.delete(key).ok();
        let message =
            format!("cannot write {}/{key}: the store accepted it but does not hold it whole", store.location());
        Failure::new(Reason::BucketUnreachable, message, "check any proxy or cache in front of the store")
    }
}
