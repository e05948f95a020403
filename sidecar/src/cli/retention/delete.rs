//! `tiptoe delete`, which removes one backup, and the data that no other backup needs.

use super::outcome::report_prune;
use super::pin::find_named_backup;
use crate::cli::BackupNameArgs;
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::reporting::error::Result;
use crate::retention::{self, PruneMode, PruneRequest, PruneSelection};

/// Deletes the backup unless it is pinned or in use, and returns the exit code.
pub fn run(name: &BackupNameArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let repository = repository.open()?;
    let backup = find_named_backup(&repository, name)?;
    let request = PruneRequest {
        cluster: Some(&backup.cluster),
        selection: &PruneSelection::Backup(backup.id),
        mode: PruneMode::Delete,
    };
    report_prune(retention::run_prune(&repository, &request)?, report);
    Ok(0)
}
