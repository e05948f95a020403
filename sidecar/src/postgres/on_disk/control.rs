//! `global/pg_control`, the file in which a cluster keeps its identity, its sizes and its latest checkpoint.
//!
//! Offsets follow `ControlFileData` in `catalog/pg_control.h`, on 64-bit machines.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::capacity::CapacitySettings;
use super::fields::{u32_at, u64_at};
use super::wal::geometry::WalGeometry;
use super::wal::history::History;
use super::wal::record::RECORD_ALIGN_BYTES;
use crate::host::io::dir::Dir;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::reporting::error::{Failure, Reason, Result, unreadable};

/// The file's path within a data directory.
pub const PATH: &str = "global/pg_control";

/// A read can meet a write half way, so a bad CRC is believed only after this many reads.
const READ_ATTEMPTS: u32 = 20;
const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(10);

/// `PG_CONTROL_MAX_SAFE_SIZE`: every field lies within this many bytes, and the rest of the file is padding.
const FIELDS_BYTES: usize = 512;
const SYSTEM_ID_AT: usize = 0;
const CONTROL_VERSION_AT: usize = 8;
const CATALOG_VERSION_AT: usize = 12;
const STATE_AT: usize = 16;
const CHECKPOINT_AT: usize = 32;
const REDO_AT: usize = 40;
const TIMELINE_AT: usize = 48;
const MIN_RECOVERY_POINT_AT: usize = 136;
const MIN_RECOVERY_TIMELINE_AT: usize = 144;
const CAPACITY_AT: usize = 180;
const BLOCK_BYTES_AT: usize = 216;
const BLOCKS_PER_SEGMENT_AT: usize = 220;
const WAL_PAGE_BYTES_AT: usize = 224;
const WAL_SEGMENT_BYTES_AT: usize = 228;
const CHECKSUM_VERSION_AT: usize = 252;

// These are values of `DBState`.
const DB_SHUTDOWNED: u32 = 1;
const DB_SHUTDOWNED_IN_RECOVERY: u32 = 2;

/// PostgreSQL can be built with any power of two in this range as the size of its data pages.
const BLOCK_BYTES_RANGE: RangeInclusive<usize> = 1024..=32 * 1024;

/// The contents of a `pg_control` that has passed its CRC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlFile {
    pub system_id: u64,
    pub catalog_version: u32,
    /// Whether the server has shut down cleanly, as a primary or as a standby.
    pub cleanly_shut_down: bool,
    /// Where the last record of the WAL starts. Only a primary that has shut down cleanly has one.
    pub shutdown_checkpoint: Option<Lsn>,
    /// Where replay from the latest checkpoint starts.
    pub redo: Lsn,
    /// The timeline of the latest checkpoint.
    pub timeline: Timeline,
    pub block_bytes: usize,
    /// How many blocks of a relation one file holds.
    pub blocks_per_segment: u32,
    pub wal_page_bytes: usize,
    pub wal_segment_bytes: u64,
    /// Whether data pages carry checksums.
    pub page_checksums: bool,
    pub capacity: CapacitySettings,
    /// The whole file.
    pub bytes: Vec<u8>,
}

impl ControlFile {
    /// Reads the file of a cluster that may be running.
    pub fn read(data_dir: &Dir) -> Result<Self> {
        let path = data_dir.path().join(PATH);
        let global_dir = data_dir.follow("global").map_err(|error| unreadable(&path, error))?;
        for _ in 0..READ_ATTEMPTS {
            let bytes = global_dir.read_small("pg_control").map_err(|error| unreadable(&path, error))?;
            if let Some(control) = Self::parse(bytes) {
                return Ok(control);
            }
            std::thread::sleep(PAUSE_BETWEEN_READS);
        }
        Err(Failure::new(
            Reason::SourceUnreadable,
            format!("cannot use {}: its checksum or layout is wrong", path.display()),
            "run pg_controldata on the directory; tiptoe reads clusters of 64-bit machines with its own byte order",
        ))
    }

