//! The spool: a directory in `pg_wal` for the segments that `restore_command` has fetched before they were asked for.
//!
//! Only PostgreSQL's recovery gets one, since only it asks for one segment after another. A file in the spool is whole,
//! and has the name that recovery will ask for.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::request::FetchOutcome;

/// PostgreSQL's recovery has each segment delivered under this name.
const RECOVERY_FILE_NAME: &str = "RECOVERYXLOG";
const SPOOL_NAME: &str = "tiptoe-prefetch";

/// Whether PostgreSQL's recovery is waiting for a segment at this path.
pub(super) fn is_recovery_destination(path: &Path) -> bool {
    path.ends_with(RECOVERY_FILE_NAME)
}

/// The spool's path, if `destination` is recovery's. The directory need not exist.
pub(super) fn spool_beside(destination: &Path) -> Option<PathBuf> {
    is_recovery_destination(destination).then(|| destination.with_file_name(SPOOL_NAME))
}

/// Moves a file from the spool to its destination, if an earlier call has fetched it.
pub(super) fn take_prefetched(name: &str, destination: &Path) -> FetchOutcome {
    let Some(spool) = spool_beside(destination) else { return FetchOutcome::Absent };
    if fs::rename(spool.join(name), destination).is_err() {
        return FetchOutcome::Absent;
    }
    // This succeeds only once the spool is empty.
    fs::remove_dir(&spool).ok();
    FetchOutcome::Delivered
}

/// Creates the spool if `path` lies in it. So there is none until a segment has been found to put there.
pub(super) fn create_spool_for(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) if parent.ends_with(SPOOL_NAME) => fs::create_dir_all(parent),
        _ => Ok(()),
    }
}
