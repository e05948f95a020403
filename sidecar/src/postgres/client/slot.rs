//! The session's replication slot, and asking the server how far its WAL goes.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use super::session::{QUERY_TIMEOUT, Session, lsn, query, query_one};
use crate::postgres::lsn::{Lsn, Timeline};
use crate::reporting::error::{Result, invalid_settings};

const SHIPPER_TIMEOUT: Duration = Duration::from_secs(30);
/// A shipper asks at least once a second. When it stops asking, the server ends the session and frees the WAL.
const SHIPPER_SETTINGS: &str = "
    SELECT set_config('idle_session_timeout', '15s', false), set_config('idle_in_transaction_session_timeout', '15s', false)";

/// The time is taken first, so whatever was committed by then lies before the position.
const PROGRESS: &str = "
    SELECT position::text, CASE WHEN NOT standby THEN left(pg_walfile_name(position), 8) END, statement_timestamp(),
           EXISTS (SELECT FROM pg_replication_slots
                   WHERE slot_name = $1 AND restart_lsn IS NOT NULL AND wal_status <> 'lost'),
           pg_size_bytes(current_setting('max_wal_size')),
           coalesce(current_setting('idle_replication_slot_timeout', true), '0') <> '0',
           standby AND NOT EXISTS (SELECT FROM pg_stat_wal_receiver)
    FROM pg_is_in_recovery() AS standby,
         LATERAL (SELECT CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END OFFSET 0) AS wal (position)";

pub struct Progress {
    /// The files in `pg_wal` are good up to here.
    pub position: Lsn,
    /// Of a primary: its timeline, and its time just before `position` was taken.
    pub primary: Option<(Timeline, Timestamp)>,
    pub holds_wal: bool,
    pub max_wal_size_bytes: u64,
    /// Whether the server invalidates a slot that is not advanced for some time.
    pub expires_idle_slots: bool,
    /// It is a standby that is not streaming from a primary.
    pub is_cut_off: bool,
}

impl Session {
    /// Keeps WAL from the last checkpoint on, and returns the name of the slot that does it. A backup that holds WAL
    /// queries every second, so only a frozen one meets the idle timeout, and then the server frees that WAL.
    pub fn hold_wal(&self) -> Result<&str> {
        let sql = "SELECT set_config('idle_session_timeout', '10min', false)
                   FROM pg_create_physical_replication_slot($1, true, true)";
        query(&self.client, "create a temporary replication slot", sql, &[&self.slot], QUERY_TIMEOUT)?;
        Ok(&self.slot)
    }

    /// Undoes [`Self::hold_wal`], so that the session may idle for any time at no cost to the server's disk.
    pub fn rest(&self) -> Result<()> {
        self.let_go_of_wal()?;
        let sql = "SELECT set_config('idle_session_timeout', '0', false)";
        query(&self.client, "set up the session", sql, &[], QUERY_TIMEOUT).map(drop)
    }

    /// `position` is how far the server's WAL was last seen to go. The slot counts as used even if it does not move.
    pub fn release_wal_before(&self, lsn: Lsn, position: Lsn) -> Result<()> {
        let sql = "SELECT pg_replication_slot_advance(slot_name, greatest(restart_lsn, $2::text::pg_lsn)) IS NULL
                   FROM pg_replication_slots
                   WHERE slot_name = $1 AND restart_lsn <= $3::text::pg_lsn AND wal_status <> 'lost'";
        let (lsn, position) = (lsn.min(position).to_string(), position.to_string());
        query(&self.client, "advance the replication slot", sql, &[&self.slot, &lsn, &position], QUERY_TIMEOUT)
            .map(drop)
    }

    /// With `persistent`, a slot of that name takes the place of the temporary one.
    pub fn prepare_for_shipping(&mut self, persistent: Option<&str>) -> Result<()> {
        query(&self.client, "set up the session", SHIPPER_SETTINGS, &[], SHIPPER_TIMEOUT)?;
        let Some(name) = persistent else { return Ok(()) };
        let sql = "SELECT current_setting('max_slot_wal_keep_size') = '-1'";
        if query_one(&self.client, "read max_slot_wal_keep_size", sql, &[], SHIPPER_TIMEOUT)?.get(0) {
            let message = "a persistent slot would fill the disk once the shipper is gone";
            return Err(invalid_settings(message, "set max_slot_wal_keep_size on the server, or leave --slot out"));
        }
        self.let_go_of_wal()?;
        self.slot = name.to_owned();
        Ok(())
    }

    /// Replaces a slot that the server has invalidated.
    pub fn hold_wal_again(&self, is_persistent: bool) -> Result<()> {
        self.let_go_of_wal()?;
        let sql = "SELECT FROM pg_create_physical_replication_slot($1, true, $2)";
        query(&self.client, "create a replication slot", sql, &[&self.slot, &!is_persistent], SHIPPER_TIMEOUT).map(drop)
    }

    pub fn let_go_of_wal(&self) -> Result<()> {
        let sql = "SELECT pg_drop_replication_slot(slot_name) IS NULL FROM pg_replication_slots
                   WHERE slot_name = $1 AND slot_type = 'physical'";
        query(&self.client, "drop the replication slot", sql, &[&self.slot], SHIPPER_TIMEOUT).map(drop)
    }

    pub fn progress(&self) -> Result<Progress> {
        self.progress_within(QUERY_TIMEOUT)
    }

    /// For a shipper, which must soon say that a server does not answer.
    pub fn progress_promptly(&self) -> Result<Progress> {
        self.progress_within(SHIPPER_TIMEOUT)
    }

    fn progress_within(&self, limit: Duration) -> Result<Progress> {
        let row = query_one(&self.client, "ask how far WAL goes", PROGRESS, &[&self.slot], limit)?;
        let timeline = row.get::<_, Option<&str>>(1).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let time = row.get::<_, SystemTime>(2).try_into().unwrap_or_default();
        Ok(Progress {
            position: lsn(&row)?,
            primary: timeline.map(|number| (Timeline(number), time)),
            holds_wal: row.get(3),
            max_wal_size_bytes: row.get::<_, i64>(4).unsigned_abs(),
            expires_idle_slots: row.get(5),
            is_cut_off: row.get(6),
        })
    }

    pub fn has_other_clients(&self) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM pg_stat_get_activity(NULL)
                                  WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND application_name <> 'tiptoe')";
        Ok(query_one(&self.client, "look for other clients", sql, &[], SHIPPER_TIMEOUT)?.get(0))
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }
}
