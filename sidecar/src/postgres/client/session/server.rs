//! What a server says of itself when a session opens.

use std::path::PathBuf;

use jiff::Timestamp;
use tiptoe_api::event::Warning;
use tokio_postgres::{Client, Row};

use super::failures::not_utf8;
use super::query::{Query, time_column};
use crate::postgres::on_disk::configuration::ConfigFilePaths;
use crate::reporting::error::Result;

const ACTION: &str = "ask the server about itself";

/// `is_behind` means something only on a standby. It holds if the standby is not streaming, or if it has WAL to replay
/// and its last transaction is over ten minutes old.
const SERVER_SQL: &str = "
    SELECT system_identifier,
           pg_is_in_recovery() AS is_standby,
           pg_postmaster_start_time() AS started_at,
           current_setting('data_directory') AS data_directory,
           current_setting('config_file') AS config_file,
           current_setting('hba_file') AS hba_file,
           current_setting('ident_file') AS ident_file,
           NOT EXISTS (SELECT FROM pg_stat_wal_receiver)
               OR (pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()
                   AND pg_last_xact_replay_timestamp() < now() - interval '10 min') AS is_behind,
           coalesce(pg_last_xact_replay_timestamp()::text, 'before it started') AS last_transaction_time,
           coalesce(current_setting('summarize_wal', true), 'off')::bool AS summarizes_wal
    FROM pg_control_system()";

/// The server as it was when the session opened. Its paths are as the server sees them, perhaps in another container.
#[derive(Clone)]
pub struct ServerInfo {
    /// The `host:port` that was logged in to.
    pub address: String,
    pub major_version: u32,
    pub system_id: u64,
    /// Whether the server is in recovery.
    pub standby: bool,
    pub started_at: Timestamp,
    /// Whether `summarize_wal` is on.
    pub summarizes_wal: bool,
    pub data_directory: PathBuf,
    pub configuration_files: ConfigFilePaths,
    /// This is set for a standby whose backup would be stale.
    pub standby_behind: Option<Warning>,
}

/// This is a query of its own, since the others may fail on a version that is not supported.
pub fn fetch_major_version(client: &Client) -> Result<u32> {
    let sql = "SELECT current_setting('server_version_num')::int / 10000";
    let major_version: i32 = Query::new(ACTION, sql).fetch_row(client, &[])?.get(0);
    Ok(major_version as u32)
}

impl ServerInfo {
    pub(super) fn fetch(client: &Client, address: String, major_version: u32) -> Result<Self> {
        let row = Query::new(ACTION, SERVER_SQL).fetch_row(client, &[])?;
        // SQL has no unsigned type, so the identifier's bits come as a signed number.
        let system_id: i64 = row.get("system_identifier");
        Ok(Self {
            address,
            major_version,
            system_id: system_id as u64,
            standby: row.get("is_standby"),
            started_at: time_column(&row, "started_at"),
            summarizes_wal: row.get("summarizes_wal"),
            data_directory: path_column(&row, "data_directory")?,
            configuration_files: ConfigFilePaths {
                settings: path_column(&row, "config_file")?,
                hba: path_column(&row, "hba_file")?,
                ident: path_column(&row, "ident_file")?,
            },
            standby_behind: standby_behind_warning(&row),
        })
    }
}

fn path_column(row: &Row, column: &str) -> Result<PathBuf> {
    let path: &str = row.try_get(column).map_err(|_| not_utf8("the data directory's path"))?;
    Ok(PathBuf::from(path))
}

fn standby_behind_warning(row: &Row) -> Option<Warning> {
    let is_standby: bool = row.get("is_standby");
    // This can be null on a streaming standby that has not received or replayed anything yet.
    let is_behind: Option<bool> = row.get("is_behind");
    if !is_standby || is_behind != Some(true) {
        return None;
    }
    let last_time: &str = row.get("last_transaction_time");
    let message = format!("this standby is not streaming or is far behind; its last transaction is from {last_time}");
    Some(Warning::new("StandbyBehind", message))
}
