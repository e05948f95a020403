//! `global/pg_control`. Offsets follow `ControlFileData` in `catalog/pg_control.h`, on 64-bit machines.

use std::time::Duration;

use super::lsn::{Lsn, Timeline};
use super::wal::Geometry;
use super::{u32_at, u64_at};
use crate::disk::dir::Dir;
use crate::error::{Failure, Reason, Result, unreadable};

pub const PATH: &str = "global/pg_control";

/// A read can meet a write half way, so a bad CRC is believed only after this many.
const READ_ATTEMPTS: u32 = 20;
const DB_SHUTDOWNED: u32 = 1;
const DB_SHUTDOWNED_IN_RECOVERY: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Control {
    pub system_id: u64,
    pub catalog_version: u32,
    pub cleanly_shut_down: bool,
    /// A primary that has shut down cleanly: its WAL ends with this record.
    pub shutdown_checkpoint: Option<Lsn>,
    /// Of the latest checkpoint.
    pub redo: Lsn,
    pub timeline: Timeline,
    pub block_bytes: usize,
    pub blocks_per_segment: u32,
    pub wal_page_bytes: usize,
    pub wal_segment_bytes: u64,
    pub page_checksums: bool,
    /// The whole file.
    pub bytes: Vec<u8>,
}

impl Control {
    pub fn read(data_dir: &Dir) -> Result<Self> {
        let path = data_dir.path().join(PATH);
        let global = data_dir.follow("global").map_err(|error| unreadable(&path, error))?;
        for _ in 0..READ_ATTEMPTS {
            if let Some(control) = Self::parse(global.read_small("pg_control").map_err(|e| unreadable(&path, e))?) {
                return Ok(control);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Err(Failure::new(
            Reason::SourceUnreadable,
            format!("cannot use {}: its checksum or layout is wrong", path.display()),
            "run pg_controldata on the directory; tiptoe reads clusters of 64-bit machines with its own byte order",
        ))
    }

    pub fn geometry(&self) -> Geometry {
        Geometry { system_id: self.system_id, page_bytes: self.wal_page_bytes, segment_bytes: self.wal_segment_bytes }
    }

    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let head = bytes.get(..512)?;
        let crc_at = match u32_at(head, 8) {
            1300 | 1700 => 288,
            1800 => 292,
            _ => return None,
        };
        let control = Self {
            system_id: u64_at(head, 0),
            catalog_version: u32_at(head, 12),
            cleanly_shut_down: matches!(u32_at(head, 16), DB_SHUTDOWNED | DB_SHUTDOWNED_IN_RECOVERY),
            shutdown_checkpoint: (u32_at(head, 16) == DB_SHUTDOWNED).then(|| Lsn(u64_at(head, 32))),
            redo: Lsn(u64_at(head, 40)),
            timeline: Timeline(u32_at(head, 48)),
            block_bytes: u32_at(head, 216) as usize,
            blocks_per_segment: u32_at(head, 220),
            wal_page_bytes: u32_at(head, 224) as usize,
            wal_segment_bytes: u32_at(head, 228).into(),
            page_checksums: u32_at(head, 252) != 0,
            bytes: Vec::new(),
        };
        let sound = crc_fast::crc32_iscsi(&head[..crc_at]) == u32_at(head, crc_at)
            && control.block_bytes.is_power_of_two()
            && (10..=15).contains(&control.block_bytes.ilog2())
            && control.geometry().is_sound();
        sound.then_some(Self { bytes, ..control })
    }
}
