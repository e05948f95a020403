//! Reading a configuration file with no more rights than the data directory's owner has.
//!
//! The database's user chooses the paths of these files, and must not get a backup that runs as root to read for it.

use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::{FileType, Stat};

use crate::host::io::dir::Dir;

const MAX_FILE_BYTES: i64 = 1 << 20;
const MAX_LINKS: usize = 40;

/// Permission bits, within the three that a file's mode has for each of owner, group and others.
const MAY_READ: u32 = 0o4;
const MAY_ENTER: u32 = 0o1;

/// Reads the small file at `path`. Links are followed, within the directory that stands for `/` for `data_dir`.
pub fn read_as_owner(data_dir: &Dir, path: &Path) -> io::Result<Vec<u8>> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let parent = path.parent().ok_or(ErrorKind::IsADirectory)?;
        let name = path.file_name().ok_or(ErrorKind::IsADirectory)?;
        let dir = data_dir.follow(parent)?;
        let stat = dir.stat_child(name)?;
        if FileType::from_raw_mode(stat.st_mode) == FileType::Symlink {
            path = dir.path().join(dir.read_link(name)?);
            continue;
        }
        if !is_readable_by_owner(data_dir, &dir, &stat)? {
            return Err(ErrorKind::PermissionDenied.into());
        }
        if stat.st_size > MAX_FILE_BYTES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        return dir.read_small(name);
    }
    Err(io::Error::other("too many links"))
}

/// Whether the owner of `data_dir` may read `file`, which lies in `dir`.
fn is_readable_by_owner(data_dir: &Dir, dir: &Dir, file: &Stat) -> io::Result<bool> {
    let owner = data_dir.stat()?;
    // The kernel checks for us if we are that user, and whatever lies in the data directory is backed up anyway.
    let runs_as_owner = rustix::process::geteuid().as_raw() == owner.st_uid;
    if runs_as_owner || dir.path().starts_with(data_dir.path()) {
        return Ok(true);
    }
    let mut is_readable = mode_allows(file, &owner, MAY_READ);
    for ancestor in dir.path().ancestors() {
        let ancestor = dir.follow(ancestor)?.stat()?;
        is_readable &= mode_allows(&ancestor, &owner, MAY_ENTER);
    }
    Ok(is_readable)
}

/// Whether the mode of `file` grants `permission` to the user and group that `owner` belongs to.
fn mode_allows(file: &Stat, owner: &Stat, permission: u32) -> bool {
    let granted = if file.st_uid == owner.st_uid {
        file.st_mode >> 6
    } else if file.st_gid == owner.st_gid {
        file.st_mode >> 3
    } else {
        file.st_mode
    };
    granted & permission != 0
}
