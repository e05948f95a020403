//! For a delta restore, which overwrites an earlier copy: deleting what the destination holds and the backup does not.
//!
//! The backup's index lists each directory's entries in sorted order. So a name on disk that the index has gone past
//! is a leftover, and only the directories from the top down to the current one are held in memory.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::reporting::error::{Result, unwritable};

/// Follows the walk through a backup's index, and deletes what that walk skips.
pub struct Leftovers {
    /// These paths stay, with all that leads to them.
    kept_paths: Vec<PathBuf>,
    /// Whatever lies directly in these stays too, since clusters of other major versions may live there.
    tablespace_dirs: Vec<PathBuf>,
    /// The directories from the top down to the current one.
    open_directories: Vec<OpenDirectory>,
}

struct OpenDirectory {
    path: PathBuf,
    /// The names on disk that the index has not come to yet.
    unmatched_names: BTreeSet<OsString>,
}

impl Leftovers {
    pub fn new(mut kept_paths: Vec<PathBuf>, tablespace_dirs: Vec<PathBuf>) -> Self {
        kept_paths.extend(tablespace_dirs.iter().cloned());
        Self { kept_paths, tablespace_dirs, open_directories: Vec::new() }
    }

    /// Notes what `dir` holds, before the index's entries in it arrive.
    pub fn enter_directory(&mut self, dir: &Path) -> Result<()> {
        let is_tablespace_dir = self.tablespace_dirs.iter().any(|tablespace_dir| tablespace_dir == dir);
        let unmatched_names = if is_tablespace_dir {
            BTreeSet::new()
        } else {
            list_names(dir).map_err(|error| unwritable(dir, error))?
        };
        self.open_directories.push(OpenDirectory { path: dir.to_owned(), unmatched_names });
        Ok(())
    }

    /// Notes that the backup holds `path`, and deletes all that the index has skipped on its way there. Calls must
    /// come in the index's order.
    pub fn remove_before(&mut self, path: &Path) -> Result<()> {
        let Some(name) = path.file_name() else { return Ok(()) };
        let is_parent = |directory: &OpenDirectory| Some(directory.path.as_path()) == path.parent();
        let Some(depth) = self.open_directories.iter().rposition(is_parent) else { return Ok(()) };
        self.close_directories_from(depth + 1)?;
        while let Some(passed_name) = self.open_directories[depth].take_name_up_to(name) {
            if passed_name != name {
                self.remove_unless_kept(&self.open_directories[depth].path.join(passed_name))?;
            }
        }
        Ok(())
    }

    /// At the end of an index, deletes all that it has not come to.
    pub fn remove_remaining(&mut self) -> Result<()> {
        self.close_directories_from(0)
    }

    /// Deletes all that is unmatched in the open directories from `depth` down.
    fn close_directories_from(&mut self, depth: usize) -> Result<()> {
        let closed = self.open_directories.split_off(depth.min(self.open_directories.len()));
        for directory in &closed {
            for name in &directory.unmatched_names {
                self.remove_unless_kept(&directory.path.join(name))?;
            }
        }
        Ok(())
    }

    fn remove_unless_kept(&self, path: &Path) -> Result<()> {
        if path.ends_with("lost+found") || self.kept_paths.iter().any(|kept| kept.starts_with(path)) {
            return Ok(());
        }
        remove_if_present(path).map_err(|error| unwritable(path, error))
    }
}

impl OpenDirectory {
    /// Takes out the first unmatched name, unless that sorts after `limit`.
    fn take_name_up_to(&mut self, limit: &OsStr) -> Option<OsString> {
        if self.unmatched_names.first()?.as_os_str() > limit {
            return None;
        }
        self.unmatched_names.pop_first()
    }
}

fn list_names(dir: &Path) -> io::Result<BTreeSet<OsString>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
}

/// Deletes a file, a link, or a directory with all that is in it. It never follows a link.
pub fn remove_if_present(path: &Path) -> io::Result<()> {
    let outcome = match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) => Err(error),
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
