//! When a backup or a shipper must let go of WAL: the database's life outranks both.
//!
//! Either is a *reader* of the WAL, and holds what it has yet to read, its *backlog*, with a replication slot.
//!
//! Dropping a slot frees nothing. PostgreSQL removes WAL only at the end of a checkpoint, and writes up to
//! `max_wal_size` meanwhile. So a backlog may stay only while the volume has room for it and for that much more.

use std::time::{Duration, Instant};

use tiptoe_api::size::GIB;

use super::session::WalProgress;
use crate::host::io::dir::Dir;
use crate::postgres::lsn::{Lsn, SEGMENT_NAME_BYTES};
use crate::postgres::on_disk::control::ControlFile;
use crate::reporting::error::{Result, unreadable};

/// The server keeps this many segments anyway, so a backlog within them costs nothing.
const ALWAYS_KEPT_SEGMENTS: u64 = 2;
/// A reader that has not advanced for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(3);

/// How much of the WAL volume a reader may take up.
#[derive(Clone, Copy, Debug)]
pub struct WalHoldLimits {
    pub max_backlog_bytes: u64,
    /// How much of the volume must stay free. By default that is a tenth of it, and at most 8 GiB.
    pub min_free_bytes: Option<u64>,
}

/// One measurement of the WAL volume and of a reader's backlog on it.
#[derive(Clone, Copy, Debug)]
pub struct WalVolumeUsage {
    pub backlog_bytes: u64,
    pub free_bytes: u64,
    volume_bytes: u64,
    /// The size of the segments in `pg_wal`, which the server reuses. It is 0 where the backlog costs nothing.
    wal_bytes: u64,
    segment_bytes: u64,
    /// What the server may write before its next checkpoint has removed any WAL.
    until_checkpoint_bytes: u64,
    /// Whether the reader has a slot at present.
    holds_wal: bool,
    /// Whether the reader is advancing, and all that it has yet to read is WAL that the server still needs itself.
    is_catching_up: bool,
}

impl WalHoldLimits {
    /// Whether the reader may keep its slot, or make one if it has none.
    pub fn allow_holding(&self, usage: &WalVolumeUsage) -> bool {
        if costs_nothing(usage.backlog_bytes, usage.segment_bytes) {
            return true;
        }
        // With no slot the backlog counts twice, so that one at a limit does not make and drop a slot every second.
        let backlog_bytes = if usage.holds_wal { usage.backlog_bytes } else { usage.backlog_bytes.saturating_mul(2) };
        if backlog_bytes > self.max_backlog_bytes {
            return false;
        }
        usage.is_catching_up || self.has_room_until_checkpoint(usage, backlog_bytes)
    }

    /// Whether enough would still be free once the server has written all that it may on top of the backlog.
    fn has_room_until_checkpoint(&self, usage: &WalVolumeUsage, backlog_bytes: u64) -> bool {
        let default_min_free_bytes = (usage.volume_bytes / 10).min(8 * GIB);
        let min_free_bytes = self.min_free_bytes.unwrap_or(default_min_free_bytes);
        let peak_wal_bytes = backlog_bytes.saturating_add(usage.until_checkpoint_bytes);
        let growth_bytes = peak_wal_bytes.saturating_sub(usage.wal_bytes);
        usage.free_bytes >= growth_bytes.saturating_add(min_free_bytes)
    }
}

fn costs_nothing(backlog_bytes: u64, segment_bytes: u64) -> bool {
    backlog_bytes <= ALWAYS_KEPT_SEGMENTS * segment_bytes
}

/// Measures one server's WAL volume for one reader of its WAL.
pub struct WalVolumeGauge {
    segment_bytes: u64,
    /// How far the reader had got at the last measurement.
    read_up_to: Lsn,
    /// When the reader was last seen to have got further.
    advanced_at: Instant,
    /// What the server may write before a checkpoint removes any WAL, by the settings that it last reported.
    until_checkpoint_bytes: u64,
}

impl WalVolumeGauge {
    pub fn new(segment_bytes: u64) -> Self {
        Self { segment_bytes, read_up_to: Lsn(0), advanced_at: Instant::now(), until_checkpoint_bytes: 0 }
    }

