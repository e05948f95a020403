//! The files that steer the recovery of a restored cluster. Each path is relative to the data directory.

pub const CONF_PATH: &str = "postgresql.conf";
/// `ALTER SYSTEM` writes this file. The server reads it last, so it overrides `postgresql.conf`.
pub const AUTO_CONF_PATH: &str = "postgresql.auto.conf";
/// While this file exists, the server starts by recovering to a target.
pub const SIGNAL_PATH: &str = "recovery.signal";
/// While this file exists, the server starts as a standby.
pub const STANDBY_SIGNAL_PATH: &str = "standby.signal";

/// Where a restore puts its settings for recovery.
pub const SETTINGS_PATH: &str = "pg_wal/tiptoe.conf";
/// Where a restore that leaves fetching to recovery keeps the backup's own WAL.
pub const OWN_WAL_PATH: &str = "pg_wal/tiptoe-backup";

/// These are stored with a backup but not restored. The restore makes the tablespace links itself, which the map would
/// put back to their old targets.
pub const NOT_RESTORED: &[&str] = &[SIGNAL_PATH, STANDBY_SIGNAL_PATH, "tablespace_map"];

/// Returns the line of configuration that reads the file at `path` for as long as it exists.
pub fn include_line(path: &str) -> String {
    format!("include_if_exists = '{path}'\n")
}
