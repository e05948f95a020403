//! Checking, before anything is fetched, that each file system has room for its part of a restore.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tiptoe_api::size;

use crate::reporting::error::{Failure, Reason, Result, unwritable};

/// `needs` gives the bytes that each directory is to hold. What one holds now is reused or deleted.
pub fn check(needs: &[(&Path, u64)]) -> Result<()> {
    let mut by_device = BTreeMap::<u64, (&Path, Vec<&Path>, u64)>::new();
    for (dir, bytes) in needs {
        let Some((existing, found)) = dir.ancestors().find_map(|it| Some((it, it.metadata().ok()?))) else { continue };
        let (_, dirs, needed) = by_device.entry(found.dev()).or_insert((existing, Vec::new(), 0));
        *needed = needed.saturating_add(*bytes);
        dirs.push(dir);
    }
    for (existing, dirs, needed) in by_device.into_values() {
        let usage = rustix::fs::statvfs(existing).map_err(|error| unwritable(existing, error))?;
        let mut room = usage.f_bavail.saturating_mul(usage.f_frsize);
        if needed > room {
            room = dirs.iter().map(|dir| bytes_under(dir)).fold(room, u64::saturating_add);
        }
        // Some network file systems report no size at all.
        if needed > room && usage.f_blocks > 0 {
            let (dir, needed, room) = (dirs[0].display(), size::format(needed), size::format(room));
            return Err(Failure::new(
                Reason::NotEnoughSpace,
                format!("cannot restore into {dir}: it takes {needed}, and there is room for {room}"),
                "free some space or choose a larger volume; on a file system that compresses, pass --no-space-check",
            ));
        }
    }
    Ok(())
}

fn bytes_under(dir: &Path) -> u64 {
    let of = |entry: fs::DirEntry| {
        entry
            .metadata()
            .map_or(0, |found| if found.is_dir() { bytes_under(&entry.path()) } else { found.blocks() * 512 })
    };
    fs::read_dir(dir).into_iter().flatten().flatten().map(of).sum()
}
