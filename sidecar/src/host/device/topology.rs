//! Finds the stripe under a directory in sysfs: that of md, of LVM, of a partition of either, or of a single drive.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};
use tiptoe_api::plan::Device;

/// Devices may lie on each other, such as dm-crypt on LVM on md. Anything deeper than this is taken as not striped.
const MAX_LAYERS: u32 = 8;

/// Describes the device with the number `st_dev`. Returns `None` where no one block device backs the file system, as
/// with btrfs, ZFS, overlay, NFS and tmpfs.
pub fn device(sysfs: &Path, st_dev: u64) -> Option<Device> {
    let link = sysfs.join(format!("dev/block/{}:{}", major(st_dev), minor(st_dev)));
    describe(&link, MAX_LAYERS)
}

fn describe(link: &Path, layers_left: u32) -> Option<Device> {
    let device = BlockDevice { dir: fs::canonicalize(link).ok()? };
    let label = device.label()?;
    if layers_left > 0
        && let Some(link_below) = device.only_device_below()
        && let Some(below) = describe(&link_below, layers_left - 1)
    {
        return Some(Device { description: format!("{label} on {}", below.description), ..below });
    }
    Some(match device.stripe() {
        Some(Stripe { chunk_bytes, drives }) if drives > 1 => {
            Device { description: label, drives: drives as u32, chunk_bytes: Some(chunk_bytes) }
        }
        _ => Device { description: label, drives: 1, chunk_bytes: None },
    })
}

/// Each of the drives takes one chunk in turn.
struct Stripe {
    chunk_bytes: u64,
    drives: u64,
}

/// A device's directory in sysfs.
struct BlockDevice {
    dir: PathBuf,
}

impl BlockDevice {
    fn read_text(&self, file: &str) -> Option<String> {
        let text = fs::read_to_string(self.dir.join(file)).ok()?;
        Some(text.trim().to_owned())
    }

    /// The kernel writes 0 for what it does not know.
    fn read_number(&self, file: &str) -> Option<u64> {
        self.read_text(file)?.parse().ok().filter(|number| *number > 0)
    }

    /// Returns the devices that this one is made of.
    fn members(&self) -> Vec<PathBuf> {
        let Ok(entries) = fs::read_dir(self.dir.join("slaves")) else { return Vec::new() };
        entries.flatten().map(|entry| entry.path()).collect()
    }

    /// Returns a name for people, such as `md0 (raid0)`.
    fn label(&self) -> Option<String> {
        let name = self.dir.file_name()?.to_string_lossy();
        Some(match self.read_text("md/level").or_else(|| self.read_text("dm/name")) {
            Some(kind) => format!("{name} ({kind})"),
            None => name.into_owned(),
        })
    }

    /// A partition has no queue of its own, and a layer over one device only passes that device's stripe through.
    fn only_device_below(&self) -> Option<PathBuf> {
        if self.dir.join("partition").exists() {
            return self.dir.parent().map(Path::to_owned);
        }
        match &self.members()[..] {
            [only] => Some(only.clone()),
            _ => None,
        }
    }

    fn stripe(&self) -> Option<Stripe> {
        if self.read_text("md/level").as_deref() == Some("raid0") {
            let chunk_bytes = self.read_number("md/chunk_size")?;
            return Some(Stripe { chunk_bytes, drives: self.read_number("md/raid_disks")? });
        }
        let chunk_bytes = self.read_number("queue/minimum_io_size")?;
        let drives = self.read_number("queue/optimal_io_size")? / chunk_bytes;
        // A plain drive may report these hints too, but it has no members to stripe over.
        (drives <= self.members().len() as u64).then_some(Stripe { chunk_bytes, drives })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    struct FakeDevice {
        name: &'static str,
        files: &'static [(&'static str, &'static str)],
        members: &'static [&'static str],
    }

    /// Describes the first of `devices`. The RAID guest covers md, a partition and striped LVM for real.
    fn describe_first(devices: &[FakeDevice]) -> Device {
        let sysfs = tempfile::tempdir().unwrap();
        for FakeDevice { name, files, members } in devices {
            let dir = sysfs.path().join("devices").join(name);
            for folder in ["md", "dm", "queue", "slaves"] {
                fs::create_dir_all(dir.join(folder)).unwrap();
            }
            for (file, text) in *files {
                fs::write(dir.join(file), format!("{text}\n")).unwrap();
            }
            for member in *members {
                symlink(format!("../../{member}"), dir.join("slaves").join(member)).unwrap();
            }
        }
        fs::create_dir_all(sysfs.path().join("dev/block")).unwrap();
        symlink(format!("../../devices/{}", devices[0].name), sysfs.path().join("dev/block/9:0")).unwrap();
        device(sysfs.path(), rustix::fs::makedev(9, 0)).unwrap()
    }

    #[test]
    fn encryption_over_md_keeps_the_stripe() {
        let encrypted = FakeDevice { name: "dm-0", files: &[("dm/name", "crypt")], members: &["md0"] };
        let files = &[("md/level", "raid0"), ("md/chunk_size", "262144"), ("md/raid_disks", "3")];
        let array = FakeDevice { name: "md0", files, members: &["a", "b", "c"] };
        let description = "dm-0 (crypt) on md0 (raid0)".to_owned();
        assert_eq!(describe_first(&[encrypted, array]), Device { description, drives: 3, chunk_bytes: Some(262144) });
    }

    #[test]
    fn a_drives_own_hints_are_not_a_stripe() {
        let files = &[("queue/minimum_io_size", "4096"), ("queue/optimal_io_size", "131072")];
        assert_eq!(describe_first(&[FakeDevice { name: "nvme0n1", files, members: &[] }]).drives, 1);
        assert_eq!(describe_first(&[FakeDevice { name: "dm-0", files, members: &["a", "b"] }]).drives, 1);
    }
}
