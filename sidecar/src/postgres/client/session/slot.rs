//! The session's replication slot, which keeps the server from removing WAL that a backup or a shipper has yet to read.
//!
//! Nothing streams from the slot: its owner reads the files in `pg_wal`, and moves the slot on by SQL. A session that
//! holds WAL has an idle timeout, so that a frozen owner cannot fill the server's disk.

use super::Session;
use super::query::{Query, SET_UP_SESSION, SHIPPER_TIMEOUT};
use crate::postgres::lsn::Lsn;
use crate::reporting::error::{Result, invalid_settings};

/// A shipper asks at least once a second. When it stops asking, the server ends the session and frees the WAL.
const SHIPPER_SETTINGS_SQL: &str = "
    SELECT set_config('idle_session_timeout', '15s', false),
           set_config('idle_in_transaction_session_timeout', '15s', false)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotLifetime {
    /// The server drops the slot when the session ends or has an error.
    Temporary,
    /// The slot stays until someone drops it.
    Persistent,
}

impl Session {
    /// Keeps WAL from the last checkpoint on, and returns the name of the temporary slot that does it.
    ///
    /// A backup that holds WAL queries every second, so only a frozen one meets the idle timeout, and then the server
    /// frees that WAL.
    pub fn hold_wal(&self) -> Result<&str> {
        let sql = "SELECT set_config('idle_session_timeout', '10min', false)
                   FROM pg_create_physical_replication_slot($1, true, true)";
        Query::new("create a temporary replication slot", sql).execute(&self.client, &[&self.slot_name])?;
        Ok(&self.slot_name)
    }

    /// Undoes [`Self::hold_wal`], so that the session may idle for any time at no cost to the server's disk.
    pub fn stop_holding_wal(&self) -> Result<()> {
        self.drop_slot()?;
        let sql = "SELECT set_config('idle_session_timeout', '0', false)";
        Query::new(SET_UP_SESSION, sql).execute(&self.client, &[])
    }

    /// Moves the slot on to `needed_from`, but never back, and never past `server_position`, which is how far the
    /// server's WAL was last seen to go.
    ///
    /// The slot counts as used even if it does not move. A slot that is gone or invalidated is left alone.
    pub fn release_wal_before(&self, needed_from: Lsn, server_position: Lsn) -> Result<()> {
        let sql = "SELECT pg_replication_slot_advance(slot_name, greatest(restart_lsn, $2::text::pg_lsn)) IS NULL
                   FROM pg_replication_slots
                   WHERE slot_name = $1 AND restart_lsn <= $3::text::pg_lsn AND wal_status <> 'lost'";
        let target = needed_from.min(server_position);
        Query::new("advance the replication slot", sql)
            .execute(&self.client, &[&self.slot_name, &target.to_string(), &server_position.to_string()])
    }

    /// Gives the session a shipper's short idle timeout.
    ///
    /// With `persistent_slot_name`, the temporary slot is dropped, and the session uses the slot of that name from
    /// then on. This does not create it.
    pub fn prepare_for_shipping(&mut self, persistent_slot_name: Option<&str>) -> Result<()> {
        Query::new(SET_UP_SESSION, SHIPPER_SETTINGS_SQL).with_timeout(SHIPPER_TIMEOUT).execute(&self.client, &[])?;
        let Some(slot_name) = persistent_slot_name else {
            return Ok(());
        };
        if self.is_slot_wal_unlimited()? {
            return Err(invalid_settings(
                "a persistent slot would fill the disk once the shipper is gone",
                "set max_slot_wal_keep_size on the server, or leave --slot out",
            ));
        }
        self.drop_slot()?;
        self.slot_name = slot_name.to_owned();
        Ok(())
    }

    /// Whether the server lets a slot keep any amount of WAL.
    fn is_slot_wal_unlimited(&self) -> Result<bool> {
        let sql = "SELECT current_setting('max_slot_wal_keep_size') = '-1'";
        let query = Query::new("read max_slot_wal_keep_size", sql).with_timeout(SHIPPER_TIMEOUT);
        Ok(query.fetch_row(&self.client, &[])?.get(0))
    }

    /// Creates the slot anew, in place of one that is gone or that the server has invalidated.
    pub fn recreate_slot(&self, lifetime: SlotLifetime) -> Result<()> {
        self.drop_slot()?;
        let sql = "SELECT FROM pg_create_physical_replication_slot($1, true, $2)";
        let is_temporary = lifetime == SlotLifetime::Temporary;
        Query::new("create a replication slot", sql)
            .with_timeout(SHIPPER_TIMEOUT)
            .execute(&self.client, &[&self.slot_name, &is_temporary])
    }

    /// Drops the slot if it exists, so that the server's next checkpoint may remove the WAL.
    pub fn drop_slot(&self) -> Result<()> {
        let sql = "SELECT pg_drop_replication_slot(slot_name) IS NULL FROM pg_replication_slots
                   WHERE slot_name = $1 AND slot_type = 'physical'";
        Query::new("drop the replication slot", sql)
            .with_timeout(SHIPPER_TIMEOUT)
            .execute(&self.client, &[&self.slot_name])
    }
}
