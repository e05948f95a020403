//! Changing a few bytes of a restored copy's WAL, so as to move a tablespace that the replayed WAL creates.
//!
//! Replay links a new tablespace to the path in its record, and no setting can change that. But it takes an empty path
//! for a tablespace inside `pg_tblspc`, and then uses a link that is there already. So a restore makes that link, and
//! empties the path in the copy's WAL. It lists the changed bytes in `pg_wal`, and whatever archives that WAL again
//! puts them back first, so that the archive only ever holds what the server wrote.

use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};

use super::geometry::WalGeometry;
use super::record::{CRC_AT, HEADER_BYTES, LENGTH_AT};
use crate::host::io::dir::Dir;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::fields::u32_at;
use crate::reporting::error::{Result, unreadable};

/// The name of the file in `pg_wal` that lists the changed bytes.
pub const FILE_NAME: &str = "tiptoe-patches.json";

/// The bytes in which a copy's WAL differs from what the server wrote.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WalPatches(Vec<ChangedByte>);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct ChangedByte {
    position: Lsn,
    original: u8,
    patched: u8,
}

impl WalPatches {
    /// Works out the changes that empty the location in a record that creates a tablespace, and correct its CRC.
    ///
    /// `wal` begins with that record, at the position `start`, and includes the page headers that cross it.
    /// `location_offset` is counted without those headers. Returns `None` if `wal` does not hold the whole record.
    pub fn emptying_location(geometry: WalGeometry, start: Lsn, wal: &[u8], location_offset: usize) -> Option<Self> {
        let record_bytes = u32_at(wal.get(..size_of::<u32>())?, LENGTH_AT) as usize;
        let positions: Vec<Lsn> = geometry.record_positions(start).take(record_bytes.min(wal.len())).collect();
        let mut original = Vec::with_capacity(positions.len());
        for position in &positions {
            original.push(*wal.get(position.since(start) as usize)?);
        }
        let patched = with_empty_location(&original, location_offset)?;

        let mut changed_bytes = Vec::new();
        for (offset, position) in positions.into_iter().enumerate() {
            if original[offset] != patched[offset] {
                changed_bytes.push(ChangedByte { position, original: original[offset], patched: patched[offset] });
            }
        }
        Some(Self(changed_bytes))
    }

    /// Reads the list in `pg_wal`. A cluster that has none has no patches.
    pub fn read(wal_dir: &Dir) -> Result<Self> {
        match Self::read_file(wal_dir) {
            Ok(patches) => Ok(patches),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(unreadable(&wal_dir.path().join(FILE_NAME), error)),
        }
    }

    fn read_file(wal_dir: &Dir) -> io::Result<Self> {
        let json = wal_dir.read_small(FILE_NAME)?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// Returns the contents for [`FILE_NAME`], or `None` if there are no patches and so no file is needed.
    pub fn to_file(&self) -> Option<Vec<u8>> {
        if self.0.is_empty() {
            return None;
        }
        Some(serde_json::to_vec(self).expect("plain data"))
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    /// Makes the changes that fall within `wal`, which begins at the position `start`.
    pub fn apply(&self, start: Lsn, wal: &mut [u8]) {
        for change in &self.0 {
            if let Some(byte) = byte_at(wal, start, change.position)
                && *byte == change.original
            {
                *byte = change.patched;
            }
        }
    }

    /// Puts back the server's bytes within `wal`, which begins at the position `start`. A byte that does not hold the
    /// patched value is left alone.
    pub fn undo(&self, start: Lsn, wal: &mut [u8]) {
        for change in &self.0 {
            if let Some(byte) = byte_at(wal, start, change.position)
                && *byte == change.patched
            {
                *byte = change.original;
            }
        }
    }
}

/// Returns a copy of `record` whose location ends before its first character, with a CRC to match.
fn with_empty_location(record: &[u8], location_offset: usize) -> Option<Vec<u8>> {
    let mut patched = record.to_vec();
    *patched.get_mut(location_offset)? = 0;
    let body = patched.get(HEADER_BYTES..)?;
    let header_before_crc = &patched[..CRC_AT];
    let crc = crc_fast::crc32_iscsi(&[body, header_before_crc].concat());
    patched[CRC_AT..HEADER_BYTES].copy_from_slice(&crc.to_ne_bytes());
    Some(patched)
}

/// Returns the byte at `position`, if that lies within `wal`, which begins at `wal_start`.
fn byte_at(wal: &mut [u8], wal_start: Lsn, position: Lsn) -> Option<&mut u8> {
    let offset = position.0.checked_sub(wal_start.0)?;
    wal.get_mut(offset as usize)
}
