//! What must hold before a delta restore, which overwrites an earlier copy and deletes what the backup lacks.
//!
//! It destroys what the destination held, so a mistyped path, or a backup that will not restore, must not get that
//! far. Nothing here changes anything.

use std::path::{Path, PathBuf};

use super::claim::{MARKER, SERVER_IS_RUNNING, list_entries, refusal};
use super::directories::Destination;
use super::real_path::resolve_real_path;
use crate::host::io::dir::Dir;
use crate::postgres::on_disk::control::ControlFile;
use crate::reporting::error::{Failure, Result, damaged, unwritable};
use crate::repository::Repository;
use crate::repository::backups::reading::resolver::Resolver;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::manifest::Manifest;
use crate::restore::failure::{RestoreFailure, RestoreResult};
use crate::store::Location;
use crate::verify::Verifier;

/// Fails unless it is safe to overwrite `destination` with the backup whose data directory is `data_files`.
pub fn check(repository: &Repository, data_files: &StoredFiles, destination: &Destination) -> RestoreResult<()> {
    check_protected_paths_lie_outside(repository, destination)?;

    let dir = &destination.dir;
    let entries = list_entries(dir).map_err(|error| unwritable(dir, error))?;
    if entries.contains(&dir.join("postmaster.pid")) {
        let hint = "stop the server; if it has crashed, delete postmaster.pid";
        return Err(refusal(dir, SERVER_IS_RUNNING, hint).into());
    }
    let has_nothing_to_lose = entries.is_empty() || entries.contains(&dir.join(MARKER));
    if has_nothing_to_lose {
        return Ok(());
    }
    if let Some(cause) = why_unrelated(data_files, dir, &entries).map_err(RestoreFailure::while_reading_backup)? {
        let hint = "name the directory that holds an earlier state of this backup's source, or an empty one";
        return Err(refusal(dir, &cause, hint).into());
    }
    check_backup_would_restore(repository, data_files.manifest)
}

/// Fails if the restore would delete a key file, or the repository itself.
fn check_protected_paths_lie_outside(repository: &Repository, destination: &Destination) -> Result<()> {
    let repository_dir = match repository.location() {
        Location::Directory(path) => Some(path),
        _ => None,
    };
    for path in destination.request.protected_paths.iter().chain(repository_dir) {
        let path = resolve_real_path(path)?;
        if destination.contains(&path) {
            let cause = format!("that would delete {}", path.display());
            return Err(refusal(&destination.dir, &cause, "move it out of the target"));
        }
    }
    Ok(())
}

/// Says why `dir`, which holds `entries`, cannot be an earlier state of the backup's source. `None` if it may be.
fn why_unrelated(data_files: &StoredFiles, dir: &Path, entries: &[PathBuf]) -> Result<Option<String>> {
    let backup = data_files.manifest;
    let version_file = std::fs::read_to_string(dir.join("PG_VERSION")).ok();
    if let Some(system_id) = read_system_id(dir)
        && system_id != backup.cluster.to_string()
    {
        return Ok(Some(format!("it holds another cluster, {system_id}")));
    }
    let backup_version = backup.postgres.as_ref().map(|postgres| postgres.major_version.to_string());
    let found_version = version_file.as_deref().map(str::trim);
    let cause = match (backup_version, found_version) {
        (Some(wanted), Some(found)) if wanted == found => None,
        (_, Some(found)) => Some(format!("it holds a cluster of PostgreSQL {found}")),
        (Some(_), None) => Some("it is not a PostgreSQL data directory".into()),
        // The backup is of plain files, which have no identifier.
        (None, None) if dir == Path::new(&backup.source_path) => None,
        (None, None) if has_top_level_name_in_common(data_files, dir, entries)? => None,
        (None, None) => Some("it has nothing in common with the backup".into()),
    };
    Ok(cause)
}

/// `None` if `dir` has no readable `pg_control`.
fn read_system_id(dir: &Path) -> Option<String> {
    let dir = Dir::open(dir).ok()?;
    let control = ControlFile::read(&dir).ok()?;
    Some(control.system_id.to_string())
}

fn has_top_level_name_in_common(data_files: &StoredFiles, dir: &Path, entries: &[PathBuf]) -> Result<bool> {
    let mut resolver = Resolver::open(data_files)?;
    while let Some(entry) = resolver.next_entry()? {
        let is_top_level = entry.path.parent().is_empty();
        if is_top_level && entries.contains(&dir.join(entry.path.name())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Fails if the backup lacks an object that its indexes name, or has been marked as damaged.
fn check_backup_would_restore(repository: &Repository, backup: &Manifest) -> RestoreResult<()> {
    let is_marked_damaged = repository.marks()?.is_damaged(backup);
    let problems = Verifier::new(repository)?.problems(backup)?;
    if let Some(problem) = problems.first() {
        return Err(RestoreFailure::BackupDamaged(would_not_restore(backup, problem)));
    }
    if is_marked_damaged {
        // This restore has found no damage itself, so it has nothing to mark.
        return Err(would_not_restore(backup, "`tiptoe verify` or a restore found it so").into());
    }
    Ok(())
}

fn would_not_restore(backup: &Manifest, problem: &str) -> Failure {
    damaged(format_args!("backup {} would not restore, so nothing was changed: {problem}", backup.id))
}