    /// Returns `None` for a file that is short, is of an unknown version, fails its CRC or states impossible sizes.
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let fields = bytes.get(..FIELDS_BYTES)?;
        let crc_at = crc_offset(fields)?;
        if crc_fast::crc32_iscsi(&fields[..crc_at]) != u32_at(fields, crc_at) {
            return None;
        }
        let state = u32_at(fields, STATE_AT);
        let control = Self {
            system_id: u64_at(fields, SYSTEM_ID_AT),
            catalog_version: u32_at(fields, CATALOG_VERSION_AT),
            cleanly_shut_down: matches!(state, DB_SHUTDOWNED | DB_SHUTDOWNED_IN_RECOVERY),
            shutdown_checkpoint: (state == DB_SHUTDOWNED).then_some(Lsn(u64_at(fields, CHECKPOINT_AT))),
            redo: Lsn(u64_at(fields, REDO_AT)),
            timeline: Timeline(u32_at(fields, TIMELINE_AT)),
            block_bytes: u32_at(fields, BLOCK_BYTES_AT) as usize,
            blocks_per_segment: u32_at(fields, BLOCKS_PER_SEGMENT_AT),
            wal_page_bytes: u32_at(fields, WAL_PAGE_BYTES_AT) as usize,
            wal_segment_bytes: u32_at(fields, WAL_SEGMENT_BYTES_AT).into(),
            page_checksums: u32_at(fields, CHECKSUM_VERSION_AT) != 0,
            capacity: CapacitySettings::read(&fields[CAPACITY_AT..]),
            bytes,
        };
        control.has_possible_sizes().then_some(control)
    }

    fn has_possible_sizes(&self) -> bool {
        let is_block_size = self.block_bytes.is_power_of_two() && BLOCK_BYTES_RANGE.contains(&self.block_bytes);
        is_block_size && self.geometry().is_sound()
    }

    /// Returns how this cluster's WAL is cut into segments and pages.
    pub fn geometry(&self) -> WalGeometry {
        WalGeometry {
            system_id: self.system_id,
            page_bytes: self.wal_page_bytes,
            segment_bytes: self.wal_segment_bytes,
        }
    }

    /// Returns the file with its minimum recovery point moved just onto the last timeline of `history`, or `None` if
    /// the file needs no change to get there.
    ///
    /// Without `recovery.signal`, PostgreSQL ignores every setting and follows the timeline that this file names. It
    /// would otherwise stop at the first fork, and open without the later commits.
    pub fn with_recovery_point_on(&self, history: &History) -> Option<Vec<u8>> {
        let last_fork = history.forks.last()?;
        let recovery_timeline = Timeline(u32_at(&self.bytes, MIN_RECOVERY_TIMELINE_AT));
        if self.timeline.max(recovery_timeline) >= history.timeline {
            return None;
        }
        let just_after_fork = last_fork.at.0 + RECORD_ALIGN_BYTES as u64;
        let recovery_point = u64_at(&self.bytes, MIN_RECOVERY_POINT_AT).max(just_after_fork);

        let mut bytes = self.bytes.clone();
        overwrite(&mut bytes, MIN_RECOVERY_POINT_AT, &recovery_point.to_ne_bytes());
        overwrite(&mut bytes, MIN_RECOVERY_TIMELINE_AT, &history.timeline.0.to_ne_bytes());
        let crc_at = crc_offset(&bytes)?;
        let crc = crc_fast::crc32_iscsi(&bytes[..crc_at]);
        overwrite(&mut bytes, crc_at, &crc.to_ne_bytes());
        Some(bytes)
    }
}

/// The CRC follows the last field, so its place depends on `PG_CONTROL_VERSION`. Returns `None` for an unknown one.
fn crc_offset(fields: &[u8]) -> Option<usize> {
    match u32_at(fields, CONTROL_VERSION_AT) {
        1300 | 1700 => Some(288),
        1800 => Some(292),
        _ => None,
    }
}

fn overwrite(bytes: &mut [u8], offset: usize, value: &[u8]) {
    bytes[offset..offset + value.len()].copy_from_slice(value);
}
