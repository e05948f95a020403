//! Failing a backup because something changed under it. Another attempt is likely to succeed.

use crate::postgres::on_disk::control::ControlFile;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::format::manifest::Tablespace;
use crate::source::Source;

/// The failure of a backup that cannot be finished because of `cause`.
pub fn backup_interrupted(cause: &str) -> Failure {
    Failure::new(Reason::BackupInterrupted, format!("cannot finish the backup: {cause}"), "back up again")
}

/// Fails if the directory that was just copied has changed in a way that replaying WAL would not make up for.
pub fn check_source_is_unchanged(source: &Source, tablespaces_before: &[Tablespace]) -> Result<()> {
    // The manifest must list exactly the tablespaces that were copied.
    if source.tablespaces()? != tablespaces_before {
        return Err(backup_interrupted("a tablespace was created or dropped while it ran"));
    }
    if let Some(cluster) = &source.cluster
        && !cluster.is_running
    {
        // The control file gives away a server that has started and stopped again.
        let has_started = source.dir.contains("postmaster.pid") || ControlFile::read(&source.dir)? != cluster.control;
        if has_started {
            return Err(backup_interrupted("the stopped cluster was started while it ran"));
        }
    }
    Ok(())
}
