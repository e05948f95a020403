//! Taking possession of one directory that a restore writes to.
//!
//! A restore claims a directory by putting a marker file in it, which stays locked while the restore lives. A
//! directory is usable when it is missing, is empty, or holds the marker of a restore that died. A delta restore, which
//! builds on the files that are there, says so in its marker: its directory may hold more than a restore put there,
//! and must never be emptied.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, OFlags};
use rustix::io::Errno;

use super::leftovers::remove_if_present;
use crate::host::io::writer::{create_dirs_durably, sync_dir};
use crate::postgres::on_disk::{backup_manifest, control};
use crate::reporting::error::{Failure, Reason, Result, unwritable};

/// The name of the marker file.
pub const MARKER: &str = "tiptoe.restoring";
/// Where `pg_control` waits until all else is durable, so that PostgreSQL cannot start any earlier.
pub const STAGED_CONTROL_PATH: &str = "global/pg_control.restoring";
/// The cause that is given for refusing a directory with a `postmaster.pid`.
pub(super) const SERVER_IS_RUNNING: &str = "a server is running on it, or was";

const FRESH_MARKER_CONTENTS: &[u8] = b"";
const DELTA_MARKER_CONTENTS: &[u8] = b"delta\n";

/// The paths of what `dir` holds, but for a file system's own `lost+found`. A missing directory holds nothing.
pub fn list_entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(dir) {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(error),
    };
    let mut paths = Vec::new();
    for entry in entries {
        let path = entry?.path();
        if !path.ends_with("lost+found") {
            paths.push(path);
        }
    }
    Ok(paths)
}

/// Whether a restore has begun in `dir` and has not finished.
pub fn has_marker(dir: &Path) -> bool {
    dir.join(MARKER).exists()
}

/// The failure for a directory whose contents keep a restore out.
pub(super) fn refusal(dir: &Path, cause: &str, hint: &str) -> Failure {
    Failure::new(Reason::TargetNotEmpty, format!("cannot restore into {}: {cause}", dir.display()), hint)
}

/// Fails unless `dir` is missing, empty, or left by a fresh restore that died. It changes nothing. `hint` is the remedy
/// for a directory that holds something else.
pub fn check_vacant(dir: &Path, hint: &str) -> Result<()> {
    let entries = list_entries(dir).map_err(|error| unwritable(dir, error))?;
    if entries.is_empty() {
        return Ok(());
    }
    if entries.contains(&dir.join("postmaster.pid")) {
        return Err(refusal(dir, SERVER_IS_RUNNING, hint));
    }
    if entries == [dir.join("pg_wal")] {
        let hint = "restore without it, and move the restored WAL to its volume afterwards";
        return Err(refusal(dir, "it holds a pg_wal", hint));
    }
    let marker = dir.join(MARKER);
    if !entries.contains(&marker) {
        return Err(refusal(dir, "it is not empty", hint));
    }
    if fs::read(marker).is_ok_and(|contents| contents == DELTA_MARKER_CONTENTS) {
        return Err(refusal(dir, "a delta restore has not finished there", "run it again with --delta"));
    }
    Ok(())
}

/// Fails if this process could neither write in `dir` nor create it. It changes nothing.
pub(super) fn check_writable(dir: &Path) -> Result<()> {
    let Some(existing) = dir.ancestors().find(|ancestor| ancestor.exists()) else { return Ok(()) };
    if !existing.is_dir() {
        return Err(unwritable(dir, io::Error::from(ErrorKind::NotADirectory)));
    }
    match rustix::fs::accessat(rustix::fs::CWD, existing, Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS) {
        Err(error @ (Errno::ACCESS | Errno::ROFS)) => Err(unwritable(dir, error)),
        _ => Ok(()),
    }
}

/// A directory that this restore has marked and locked. Dropping the claim unlocks the marker and leaves it there.
pub struct DirectoryClaim {
    pub dir: PathBuf,
    _locked_marker: File,
}

