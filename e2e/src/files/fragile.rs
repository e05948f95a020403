//! A file system whose power can be cut, so that it loses all that was not synced.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::ioctl::{self, Opcode, Setter, opcode};

use crate::command::Run;

/// `EXT4_IOC_SHUTDOWN`, and its flag for writing neither the journal nor any data.
const SHUT_DOWN: Opcode = opcode::read::<u32>(b'X', 125);
const WITHOUT_FLUSHING: u32 = 2;

/// An ext4 file system of 1 GiB in a file beside its mount point. Only root can mount one.
pub struct FragileVolume {
    mount_point: PathBuf,
}

impl FragileVolume {
    pub fn mount(dir: &Path) -> Self {
        let volume = Self { mount_point: dir.to_owned() };
        Command::new("/usr/sbin/mkfs.ext4")
            .args(["-q", "-E", "lazy_journal_init=1"])
            .arg(volume.image())
            .arg("1G")
            .text();
        volume.attach();
        crate::postgres::hand_to_owner(dir);
        Command::new("sync").arg("-f").arg(dir).text();
        volume
    }

    fn image(&self) -> PathBuf {
        self.mount_point.with_extension("image")
    }

    fn attach(&self) {
        Command::new("mount").args(["--mkdir", "-o", "loop"]).arg(self.image()).arg(&self.mount_point).text();
    }

    /// From now on every operation fails, and nothing more reaches the disk.
    #[allow(unsafe_code, reason = "no safe binding has this call")]
    pub fn cut_power(&self) {
        let top = File::open(&self.mount_point).expect("our own volume");
        // SAFETY: the request takes a pointer to one 32-bit flag, which it only reads.
        unsafe { ioctl::ioctl(&top, Setter::<SHUT_DOWN, u32>::new(WITHOUT_FLUSHING)) }.expect("ext4 shuts down");
    }

    /// Mounts it afresh, as after a reboot. Nothing may be using it.
    pub fn restore_power(&self) {
        crate::wait::until("the volume to be free", || {
            Command::new("umount").arg(&self.mount_point).outcome().code == Some(0)
        });
        self.attach();
    }
}

impl Drop for FragileVolume {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.mount_point).outcome();
    }
}
