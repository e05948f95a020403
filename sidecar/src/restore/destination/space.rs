//! Checking, before anything is fetched, that each file system has room for its part of a restore.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tiptoe_api::size;

use super::directories::Destination;
use crate::archiving::fetch::SEGMENTS_DURING_RECOVERY;
use crate::reporting::error::{Failure, Reason, Result, unwritable};
use crate::repository::format::manifest::Manifest;
use crate::restore::request::{RestoreRequest, WalDelivery};

/// The unit of `st_blocks`, whatever the file system's own block size is.
const STAT_BLOCK_BYTES: u64 = 512;
/// By default a kubelet starts to evict pods once less than this share of the disk is free.
const NODE_RESERVE_PERCENT: u64 = 15;

/// How much one directory is to hold after the restore.
pub struct SpaceNeeded<'a> {
    pub dir: &'a Path,
    pub bytes: u64,
}

/// What the directories on one file system need together.
struct FileSystemNeeds<'a> {
    /// A path on it that exists already, which the directories need not.
    existing_path: &'a Path,
    dirs: Vec<&'a Path>,
    bytes: u64,
}

/// Fails unless there is room for the backup's files and for the archived WAL to replay. If recovery fetches that WAL
/// as it goes, only a few segments of it take room at a time.
pub fn check_destination(destination: &Destination, backup_bytes: u64, archived_wal_bytes: u64) -> Result<()> {
    let check_with_wal = |wal_bytes| check_room(&needs_of(destination, backup_bytes, wal_bytes), destination.request);
    let bytes_while_fetching =
        archived_wal_bytes.min(SEGMENTS_DURING_RECOVERY * destination.manifest.wal_segment_bytes());
    let stages_wal = destination.request.wal_delivery() == WalDelivery::Staged && archived_wal_bytes > 0;
    if !stages_wal {
        return check_with_wal(bytes_while_fetching);
    }
    let Err(failure) = check_with_wal(archived_wal_bytes) else { return Ok(()) };
    let message = format!("{}; {} of that is the WAL to replay", failure.message, size::format(archived_wal_bytes));
    let hint = if check_with_wal(bytes_while_fetching).is_ok() {
        format!("pass --fetch-wal to have recovery fetch the WAL as it goes; or {}", failure.hint)
    } else {
        failure.hint
    };
    Err(Failure::new(failure.reason, message, hint))
}

/// Shares the bytes out. The data directory comes first, and holds the WAL and all that is in no tablespace.
fn needs_of<'a>(destination: &'a Destination, backup_bytes: u64, wal_bytes: u64) -> Vec<SpaceNeeded<'a>> {
    let mut needs = Vec::new();
    let mut data_directory_bytes = backup_bytes;
    for tablespace in destination.backup_tablespaces() {
        let bytes = tablespace_bytes(destination.manifest, tablespace.original.oid);
        data_directory_bytes = data_directory_bytes.saturating_sub(bytes);
        needs.push(SpaceNeeded { dir: &tablespace.dir, bytes });
    }
    needs.insert(0, SpaceNeeded { dir: &destination.dir, bytes: data_directory_bytes.saturating_add(wal_bytes) });
    needs
}

/// The size that the manifest gives for a tablespace, or 0 if it gives none.
fn tablespace_bytes(manifest: &Manifest, wanted_oid: u32) -> u64 {
    let mut sizes = manifest.postgres.iter().flat_map(|postgres| &postgres.tablespace_bytes);
    sizes.find(|(oid, _)| *oid == wanted_oid).map_or(0, |(_, bytes)| *bytes)
}

/// Fails unless each file system has room for all of `needs` that lie on it.
pub fn check_room(needs: &[SpaceNeeded], request: &RestoreRequest) -> Result<()> {
    let mut by_device = BTreeMap::new();
    for need in needs {
        let nearest_existing = need.dir.ancestors().find_map(|path| Some((path, path.metadata().ok()?)));
        let Some((existing_path, metadata)) = nearest_existing else { continue };
        let file_system =
            by_device.entry(metadata.dev()).or_insert(FileSystemNeeds { existing_path, dirs: Vec::new(), bytes: 0 });
        file_system.bytes = file_system.bytes.saturating_add(need.bytes);
        file_system.dirs.push(need.dir);
    }
    for file_system in by_device.into_values() {
        file_system.check_room(request)?;
    }
    Ok(())
}

impl FileSystemNeeds<'_> {
    fn check_room(&self, request: &RestoreRequest) -> Result<()> {
        let usage = rustix::fs::statvfs(self.existing_path).map_err(|error| unwritable(self.existing_path, error))?;
        let mut free_bytes = usage.f_bavail.saturating_mul(usage.f_frsize);
        if request.spares_node_disk {
            free_bytes -= node_reserve_bytes(usage.f_blocks.saturating_mul(usage.f_frsize), free_bytes);
        }
        if self.bytes <= free_bytes {
            return Ok(());
        }
        // What the directories already hold is reused or deleted, so it counts as room.
        let room_bytes = self.dirs.iter().map(|dir| bytes_under(dir)).fold(free_bytes, u64::saturating_add);
        // Some network file systems report no size at all.
        if self.bytes <= room_bytes || usage.f_blocks == 0 {
            return Ok(());
        }
        let message = format!(
            "cannot restore into {}: it takes {}, and there is room for {}",
            self.dirs[0].display(),
            size::format(self.bytes),
            size::format(room_bytes),
        );
        let hint = if request.spares_node_disk {
            "the node needs the rest of its disk, so set scratchSize, which asks for a volume"
        } else {
            "free some space or choose a larger volume; on a file system that compresses, pass --no-space-check"
        };
        Err(Failure::new(Reason::NotEnoughSpace, message, hint))
    }
}

/// How much of a node's own disk must stay free. A disk that is nearly full already keeps half of what it has left.
fn node_reserve_bytes(disk_bytes: u64, free_bytes: u64) -> u64 {
    (disk_bytes / 100 * NODE_RESERVE_PERCENT).min(free_bytes / 2)
}

/// The space that the files under `dir` take on disk. What cannot be read counts as nothing.
fn bytes_under(dir: &Path) -> u64 {
    let Ok(entries) = fs::read_dir(dir) else { return 0 };
    let mut bytes = 0;
    for entry in entries.flatten() {
        let Ok(metadata) = entry.metadata() else { continue };
        bytes += if metadata.is_dir() { bytes_under(&entry.path()) } else { metadata.blocks() * STAT_BLOCK_BYTES };
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_keeps_fifteen_percent_of_its_disk_or_half_of_what_is_free() {
        assert_eq!([900, 300, 100].map(|free_bytes| node_reserve_bytes(1000, free_bytes)), [150, 150, 50]);
    }
}
