//! Temporary directories and file systems, which go away when they are dropped.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::contents::noise;
use crate::command::Run;

/// A temporary directory that PostgreSQL's user may write to. By default it is on a real disk.
pub struct Scratch(tempfile::TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self::inside(&crate::setting("TIPTOE_SCRATCH"))
    }
}

impl Scratch {
    /// Makes the directory inside `parent`, for when the file system matters.
    pub fn inside(parent: &Path) -> Self {
        let dir = tempfile::tempdir_in(parent).expect("a scratch directory");
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777)).expect("our own directory");
        Self(dir)
    }

    /// Returns the path of `name` inside the directory, and creates nothing. An empty name gives the directory itself.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Makes the directory `name`, with one file named `noise` that holds so many incompressible bytes.
    pub fn dir_with_noise(&self, name: &str, bytes: usize) -> PathBuf {
        let dir = self.path(name);
        fs::create_dir(&dir).expect("room in scratch");
        fs::write(dir.join("noise"), noise(1, bytes)).expect("room in scratch");
        dir
    }
}

/// A small tmpfs, for scenarios in which a disk fills up. Only root can mount one.
pub struct SmallVolume {
    mount_point: PathBuf,
}

impl SmallVolume {
    /// Mounts the volume at `dir`, which is created if it is missing.
    pub fn mount(dir: &Path, mebibytes: u64) -> Self {
        let size = format!("size={mebibytes}m");
        Command::new("mount").args(["--mkdir", "-t", "tmpfs", "-o", &size, "tiptoe"]).arg(dir).text();
        Self { mount_point: dir.to_owned() }
    }

    /// Grows the volume to 1 GiB, and keeps its files.
    pub fn enlarge(&self) {
        Command::new("mount").args(["-o", "remount,size=1g"]).arg(&self.mount_point).text();
    }
}

impl Drop for SmallVolume {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.mount_point).outcome();
    }
}
