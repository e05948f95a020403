//! Taking possession of the directories that a restore writes to.
//!
//! A directory is usable when it is missing, empty, or holds the marker of a restore that died. The
//! marker is locked while its restore lives. A delta restore's marker says so, since its directory may hold more
//! than a restore put there, and must never be emptied.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, OFlags};
use rustix::io::Errno;

use super::leftovers;
use crate::host::io::writer::{create_dirs_durably, sync_dir};
use crate::postgres::on_disk::{backup_manifest, control};
use crate::reporting::error::{Failure, Reason, Result, unwritable};

pub const MARKER: &str = "tiptoe.restoring";
pub const STAGED_CONTROL_PATH: &str = "global/pg_control.restoring";
const DELTA_MARK: &[u8] = b"delta\n";

pub struct Claim {
    pub dir: PathBuf,
    _lock: File,
}

pub fn names(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.map(|entry| entry.map(|entry| entry.path())),
    };
    entries.filter(|path| !path.as_ref().is_ok_and(|path| path.ends_with("lost+found"))).collect()
}

pub fn refuse(dir: &Path, cause: &str, hint: &str) -> Failure {
    Failure::new(Reason::TargetNotEmpty, format!("cannot restore into {}: {cause}", dir.display()), hint)
}

pub fn is_unfinished(dir: &Path) -> bool {
    dir.join(MARKER).exists()
}

/// Anything but what a restore that died has left. A `pg_wal` alone is a second volume, whose data is gone.
pub fn holds_data(dir: &Path) -> Result<bool> {
    let names = names(dir).map_err(|error| unwritable(dir, error))?;
    Ok(names.iter().any(|name| !name.ends_with("pg_wal")) && !is_unfinished(dir))
}

pub const RUNNING: &str = "a server is running on it, or was";

/// Changes nothing. `hint` is the remedy for a directory that holds something else.
pub fn check(dir: &Path, hint: &str) -> Result<()> {
    let names = names(dir).map_err(|error| unwritable(dir, error))?;
    if names.contains(&dir.join("postmaster.pid")) {
        Err(refuse(dir, RUNNING, hint))
    } else if names.is_empty() {
        Ok(())
    } else if names == [dir.join("pg_wal")] {
        Err(refuse(dir, "it holds a pg_wal", "restore without it, and move the restored WAL to its volume afterwards"))
    } else if !names.contains(&dir.join(MARKER)) {
        Err(refuse(dir, "it is not empty", hint))
    } else if fs::read(dir.join(MARKER)).is_ok_and(|mark| mark == DELTA_MARK) {
        Err(refuse(dir, "a delta restore has not finished there", "run it again with --delta"))
    } else {
        Ok(())
    }
}

/// Changes nothing. Fails if this process could neither write in `dir` nor create it.
pub fn check_writable(dir: &Path) -> Result<()> {
    let Some(existing) = dir.ancestors().find(|ancestor| ancestor.exists()) else { return Ok(()) };
    if !existing.is_dir() {
        return Err(unwritable(dir, io::Error::from(ErrorKind::NotADirectory)));
    }
    let access = rustix::fs::accessat(rustix::fs::CWD, existing, Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS);
    match access {
        Err(error @ (Errno::ACCESS | Errno::ROFS)) => Err(unwritable(dir, error)),
        _ => Ok(()),
    }
}

impl Claim {
    fn lock(dir: &Path, mark: &[u8]) -> Result<Self> {
        let failed = |error| unwritable(dir, error);
        create_dirs_durably(dir, 0o755).map_err(failed)?;
        let mut options = OpenOptions::new();
        options.write(true).create(true).mode(0o600).custom_flags(OFlags::NOFOLLOW.bits() as i32);
        let mut lock = options.open(dir.join(MARKER)).map_err(failed)?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(refuse(dir, "another restore is writing to it", "wait for that one, or stop it"));
        }
        let marked = lock.write_all(mark).and_then(|()| lock.set_len(mark.len() as u64)).and_then(|()| lock.sync_all());
        marked.and_then(|()| sync_dir(dir)).map_err(failed)?;
        Ok(Self { dir: dir.to_owned(), _lock: lock })
    }

    /// Deletes what an unfinished restore left, and refuses to delete anything else.
    pub fn take(dir: &Path) -> Result<Self> {
        check(dir, "choose an empty directory")?;
        let (claim, failed) = (Self::lock(dir, b"")?, |error| unwritable(dir, error));
        let names = names(dir).map_err(failed)?;
        names.iter().filter(|path| !path.ends_with(MARKER)).try_for_each(|it| leftovers::remove(it)).map_err(failed)?;
        Ok(claim)
    }

    /// Keeps what is there.
    pub fn take_for_delta(dir: &Path) -> Result<Self> {
        Self::lock(dir, DELTA_MARK)
    }

    /// Before any page changes, so that PostgreSQL never starts on a mixture.
    pub fn disable_cluster(&self) -> Result<()> {
        let global = self.dir.join("global");
        let remove = |path| leftovers::remove(&self.dir.join(path));
        let removed = match global.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            true => remove(control::PATH).and_then(|()| remove(STAGED_CONTROL_PATH)).and_then(|()| sync_dir(&global)),
            false => remove("global").and_then(|()| sync_dir(&self.dir)),
        };
        removed.and_then(|()| remove(backup_manifest::NAME)).map_err(|error| unwritable(&self.dir, error))
    }

    pub fn release(self) -> Result<()> {
        let removed = fs::remove_file(self.dir.join(MARKER));
        removed.and_then(|()| sync_dir(&self.dir)).map_err(|error| unwritable(&self.dir, error))
    }

    /// Releases the claim and moves `staged` to `path` as one step, by way of the marker's name. So a
    /// directory that PostgreSQL can start on is never mistaken for an unfinished restore and wiped.
    pub fn release_as(self, staged: &Path, path: &Path) -> Result<()> {
        let marker = self.dir.join(MARKER);
        let parent = path.parent().expect("a file lies in a directory");
        fs::rename(staged, &marker)
            .and_then(|()| fs::rename(&marker, path))
            .and_then(|()| sync_dir(parent))
            .and_then(|()| sync_dir(&self.dir))
            .map_err(|error| unwritable(path, error))
    }
}
