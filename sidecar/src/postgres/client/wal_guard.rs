//! When a backup or a shipper must let go of WAL: the database's life outranks both.
//!
//! Dropping a slot frees nothing. PostgreSQL removes WAL only at the end of a checkpoint, and writes up to
//! `max_wal_size` meanwhile. So a backlog may stay only while the volume has room for it and for that much more.

use std::time::{Duration, Instant};

use tiptoe_api::size::GIB;

use super::slot::Progress;
use crate::host::io::dir::Dir;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::Control;
use crate::reporting::error::{Result, unreadable};

/// The server keeps this many anyway.
const FREE_SEGMENTS: u64 = 2;
/// A reader that has not advanced for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(3);
const SEGMENT_NAME_BYTES: usize = 24;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_backlog_bytes: u64,
    /// By default a tenth of the volume, and at most 8 GiB.
    pub min_free_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub backlog_bytes: u64,
    pub free_bytes: u64,
    volume_bytes: u64,
    /// The segments in `pg_wal`, which the server reuses.
    wal_bytes: u64,
    segment_bytes: u64,
    /// What the server may write before its next checkpoint has removed any WAL.
    until_checkpoint_bytes: u64,
    holds_wal: bool,
    /// The reader is advancing, and all that it has yet to read is WAL that the server still needs itself.
    is_catching_up: bool,
}

impl Limits {
    pub fn allow_holding(&self, now: &Situation) -> bool {
        if now.backlog_bytes <= FREE_SEGMENTS * now.segment_bytes {
            return true;
        }
        // Counting it twice keeps a backlog at a limit from making and dropping a slot every second.
        let backlog_bytes = if now.holds_wal { now.backlog_bytes } else { now.backlog_bytes.saturating_mul(2) };
        let min_free_bytes = self.min_free_bytes.unwrap_or((now.volume_bytes / 10).min(8 * GIB));
        let peak_bytes = backlog_bytes.saturating_add(now.until_checkpoint_bytes);
        let growth_bytes = peak_bytes.saturating_sub(now.wal_bytes);
        let has_room = now.free_bytes >= growth_bytes.saturating_add(min_free_bytes);
        backlog_bytes <= self.max_backlog_bytes && (has_room || now.is_catching_up)
    }
}

/// Measures one server's WAL volume for one reader of its WAL.
pub struct Gauge {
    segment_bytes: u64,
    read_up_to: Lsn,
    advanced_at: Instant,
    until_checkpoint_bytes: u64,
}

impl Gauge {
    pub fn new(segment_bytes: u64) -> Self {
        Self { segment_bytes, read_up_to: Lsn(0), advanced_at: Instant::now(), until_checkpoint_bytes: 0 }
    }

    /// The reader needs the WAL from `read_up_to` on.
    pub fn measure(&mut self, data_dir: &Dir, wal_dir: &Dir, server: &Progress, read_up_to: Lsn) -> Result<Situation> {
        if std::mem::replace(&mut self.read_up_to, read_up_to) < read_up_to {
            self.advanced_at = Instant::now();
        }
        // `max_wal_size` is a soft limit, and a standby passes it further, since it waits for its primary's checkpoints.
        let overshoot_bytes = server.max_wal_size_bytes / if server.primary.is_some() { 4 } else { 2 };
        self.until_checkpoint_bytes = server.max_wal_size_bytes + overshoot_bytes + FREE_SEGMENTS * self.segment_bytes;
        let situation = self.with_backlog(wal_dir, server.position.since(read_up_to))?;
        let is_advancing = situation.wal_bytes > 0 && self.advanced_at.elapsed() < STUCK_AFTER;
        let is_catching_up =
            is_advancing && read_up_to >= Control::read(data_dir)?.redo.segment_start(self.segment_bytes);
        Ok(Situation { holds_wal: server.holds_wal, is_catching_up, ..situation })
    }

    /// Without asking the server, by what it said last.
    pub fn with_backlog(&self, wal_dir: &Dir, backlog_bytes: u64) -> Result<Situation> {
        let failed = |error: std::io::Error| unreadable(wal_dir.path(), error);
        let usage = rustix::fs::fstatvfs(wal_dir).map_err(|error| failed(error.into()))?;
        // Listing is spared in the usual case, in which the answer cannot matter.
        let segments = match backlog_bytes > FREE_SEGMENTS * self.segment_bytes {
            true => wal_dir.list().map_err(failed)?.iter().filter(|name| name.len() == SEGMENT_NAME_BYTES).count(),
            false => 0,
        };
        Ok(Situation {
            backlog_bytes,
            free_bytes: usage.f_bavail.saturating_mul(usage.f_frsize),
            volume_bytes: usage.f_blocks.saturating_mul(usage.f_frsize),
            wal_bytes: segments as u64 * self.segment_bytes,
            segment_bytes: self.segment_bytes,
            until_checkpoint_bytes: self.until_checkpoint_bytes,
            holds_wal: true,
            is_catching_up: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wal_is_held_only_while_the_next_checkpoint_can_still_be_reached() {
        let limits = Limits { max_backlog_bytes: 1000, min_free_bytes: None };
        let roomy = Situation {
            backlog_bytes: 1000,
            free_bytes: 4000,
            volume_bytes: 5000,
            wal_bytes: 1000,
            segment_bytes: 16,
            until_checkpoint_bytes: 300,
            holds_wal: true,
            is_catching_up: false,
        };
        for (what, now, expected) in [
            ("at the backlog's limit", roomy, true),
            ("past it", Situation { backlog_bytes: 1001, is_catching_up: true, ..roomy }, false),
            ("room until the checkpoint", Situation { free_bytes: 800, ..roomy }, true),
            ("room now, but not until then", Situation { free_bytes: 799, ..roomy }, false),
            ("spare segments are room", Situation { free_bytes: 500, wal_bytes: 1300, ..roomy }, true),
            ("but not free space", Situation { free_bytes: 499, wal_bytes: 3000, ..roomy }, false),
            ("what the server keeps anyway", Situation { backlog_bytes: 32, free_bytes: 0, ..roomy }, true),
            ("a reader that costs nothing yet", Situation { free_bytes: 0, is_catching_up: true, ..roomy }, true),
            ("no clear recovery", Situation { backlog_bytes: 501, holds_wal: false, ..roomy }, false),
            ("a clear one", Situation { backlog_bytes: 500, holds_wal: false, ..roomy }, true),
        ] {
            assert_eq!(limits.allow_holding(&now), expected, "{what}");
        }
    }
}
