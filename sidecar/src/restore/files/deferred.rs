//! Restoring a backup without the contents of most of its files, which someone else then fetches as they are needed.
//!
//! A *deferred* file is created with its length, owner, mode and time, and holds only a hole.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::postgres::on_disk::relation;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::record::Entry;
use crate::restore::destination::attributes;

/// Where a restore that defers files leaves `pg_control`, so that PostgreSQL never starts on the holes.
pub const WITHHELD_CONTROL_PATH: &str = "global/pg_control.filling";
/// This file says which backup the holes are to be filled from.
pub const FILL_RECORD_PATH: &str = "tiptoe.mount";
/// This file says which pages have been filled.
pub const PAGE_MAP_PATH: &str = "tiptoe.pages";

/// A shorter file that holds no table is restored at once, since the server reads most such files when it starts.
const MIN_OTHER_FILE_BYTES: u64 = 256 << 10;
const OWNER_READS_AND_WRITES: u16 = 0o600;

/// Whether an entry of the backup's data is deferred. A half-filled directory depends on this rule, so changing it takes
/// a new version of the record at [`FILL_RECORD_PATH`].
pub fn is_deferred(manifest: &Manifest, entry: &Entry) -> bool {
    let can_be_filled_later = entry.attributes.mode & OWNER_READS_AND_WRITES == OWNER_READS_AND_WRITES;
    if entry.bytes() == 0 || !can_be_filled_later {
        return false;
    }
    let name = entry.path.name().as_bytes();
    if relation::number_of_file(entry.path.parent(), name).is_some() {
        return true;
    }
    // A restore may have to edit configuration files, and replay reads `pg_wal` whole.
    let is_needed_at_once = name.ends_with(b".conf") || entry.path.parent() == b"pg_wal";
    entry.bytes() >= MIN_OTHER_FILE_BYTES && !(manifest.postgres.is_some() && is_needed_at_once)
}

/// Creates the file for `entry` at `path`, and does not sync it.
pub(super) fn create_hole(path: &Path, entry: &Entry) -> io::Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(OWNER_READS_AND_WRITES.into()).open(path)?;
    file.set_len(entry.bytes())?;
    attributes::apply_to_file(&file, &entry.attributes)
}