    /// Measures the volume for a reader that needs the WAL from `read_up_to` on.
    pub fn measure(
        &mut self,
        data_dir: &Dir,
        wal_dir: &Dir,
        server: &WalProgress,
        read_up_to: Lsn,
    ) -> Result<WalVolumeUsage> {
        if read_up_to > self.read_up_to {
            self.advanced_at = Instant::now();
        }
        self.read_up_to = read_up_to;
        self.until_checkpoint_bytes = self.estimate_bytes_until_checkpoint(server);

        let usage = self.measure_with_backlog(wal_dir, server.position.since(read_up_to))?;
        // Where the segments were not counted, the backlog costs nothing, and reading `pg_control` is spared too.
        let is_advancing = usage.wal_bytes > 0 && self.advanced_at.elapsed() < STUCK_AFTER;
        let is_catching_up = is_advancing && read_up_to >= self.start_of_wal_that_server_needs(data_dir)?;
        Ok(WalVolumeUsage { holds_wal: server.holds_wal, is_catching_up, ..usage })
    }

    /// Measures the volume for a backlog of a given size, by what the server said last. The reader is taken to hold
    /// its backlog and not to be catching up.
    pub fn measure_with_backlog(&self, wal_dir: &Dir, backlog_bytes: u64) -> Result<WalVolumeUsage> {
        let volume = rustix::fs::fstatvfs(wal_dir).map_err(|error| unreadable(wal_dir.path(), error))?;
        // Listing is spared in the usual case, in which the answer cannot matter.
        let segment_count = if costs_nothing(backlog_bytes, self.segment_bytes) { 0 } else { count_segments(wal_dir)? };
        Ok(WalVolumeUsage {
            backlog_bytes,
            free_bytes: volume.f_bavail.saturating_mul(volume.f_frsize),
            volume_bytes: volume.f_blocks.saturating_mul(volume.f_frsize),
            wal_bytes: segment_count * self.segment_bytes,
            segment_bytes: self.segment_bytes,
            until_checkpoint_bytes: self.until_checkpoint_bytes,
            holds_wal: true,
            is_catching_up: false,
        })
    }

    /// `max_wal_size` is a soft limit, and a standby passes it further, since it waits for its primary's checkpoints.
    fn estimate_bytes_until_checkpoint(&self, server: &WalProgress) -> u64 {
        let is_primary = server.primary.is_some();
        let overshoot_bytes = if is_primary { server.max_wal_size_bytes / 4 } else { server.max_wal_size_bytes / 2 };
        server.max_wal_size_bytes + overshoot_bytes + ALWAYS_KEPT_SEGMENTS * self.segment_bytes
    }

    /// The server keeps every segment from its latest checkpoint on, to recover from a crash.
    fn start_of_wal_that_server_needs(&self, data_dir: &Dir) -> Result<Lsn> {
        Ok(ControlFile::read(data_dir)?.redo.segment_start(self.segment_bytes))
    }
}

fn count_segments(wal_dir: &Dir) -> Result<u64> {
    let names = wal_dir.list().map_err(|error| unreadable(wal_dir.path(), error))?;
    Ok(names.iter().filter(|name| name.len() == SEGMENT_NAME_BYTES).count() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wal_is_held_only_while_the_next_checkpoint_can_still_be_reached() {
        let limits = WalHoldLimits { max_backlog_bytes: 1000, min_free_bytes: None };
        let roomy = WalVolumeUsage {
            backlog_bytes: 1000,
            free_bytes: 4000,
            volume_bytes: 5000,
            wal_bytes: 1000,
            segment_bytes: 16,
            until_checkpoint_bytes: 300,
            holds_wal: true,
            is_catching_up: false,
        };
        for (what, usage, may_hold) in [
            ("at the backlog's limit", roomy, true),
            ("past it", WalVolumeUsage { backlog_bytes: 1001, is_catching_up: true, ..roomy }, false),
            ("room until the checkpoint", WalVolumeUsage { free_bytes: 800, ..roomy }, true),
            ("room now, but not until then", WalVolumeUsage { free_bytes: 799, ..roomy }, false),
            ("spare segments are room", WalVolumeUsage { free_bytes: 500, wal_bytes: 1300, ..roomy }, true),
            ("but not free space", WalVolumeUsage { free_bytes: 499, wal_bytes: 3000, ..roomy }, false),
            ("what the server keeps anyway", WalVolumeUsage { backlog_bytes: 32, free_bytes: 0, ..roomy }, true),
            ("a reader that costs nothing yet", WalVolumeUsage { free_bytes: 0, is_catching_up: true, ..roomy }, true),
            ("no clear recovery", WalVolumeUsage { backlog_bytes: 501, holds_wal: false, ..roomy }, false),
            ("a clear one", WalVolumeUsage { backlog_bytes: 500, holds_wal: false, ..roomy }, true),
        ] {
            assert_eq!(limits.allow_holding(&usage), may_hold, "{what}");
        }
    }
}
