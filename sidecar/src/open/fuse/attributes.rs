//! A file's attributes, between the kernel's form and that of the scratch directory.

use std::fs::{File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::time::SystemTime;

use fuser::{FileAttr, INodeNo, Owner, TimeOrNow};

const STAT_BLOCK_BYTES: u64 = 512;
/// This process may be root, so nobody gets to plant a set-user-ID program through it.
const MODE_MASK: u32 = 0o3777;

/// What `chmod`, `chown`, `truncate` or `utimes` asks for.
pub struct AttributeChange {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub bytes: Option<u64>,
    pub modified: Option<TimeOrNow>,
}

impl AttributeChange {
    /// Applies all but the length.
    pub fn apply(&self, file: &File) -> io::Result<()> {
        if self.uid.is_some() || self.gid.is_some() {
            fchown(file, self.uid, self.gid)?;
        }
        if let Some(mode) = self.mode {
            file.set_permissions(Permissions::from_mode(mode & MODE_MASK))?;
        }
        match self.modified {
            Some(TimeOrNow::SpecificTime(time)) => file.set_times(FileTimes::new().set_modified(time)),
            Some(TimeOrNow::Now) => file.set_times(FileTimes::new().set_modified(SystemTime::now())),
            None => Ok(()),
        }
    }

    /// The change that gives a new file or directory to whoever made it.
    pub fn for_new(mode: u32, owner: Owner) -> Self {
        let can_give_away = rustix::process::geteuid().is_root();
        let uid = can_give_away.then_some(owner.uid);
        let gid = can_give_away.then_some(owner.gid);
        Self { mode: Some(mode), uid, gid, bytes: None, modified: None }
    }
}

pub fn attributes_of(file: &File, number: INodeNo, shown_owner: Option<Owner>) -> io::Result<FileAttr> {
    let on_disk = FileAttr::try_from(&file.metadata()?)?;
    let Owner { uid, gid } = shown_owner.unwrap_or(Owner { uid: on_disk.uid, gid: on_disk.gid });
    // Programs such as `tar` take a file with no blocks for all zeros, and do not read it.
    Ok(FileAttr { ino: number, uid, gid, blocks: on_disk.size.div_ceil(STAT_BLOCK_BYTES), ..on_disk })
}
