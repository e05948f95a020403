//! A temporary directory that goes when the command ends, or else when the next command makes one beside it.
//!
//! Its owner holds a lock on it. So a directory of this kind that is not locked was left by a process that was killed.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::fuse;
use super::teardown::Teardown;
use crate::host::random;
use crate::reporting::error::{Result, unwritable};

const NAME_PREFIX: &str = "tiptoe-open-";
/// The name inside a work directory at which a file system may be mounted.
pub const MOUNT_POINT_NAME: &str = "data";
/// Others may pass through, since the server runs as another user, but may not look.
const MODE: u32 = 0o711;
const REMOVAL_ATTEMPTS: u32 = 20;
const PAUSE_BETWEEN_REMOVALS: Duration = Duration::from_millis(50);

pub struct WorkDirectory {
    /// This is absolute, and free of links.
    pub path: PathBuf,
    _removal: Teardown,
    _lock: Arc<File>,
}

impl WorkDirectory {
    /// Makes one inside `parent`, which is created if it is missing.
    pub fn create(parent: &Path) -> Result<Self> {
        let cannot_write = |error| unwritable(parent, error);
        fs::create_dir_all(parent).map_err(cannot_write)?;
        let parent = parent.canonicalize().map_err(cannot_write)?;
        remove_abandoned(&parent);

        let path = parent.join(format!("{NAME_PREFIX}{}", random::hex::<6>()));
        let to_remove = path.clone();
        let create = || create_locked(&path).map(Arc::new).map_err(cannot_write);
        let (lock, removal) = Teardown::after(create, move |_lock| remove(&to_remove))?;
        Ok(Self { path, _removal: removal, _lock: lock })
    }
}

/// The directory gets its name only once it is locked, so that nobody takes it for an abandoned one.
fn create_locked(path: &Path) -> io::Result<File> {
    let unlocked_path = path.with_file_name(format!(".tiptoe-{}", random::hex::<6>()));
    fs::DirBuilder::new().mode(MODE).create(&unlocked_path)?;
    let lock = File::open(&unlocked_path)?;
    lock.set_permissions(fs::Permissions::from_mode(MODE))?;
    lock.lock()?;
    fs::rename(&unlocked_path, path)?;
    Ok(lock)
}

/// Removes this user's work directories in `parent` that nobody holds. What cannot be removed is left.
fn remove_abandoned(parent: &Path) {
    let own_uid = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_work_directory = entry.file_name().as_bytes().starts_with(NAME_PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == own_uid);
        if is_work_directory
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            fuse::unmount_if_dead(&entry.path().join(MOUNT_POINT_NAME));
            remove(&entry.path());
        }
    }
}

/// After a signal, other threads may still be adding files. Renaming the directory takes it away from them.
fn remove(path: &Path) {
    let renamed = path.with_extension("gone");
    let path = if fs::rename(path, &renamed).is_ok() { &renamed } else { path };
    for _ in 0..REMOVAL_ATTEMPTS {
        match fs::remove_dir_all(path) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                std::thread::sleep(PAUSE_BETWEEN_REMOVALS)
            }
            _ => return,
        }
    }
}