impl DirectoryClaim {
    /// Claims `dir` and empties it. It deletes what an unfinished restore left, and refuses to delete anything else.
    pub fn take(dir: &Path) -> Result<Self> {
        check_vacant(dir, "choose an empty directory")?;
        let claim = Self::mark_and_lock(dir, FRESH_MARKER_CONTENTS)?;
        remove_all_but_marker(dir).map_err(|error| unwritable(dir, error))?;
        Ok(claim)
    }

    /// Claims `dir` and keeps what is there.
    pub(super) fn take_for_delta(dir: &Path) -> Result<Self> {
        Self::mark_and_lock(dir, DELTA_MARKER_CONTENTS)
    }

    fn mark_and_lock(dir: &Path, marker_contents: &[u8]) -> Result<Self> {
        let cannot_write = |error| unwritable(dir, error);
        create_dirs_durably(dir, 0o755).map_err(cannot_write)?;
        let mut options = OpenOptions::new();
        options.write(true).create(true).mode(0o600).custom_flags(OFlags::NOFOLLOW.bits() as i32);
        let mut marker = options.open(dir.join(MARKER)).map_err(cannot_write)?;
        if let Err(fs::TryLockError::WouldBlock) = marker.try_lock() {
            return Err(refusal(dir, "another restore is writing to it", "wait for that one, or stop it"));
        }
        marker.write_all(marker_contents).map_err(cannot_write)?;
        marker.set_len(marker_contents.len() as u64).map_err(cannot_write)?;
        marker.sync_all().map_err(cannot_write)?;
        sync_dir(dir).map_err(cannot_write)?;
        Ok(Self { dir: dir.to_owned(), _locked_marker: marker })
    }

    /// Deletes the `pg_control` and `backup_manifest` of the cluster that is there. A delta restore does so before it
    /// changes any page, so that PostgreSQL never starts on a mixture.
    pub(super) fn disable_cluster(&self) -> Result<()> {
        let cannot_write = |error| unwritable(&self.dir, error);
        self.remove_control_files().map_err(cannot_write)?;
        remove_if_present(&self.dir.join(backup_manifest::NAME)).map_err(cannot_write)
    }

    fn remove_control_files(&self) -> io::Result<()> {
        let global = self.dir.join("global");
        let is_real_directory = global.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
        if !is_real_directory {
            // A link would lead the deletion outside the destination, so the link itself goes.
            remove_if_present(&global)?;
            return sync_dir(&self.dir);
        }
        remove_if_present(&self.dir.join(control::PATH))?;
        remove_if_present(&self.dir.join(STAGED_CONTROL_PATH))?;
        sync_dir(&global)
    }

    /// Deletes the marker, which says that the directory is complete.
    pub fn release(self) -> Result<()> {
        let cannot_write = |error| unwritable(&self.dir, error);
        fs::remove_file(self.dir.join(MARKER)).map_err(cannot_write)?;
        sync_dir(&self.dir).map_err(cannot_write)
    }

    /// Releases the claim and moves `staged` to `path` as one step, by way of the marker's name. So a directory that
    /// PostgreSQL can start on is never mistaken for an unfinished restore and wiped.
    pub fn release_as(self, staged: &Path, path: &Path) -> Result<()> {
        let cannot_write = |error| unwritable(path, error);
        let marker = self.dir.join(MARKER);
        let parent = path.parent().expect("a file lies in a directory");
        fs::rename(staged, &marker).map_err(cannot_write)?;
        fs::rename(&marker, path).map_err(cannot_write)?;
        sync_dir(parent).map_err(cannot_write)?;
        sync_dir(&self.dir).map_err(cannot_write)
    }
}

fn remove_all_but_marker(dir: &Path) -> io::Result<()> {
    for path in list_entries(dir)? {
        if !path.ends_with(MARKER) {
            remove_if_present(&path)?;
        }
    }
    Ok(())
}
