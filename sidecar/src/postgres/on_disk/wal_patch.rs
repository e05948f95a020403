//! Moving a tablespace that the replayed WAL creates.
//!
//! Replay links a new tablespace to the path in its record, and no setting can change that. But it takes an empty path
//! for a tablespace inside `pg_tblspc`, and then uses a link that is there already. So a restore makes that link, and
//! empties the path in the copy's WAL. It lists the changed bytes in `pg_wal`, and whatever archives that WAL again
//! puts them back first, so that the archive only ever holds what the server wrote.

use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use super::wal::{Geometry, RECORD_CRC_AT};
use super::wal_record::HEADER_BYTES;
use crate::host::io::dir::Dir;
use crate::postgres::lsn::Lsn;
use crate::postgres::u32_at;
use crate::reporting::error::{Result, unreadable};

/// In `pg_wal`.
pub const FILE_NAME: &str = "tiptoe-patches.json";

#[derive(Clone, Copy, Serialize, Deserialize)]
struct ChangedByte {
    position: Lsn,
    original: u8,
    patched: u8,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WalPatches(Vec<ChangedByte>);

impl WalPatches {
    /// `wal` holds the whole record that begins at `start`, with the page headers that cross it. `None` if it does not.
    pub fn emptying_location(geometry: Geometry, start: Lsn, wal: &[u8], location_offset: usize) -> Option<Self> {
        let record_bytes = u32_at(wal.get(..4)?, 0) as usize;
        let positions: Vec<_> = geometry.record_positions(start).take(record_bytes.min(wal.len())).collect();
        let original: Vec<u8> =
            positions.iter().map(|at| wal.get(at.since(start) as usize).copied()).collect::<Option<_>>()?;
        let mut patched = original.clone();
        *patched.get_mut(location_offset)? = 0;
        let crc = crc_fast::crc32_iscsi(&[patched.get(HEADER_BYTES..)?, &patched[..RECORD_CRC_AT]].concat());
        patched[RECORD_CRC_AT..HEADER_BYTES].copy_from_slice(&crc.to_ne_bytes());
        let changed = (0..patched.len()).filter(|at| original[*at] != patched[*at]);
        Some(Self(
            changed
                .map(|at| ChangedByte { position: positions[at], original: original[at], patched: patched[at] })
                .collect(),
        ))
    }

    pub fn read(wal_dir: &Dir) -> Result<Self> {
        match wal_dir.read_small(FILE_NAME).and_then(|json| Ok(serde_json::from_slice(&json)?)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            outcome => outcome.map_err(|error| unreadable(&wal_dir.path().join(FILE_NAME), error)),
        }
    }

    /// `None` if there are none.
    pub fn to_file(&self) -> Option<Vec<u8>> {
        (!self.0.is_empty()).then(|| serde_json::to_vec(self).expect("plain data"))
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    /// `wal` begins at `start`.
    pub fn apply(&self, start: Lsn, wal: &mut [u8]) {
        self.0.iter().for_each(|byte| replace(start, wal, byte.position, byte.original, byte.patched));
    }

    pub fn undo(&self, start: Lsn, wal: &mut [u8]) {
        self.0.iter().for_each(|byte| replace(start, wal, byte.position, byte.patched, byte.original));
    }
}

fn replace(start: Lsn, wal: &mut [u8], position: Lsn, old: u8, new: u8) {
    let byte = position.0.checked_sub(start.0).and_then(|offset| wal.get_mut(offset as usize));
    if let Some(byte) = byte.filter(|byte| **byte == old) {
        *byte = new;
    }
}
