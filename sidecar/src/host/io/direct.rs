//! Finds out whether O_DIRECT works under a directory. Some file systems refuse it, and others accept and ignore it.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, StatxFlags};

use super::ALIGN_BYTES;
use super::buffer::AlignedBuf;
use super::dir::Dir;
use super::reader::FileReader;

// These are the file systems' magic numbers, from `linux/magic.h` and OpenZFS.
const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;
const ZFS: u32 = 0x2fc1_2fc1;

/// Says why O_DIRECT does not work under `dir`, or returns `None` if nothing speaks against it.
///
/// `sample` is a file there that was opened for direct reads.
pub fn obstacle(dir: &Dir, sample: Option<&FileReader>) -> io::Result<Option<String>> {
    let file_system = fs::fstatfs(dir)?.f_type as u32;
    if matches!(file_system, TMPFS | RAMFS) {
        return Ok(Some("the directory is in memory (tmpfs), where O_DIRECT does nothing".into()));
    }
    if file_system == ZFS
        && let Ok(version) = std::fs::read_to_string("/sys/module/zfs/version")
        && is_zfs_before_2_3(&version)
    {
        return Ok(Some("ZFS before 2.3 ignores O_DIRECT".into()));
    }

    let Some(reader) = sample else { return Ok(None) };
    // A reader gives up O_DIRECT when the kernel refuses a read, so one read shows whether it is accepted.
    reader.read_at(&mut AlignedBuf::new(ALIGN_BYTES), 0, ALIGN_BYTES)?;
    if !reader.is_direct() {
        return Ok(Some("the file system refuses O_DIRECT".into()));
    }
    if is_direct_io_ignored(reader) {
        return Ok(Some("the file system ignores O_DIRECT, as ext4 does with data=journal".into()));
    }
    Ok(None)
}

/// Since Linux 6.1, `statx` gives an alignment of 0 for a file that has no direct I/O.
fn is_direct_io_ignored(file: impl AsFd) -> bool {
    let Ok(stat) = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) else { return false };
    let is_alignment_reported = stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0;
    is_alignment_reported && stat.stx_dio_offset_align == 0
}

/// `version` is the kernel module's, such as `2.2.7-1`.
fn is_zfs_before_2_3(version: &str) -> bool {
    let mut numbers = version.split(['.', '-']).map(|number| number.trim().parse::<u32>());
    let Some(Ok(major)) = numbers.next() else { return false };
    let Some(Ok(minor)) = numbers.next() else { return false };
    (major, minor) < (2, 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zfs_honours_direct_reads_from_2_3() {
        assert!(is_zfs_before_2_3("2.2.7-1~bpo12\n"));
        assert!(!is_zfs_before_2_3("2.3.0-1\n"));
    }
}
