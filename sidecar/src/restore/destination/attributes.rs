//! Giving restored files their owner, mode and time.

use std::fs::File;
use std::io;

use rustix::fs::{self, Mode, Timespec, Timestamps};
use rustix::io::Errno;

use crate::repository::format::record::Attributes;

/// Only root can give files away. Anyone else owns what they restore, which is what PostgreSQL needs.
pub fn restores_owners() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn apply(file: &File, attributes: &Attributes, is_directory: bool) -> io::Result<()> {
    if restores_owners() {
        std::os::unix::fs::fchown(file, Some(attributes.uid), Some(attributes.gid))?;
    }
    // A repository is not trusted to plant set-user-ID programs.
    let mode = attributes.mode & if is_directory { 0o3777 } else { 0o777 };
    let time = Timespec { tv_sec: attributes.mtime_seconds, tv_nsec: attributes.mtime_nanos.into() };
    let times = Timestamps { last_access: time, last_modification: time };
    match fs::fchmod(file, Mode::from_raw_mode(mode.into())).and_then(|()| fs::futimens(file, &times)) {
        // The top of a mounted volume often belongs to someone else.
        Err(Errno::PERM) if is_directory => Ok(()),
        other => Ok(other?),
    }
}
