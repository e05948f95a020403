//! The stripe under a directory, read from sysfs: md, LVM, a partition of either, or a single drive.

use std::fs;
use std::path::{Path, PathBuf};

use tiptoe_api::plan::Device;

/// Layers such as dm-crypt over LVM over md; anything deeper is taken as not striped.
const MAX_LAYERS: u32 = 8;

/// `None` where no one block device backs the file system (btrfs, ZFS, overlay, NFS, tmpfs).
pub fn device(sysfs: &Path, dev: u64) -> Option<Device> {
    let (major, minor) = (rustix::fs::major(dev), rustix::fs::minor(dev));
    describe(&sysfs.join(format!("dev/block/{major}:{minor}")), MAX_LAYERS)
}

fn describe(node: &Path, layers_left: u32) -> Option<Device> {
    let node = fs::canonicalize(node).ok()?;
    let name = node.file_name()?.to_string_lossy().into_owned();
    let text = |file: &str| fs::read_to_string(node.join(file)).ok().map(|text| text.trim().to_owned());
    let number = |file: &str| text(file)?.parse::<u64>().ok().filter(|number| *number > 0);
    let members: Vec<PathBuf> =
        fs::read_dir(node.join("slaves")).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    let label = match (text("md/level"), text("dm/name")) {
        (Some(kind), _) | (_, Some(kind)) => format!("{name} ({kind})"),
        _ => name,
    };

    // A partition has no queue of its own, and a layer over one device only passes its stripe through.
    let below = match members.as_slice() {
        _ if node.join("partition").exists() => node.parent(),
        [only] => Some(only.as_path()),
        _ => None,
    };
    if let Some(below) = below.filter(|_| layers_left > 0).and_then(|below| describe(below, layers_left - 1)) {
        return Some(Device { description: format!("{label} on {}", below.description), ..below });
    }

    let stripe = if text("md/level").as_deref() == Some("raid0") {
        number("md/chunk_size").zip(number("md/raid_disks"))
    } else {
        // A plain drive may report these hints too, but it has no members to stripe over.
        let hints = number("queue/minimum_io_size").zip(number("queue/optimal_io_size"));
        hints.map(|(chunk, stripe)| (chunk, stripe / chunk)).filter(|(_, drives)| *drives <= members.len() as u64)
    };
    Some(match stripe.filter(|(_, drives)| *drives > 1) {
        Some((chunk, drives)) => Device { description: label, drives: drives as u32, chunk_bytes: Some(chunk) },
        None => Device { description: label, drives: 1, chunk_bytes: None },
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// A name, its files and its members.
    type Node<'a> = (&'a str, &'a [(&'a str, &'a str)], &'a [&'a str]);

    /// Layouts that the RAID guest does not build; it covers md, a partition and striped LVM for real.
    fn found(nodes: &[Node]) -> Device {
        let sysfs = tempfile::tempdir().unwrap();
        for (name, files, members) in nodes {
            let node = sysfs.path().join("devices").join(name);
            for sub in ["md", "dm", "queue", "slaves"] {
                fs::create_dir_all(node.join(sub)).unwrap();
            }
            files.iter().for_each(|(file, text)| fs::write(node.join(file), format!("{text}\n")).unwrap());
            members.iter().for_each(|m| symlink(format!("../../{m}"), node.join("slaves").join(m)).unwrap());
        }
        fs::create_dir_all(sysfs.path().join("dev/block")).unwrap();
        symlink(format!("../../devices/{}", nodes[0].0), sysfs.path().join("dev/block/9:0")).unwrap();
        device(sysfs.path(), rustix::fs::makedev(9, 0)).unwrap()
    }

    const HINTS: &[(&str, &str)] = &[("queue/minimum_io_size", "4096"), ("queue/optimal_io_size", "131072")];

    #[test]
    fn encryption_over_md_keeps_the_stripe() {
        let md = [("md/level", "raid0"), ("md/chunk_size", "262144"), ("md/raid_disks", "3")];
        let device = found(&[("dm-0", &[("dm/name", "crypt")], &["md0"]), ("md0", &md, &["a", "b", "c"])]);
        let description = "dm-0 (crypt) on md0 (raid0)".to_owned();
        assert_eq!(device, Device { description, drives: 3, chunk_bytes: Some(262144) });
    }

    #[test]
    fn a_drives_own_hints_are_not_a_stripe() {
        assert_eq!(found(&[("nvme0n1", HINTS, &[])]).drives, 1);
        assert_eq!(found(&[("dm-0", HINTS, &["a", "b"])]).drives, 1);
    }
}
