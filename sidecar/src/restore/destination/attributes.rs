//! Giving restored files and directories their owner, mode and modification time.

use std::fs::File;
use std::io;

use rustix::fs::{self, Mode, Timespec, Timestamps};
use rustix::io::Errno;

use crate::repository::format::record::Attributes;

/// A repository is not trusted to plant set-user-ID programs, so a file gets only its permission bits.
const FILE_MODE_MASK: u32 = 0o777;
/// A directory may also be sticky or set-group-ID.
const DIRECTORY_MODE_MASK: u32 = 0o3777;

/// Only root can give files away. Anyone else owns what they restore, which is what PostgreSQL needs.
pub fn restores_owners() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn apply_to_file(file: &File, attributes: &Attributes) -> io::Result<()> {
    set_owner(file, attributes)?;
    Ok(set_mode_and_time(file, attributes, FILE_MODE_MASK)?)
}

pub fn apply_to_directory(directory: &File, attributes: &Attributes) -> io::Result<()> {
    set_owner(directory, attributes)?;
    match set_mode_and_time(directory, attributes, DIRECTORY_MODE_MASK) {
        // The top of a mounted volume often belongs to someone else.
        Ok(()) | Err(Errno::PERM) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn set_owner(file: &File, attributes: &Attributes) -> io::Result<()> {
    if restores_owners() {
        std::os::unix::fs::fchown(file, Some(attributes.uid), Some(attributes.gid))?;
    }
    Ok(())
}

fn set_mode_and_time(file: &File, attributes: &Attributes, mode_mask: u32) -> rustix::io::Result<()> {
    fs::fchmod(file, Mode::from_raw_mode(u32::from(attributes.mode) & mode_mask))?;
    let time = Timespec { tv_sec: attributes.mtime_seconds, tv_nsec: attributes.mtime_nanos.into() };
    fs::futimens(file, &Timestamps { last_access: time, last_modification: time })
}
