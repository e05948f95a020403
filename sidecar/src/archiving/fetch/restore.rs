//! What `restore_command` does on the local disk for a restore that left the WAL in the archive.
//!
//! Such a restore has counted on room for only a few segments in `pg_wal`, so replayed ones are removed as recovery
//! goes on. It has also put aside the segments that the backup itself carries, and those are delivered from there. All
//! paths are relative, since PostgreSQL runs the command in the data directory.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use super::delivery::write_atomically;
use super::request::FetchOutcome;
use crate::host::io::dir::Dir;
use crate::postgres::lsn::SegmentName;
use crate::postgres::on_disk::control::ControlFile;
use crate::postgres::on_disk::recovery_settings::OWN_WAL_PATH;
use crate::reporting::error::{Result, unreadable, unwritable};

/// How many segments are fetched ahead during the recovery of such a restore.
pub const PREFETCH_DURING_RECOVERY: u64 = 2;
const KEPT_REPLAYED_SEGMENTS: u64 = 2;
/// The most segments that such a recovery has on disk: those fetched ahead, the one that is arriving, the last that
/// were replayed, and the new timeline's first.
pub const SEGMENTS_DURING_RECOVERY: u64 = PREFETCH_DURING_RECOVERY + 1 + KEPT_REPLAYED_SEGMENTS + 1;

/// Makes room in `pg_wal` by removing the segments that lie well before the one that recovery is asking for.
///
/// PostgreSQL itself removes WAL only at the source's checkpoints, which may lie gigabytes apart. It fetches a removed
/// segment again if it is restarted. But it reads a prepared transaction's straight from `pg_wal`, so nothing is
/// removed from a cluster that allows those.
pub(super) fn remove_replayed_segments(wanted_name: &str) -> Result<()> {
    let data_path = Path::new(".");
    let data_dir = Dir::open(data_path).map_err(|error| unreadable(data_path, error))?;
    let control = ControlFile::read(&data_dir)?;
    if control.capacity.allows_prepared_transactions() {
        return Ok(());
    }
    let segment_bytes = control.wal_segment_bytes;
    let Some(wanted_segment) = SegmentName::parse(wanted_name, segment_bytes) else { return Ok(()) };
    // No failure matters from here on, since a checkpoint removes whatever stays.
    let Ok(entries) = fs::read_dir("pg_wal") else { return Ok(()) };
    for entry in entries.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let Some(segment) = SegmentName::parse(&name, segment_bytes) else { continue };
        if wanted_segment.start.since(segment.start) <= KEPT_REPLAYED_SEGMENTS * segment_bytes {
            continue;
        }
        if fs::remove_file(entry.path()).is_ok() {
            fs::remove_file(format!("pg_wal/archive_status/{name}.done")).ok();
        }
    }
    Ok(())
}

/// Copies the segment to `destination` if it is one of those that the backup carries.
pub(super) fn deliver_backups_own_segment(name: &str, destination: &Path) -> Result<FetchOutcome> {
    let source_path = Path::new(OWN_WAL_PATH).join(name);
    let mut source = match File::open(&source_path) {
        Ok(source) => source,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(FetchOutcome::Absent),
        Err(error) => return Err(unreadable(&source_path, error)),
    };
    write_atomically(destination, |mut file| {
        io::copy(&mut source, &mut file).map_err(|error| unwritable(destination, error))?;
        Ok(())
    })?;
    Ok(FetchOutcome::Delivered)
}
