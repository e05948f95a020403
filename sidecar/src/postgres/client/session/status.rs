//! Asking the server how things stand at this moment: how far its WAL goes, its time, and whether it has clients.

use std::time::Duration;

use jiff::Timestamp;

use super::Session;
use super::query::{DEFAULT_TIMEOUT, Query, SHIPPER_TIMEOUT, lsn_column, time_column};
use crate::postgres::lsn::{Lsn, Timeline};
use crate::reporting::error::Result;

/// The time is that of the statement's start, so whatever was committed by then lies before the position. `OFFSET 0`
/// keeps the planner from inlining the subquery, so that the position is read once.
const WAL_PROGRESS_SQL: &str = "
    SELECT position::text AS position,
           CASE WHEN NOT standby THEN left(pg_walfile_name(position), 8) END AS timeline_hex,
           statement_timestamp() AS asked_at,
           EXISTS (SELECT FROM pg_replication_slots
                   WHERE slot_name = $1 AND restart_lsn IS NOT NULL AND wal_status <> 'lost') AS holds_wal,
           pg_size_bytes(current_setting('max_wal_size')) AS max_wal_size_bytes,
           coalesce(current_setting('idle_replication_slot_timeout', true), '0') <> '0' AS expires_idle_slots,
           standby AND NOT EXISTS (SELECT FROM pg_stat_wal_receiver) AS is_cut_off
    FROM pg_is_in_recovery() AS standby,
         LATERAL (SELECT CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END OFFSET 0)
             AS wal (position)";

/// How far the server's WAL goes, and what bears on holding that WAL.
pub struct WalProgress {
    /// The files in `pg_wal` are good up to here: a primary has flushed this far, and a standby has replayed this far.
    pub position: Lsn,
    /// It is `None` on a standby.
    pub primary: Option<PrimaryProgress>,
    /// Whether the session's replication slot exists and has not been invalidated.
    pub holds_wal: bool,
    pub max_wal_size_bytes: u64,
    /// Whether the server invalidates a slot that is not advanced for some time.
    pub expires_idle_slots: bool,
    /// Whether the server is a standby that is not streaming from a primary.
    pub is_cut_off: bool,
}

/// What only a primary can say about its WAL.
#[derive(Clone, Copy)]
pub struct PrimaryProgress {
    pub timeline: Timeline,
    /// The server's time just before the position was taken. All that was committed by then lies before the position.
    pub asked_at: Timestamp,
}

impl Session {
    /// Asks how far the server's WAL goes.
    pub fn progress(&self) -> Result<WalProgress> {
        self.fetch_wal_progress(DEFAULT_TIMEOUT)
    }

    /// Asks the same as [`Self::progress`], for a shipper, which must soon report a server that does not answer.
    pub fn progress_promptly(&self) -> Result<WalProgress> {
        self.fetch_wal_progress(SHIPPER_TIMEOUT)
    }

    fn fetch_wal_progress(&self, timeout: Duration) -> Result<WalProgress> {
        let query = Query::new("ask how far WAL goes", WAL_PROGRESS_SQL).with_timeout(timeout);
        let row = query.fetch_row(&self.client, &[&self.slot_name])?;
        let timeline_hex: Option<&str> = row.get("timeline_hex");
        let timeline = timeline_hex.and_then(|digits| u32::from_str_radix(digits, 16).ok()).map(Timeline);
        let asked_at = time_column(&row, "asked_at");
        let max_wal_size_bytes: i64 = row.get("max_wal_size_bytes");
        Ok(WalProgress {
            position: lsn_column(&row, "position")?,
            primary: timeline.map(|timeline| PrimaryProgress { timeline, asked_at }),
            holds_wal: row.get("holds_wal"),
            max_wal_size_bytes: max_wal_size_bytes.unsigned_abs(),
            expires_idle_slots: row.get("expires_idle_slots"),
            is_cut_off: row.get("is_cut_off"),
        })
    }

    /// Returns the server's time, but never one before a commit that it has replayed, since a standby's clock may lag
    /// its primary's.
    pub fn now(&self) -> Result<Timestamp> {
        let sql = "SELECT greatest(clock_timestamp(), pg_last_xact_replay_timestamp()) AS now";
        let row = Query::new("ask for the time", sql).fetch_row(&self.client, &[])?;
        Ok(time_column(&row, "now"))
    }

    /// Whether any client but tiptoe is connected to a database.
    pub fn has_other_clients(&self) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM pg_stat_get_activity(NULL)
                                  WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND application_name <> 'tiptoe')";
        let query = Query::new("look for other clients", sql).with_timeout(SHIPPER_TIMEOUT);
        Ok(query.fetch_row(&self.client, &[])?.get(0))
    }
}
