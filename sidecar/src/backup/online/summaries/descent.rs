//! Deciding whether a server that is not the one that the parent was taken of has had the parent's WAL. It does no I/O.
//!
//! Positions and timelines do not prove that. A cluster can be rolled back to a snapshot and run past the parent again,
//! on the same timeline and with no gap in its summaries. So each backup notes the server's newest summary, and the next
//! looks for it:
//!
//! - After a restart it must be the very same file. One that was written again after a rollback has another time.
//! - After a failover it is the standby's own. That must name the same WAL and the same blocks, and the standby must
//!   have been running since before the parent, so that it cannot have been rolled back since.
//!
//! That covers the WAL up to the end of that summary. A snapshot from between there and the parent's end starts with a
//! checkpoint, at which PostgreSQL ends a summary, so no summary may end there.

use jiff::Timestamp;

use crate::postgres::lsn::{Lsn, WalRange};
use crate::postgres::on_disk::wal::history::History;
use crate::repository::format::manifest::{OnlineDetails, SummaryFile};

/// What the server that is being backed up shows of its past.
pub struct ServerLineage<'a> {
    /// When its postmaster started.
    pub started_at: Timestamp,
    pub history: &'a History,
    /// Where the new backup's WAL starts.
    pub backup_start: Lsn,
    /// The WAL that each of its summaries covers.
    pub summarized: Vec<WalRange>,
    /// Its summary with the name that the parent noted, if it has one.
    pub parents_summary: Option<SummaryFile>,
}

impl ServerLineage<'_> {
    /// Fails, with a reason for people, unless the server has had all the WAL up to the parent's end.
    pub fn check_descent(&self, parent: &OnlineDetails, parent_started_at: Timestamp) -> Result<(), String> {
        let doubt = |why: &str| Err(format!("the parent is from another run of the server, {why}"));
        if !self.history.includes_wal_of(&parent.history, parent.end()) || self.backup_start < parent.end() {
            return doubt("and ends in WAL that this one has not had");
        }
        let Some(noted) = &parent.last_summary else {
            return doubt("and noted no WAL summary");
        };
        let Some(found) = self.parents_summary.as_ref().filter(|found| found.crc == noted.crc) else {
            return doubt("whose last WAL summary this one lacks");
        };
        let is_same_file = found.modified_at == noted.modified_at;
        let has_failed_over = self.history.timeline > parent.history.timeline && self.started_at < parent_started_at;
        if !is_same_file && !has_failed_over {
            return doubt("and this one may have been rolled back");
        }
        let ends_during_parent = |summary: &WalRange| noted.wal.end < summary.end && summary.end < parent.end();
        if self.summarized.iter().any(ends_during_parent) {
            return doubt("and this one had a checkpoint before the parent's end");
        }
        Ok(())
    }
}
