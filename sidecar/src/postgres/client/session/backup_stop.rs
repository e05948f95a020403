//! Stopping the backup that this session has started.

use super::Session;
use super::failures::not_utf8;
use super::query::{Query, lsn_column};
use crate::postgres::lsn::{Lsn, Timeline};
use crate::reporting::error::Result;

/// What the server hands over when a backup stops.
pub struct StoppedBackup {
    /// The position at which the server says that the backup ends.
    pub lsn: Lsn,
    /// The contents of `backup_label`.
    pub label: String,
    /// The contents of `tablespace_map`, which are empty if the cluster has no tablespaces.
    pub tablespace_map: String,
}

impl Session {
    /// Stops the backup. This does not wait for the server's own archiver, since the backup carries its WAL.
    pub fn stop_backup(&self) -> Result<StoppedBackup> {
        let sql = match self.server.major_version {
            14 => "SELECT lsn::text, labelfile, coalesce(spcmapfile, '') AS map FROM pg_stop_backup(false, false)",
            _ => "SELECT lsn::text, labelfile, coalesce(spcmapfile, '') AS map FROM pg_backup_stop(false)",
        };
        let row = Query::new("stop the backup", sql).fetch_row(&self.client, &[])?;
        let tablespace_map = row.try_get("map").map_err(|_| not_utf8("a tablespace's path"))?;
        Ok(StoppedBackup { lsn: lsn_column(&row, "lsn")?, label: row.get("labelfile"), tablespace_map })
    }
}

impl StoppedBackup {
    /// Returns the timeline that the label says the backup started on.
    pub fn start_timeline(&self) -> Option<Timeline> {
        let number = self.label.lines().find_map(|line| line.strip_prefix("START TIMELINE: "))?;
        number.parse().ok().map(Timeline)
    }
}
