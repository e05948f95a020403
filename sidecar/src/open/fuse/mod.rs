//! Serving a directory whose pages are fetched on demand as a FUSE file system.

mod attributes;
mod filesystem;
pub mod handover;
mod inodes;
mod operations;

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use fuser::{Config, MountOption, Session, SessionACL};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use self::operations::MountedDirectory;
use super::pages::directory::LazyDirectory;
use super::teardown::Teardown;
use crate::reporting::error::{Result, invalid_settings};

/// These threads never wait for the store on a read, but do wait for syncs.
const THREADS: usize = 8;

/// A mounted file system, which is unmounted when this is dropped.
pub struct Mount {
    server: JoinHandle<io::Result<()>>,
    _unmounting: Teardown,
}

impl Mount {
    /// Mounts `directory` at `mount_point`, which must be absolute. It answers requests when this returns.
    pub fn serve(directory: Arc<LazyDirectory>, mount_point: &Path) -> Result<Self> {
        let mut config = Config::default();
        config.mount_options =
            vec![MountOption::FSName("tiptoe".into()), MountOption::DefaultPermissions, MountOption::NoAtime];
        // Root mounts on behalf of the database's user. The kernel checks each file's permissions as usual.
        config.acl = if rustix::process::geteuid().is_root() { SessionACL::All } else { SessionACL::Owner };
        config.n_threads = Some(THREADS);

        let mut session = None;
        let mount = || {
            let mounted = Session::new(MountedDirectory::new(directory, mount_point), mount_point, &config);
            session = Some(mounted.map_err(|error| {
                let message = format!("cannot mount {}: {error}", mount_point.display());
                invalid_settings(message, "FUSE needs /dev/fuse, and either root or the program fusermount3")
            })?);
            Ok(mount_point.to_owned())
        };
        let (_, unmounting) = Teardown::after(mount, |mount_point| unmount(&mount_point))?;
        let session = session.expect("it has been mounted");
        Ok(Self { server: std::thread::spawn(move || session.run()), _unmounting: unmounting })
    }

    /// Whether someone else has unmounted it.
    pub fn has_ended(&self) -> bool {
        self.server.is_finished()
    }
}

/// Removes a mount whose process has died. Anything else at `path` is left alone.
pub fn unmount_if_dead(path: &Path) {
    if rustix::fs::statfs(path).err() == Some(Errno::NOTCONN) {
        unmount(path);
    }
}

/// Detaches the FUSE mount at `path`, if there is one, even while it is in use.
fn unmount(path: &Path) {
    const FUSE_SUPER_MAGIC: i64 = 0x6573_5546;
    if rustix::fs::statfs(path).is_ok_and(|usage| usage.f_type != FUSE_SUPER_MAGIC) {
        return;
    }
    if rustix::mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) == Err(Errno::PERM) {
        Command::new("fusermount3").args(["-u", "-z", "--"]).arg(path).stderr(Stdio::null()).status().ok();
    }
}
