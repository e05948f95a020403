//! Taking possession of the directories that a restore writes to.
//!
//! A directory is usable when it is missing, empty, or holds the marker of a restore that died. The
//! marker is locked while its restore lives.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::disk::writer::{create_dirs_durably, sync_dir};
use crate::error::{Failure, Reason, Result, unwritable};

pub const MARKER: &str = "tiptoe.restoring";

pub struct Claim {
    pub dir: PathBuf,
    _lock: File,
}

fn names(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.map(|entry| entry.map(|entry| entry.path())),
    };
    entries.filter(|path| !path.as_ref().is_ok_and(|path| path.ends_with("lost+found"))).collect()
}

fn refuse(dir: &Path, cause: &str, hint: &str) -> Failure {
    Failure::new(Reason::TargetNotEmpty, format!("cannot restore into {}: {cause}", dir.display()), hint)
}

/// Changes nothing. `hint` is the remedy for a directory that holds something else.
pub fn check(dir: &Path, hint: &str) -> Result<()> {
    let names = names(dir).map_err(|error| unwritable(dir, error))?;
    if names.contains(&dir.join("postmaster.pid")) {
        Err(refuse(dir, "a server is running on it, or was", hint))
    } else if names.is_empty() || names.contains(&dir.join(MARKER)) {
        Ok(())
    } else {
        Err(refuse(dir, "it is not empty", hint))
    }
}

impl Claim {
    /// Deletes what an unfinished restore left, and refuses to delete anything else.
    pub fn take(dir: &Path) -> Result<Self> {
        let failed = |error| unwritable(dir, error);
        create_dirs_durably(dir, 0o755).map_err(failed)?;
        check(dir, "choose an empty directory")?;
        let marker = dir.join(MARKER);
        let mut options = OpenOptions::new();
        options.write(true).create(true).mode(0o600).custom_flags(OFlags::NOFOLLOW.bits() as i32);
        let lock = options.open(&marker).map_err(failed)?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(refuse(dir, "another restore is writing to it", "wait for that one, or stop it"));
        }
        sync_dir(dir).map_err(failed)?;
        for path in names(dir).map_err(failed)?.iter().filter(|path| **path != marker) {
            let is_dir = path.symlink_metadata().map_err(failed)?.is_dir();
            if is_dir { fs::remove_dir_all(path) } else { fs::remove_file(path) }.map_err(failed)?;
        }
        Ok(Self { dir: dir.to_owned(), _lock: lock })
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
