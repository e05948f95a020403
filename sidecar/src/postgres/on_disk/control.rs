//! `global/pg_control`. Offsets follow `ControlFileData` in `catalog/pg_control.h`, on 64-bit machines.

use std::time::Duration;

use super::history::History;
use super::wal::Geometry;
use crate::host::io::dir::Dir;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::{u32_at, u64_at};
use crate::reporting::error::{Failure, Reason, Result, unreadable};

pub const PATH: &str = "global/pg_control";

/// A read can meet a write half way, so a bad CRC is believed only after this many.
const READ_ATTEMPTS: u32 = 20;
const DB_SHUTDOWNED: u32 = 1;
const DB_SHUTDOWNED_IN_RECOVERY: u32 = 2;

const MIN_RECOVERY_POINT_AT: usize = 136;
const MIN_RECOVERY_TIMELINE_AT: usize = 144;

/// The settings that must be at least as high during recovery as they were when the WAL was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity([u32; 5]);

impl Capacity {
    pub const PREPARED_TRANSACTIONS: &str = "max_prepared_transactions";
    /// In the order that both `pg_control` and WAL have them.
    const NAMES: [&str; 5] = [
        "max_connections",
        "max_worker_processes",
        "max_wal_senders",
        Self::PREPARED_TRANSACTIONS,
        "max_locks_per_transaction",
    ];

    pub(crate) fn read(bytes: &[u8]) -> Self {
        Self(std::array::from_fn(|position| u32_at(bytes, 4 * position)))
    }

    pub fn at_least(self, other: Self) -> Self {
        Self(std::array::from_fn(|position| self.0[position].max(other.0[position])))
    }

    /// The names and values of those that are higher than in `other`.
    pub fn above(self, other: Self) -> impl Iterator<Item = (&'static str, u32)> {
        let higher = (0..Self::NAMES.len()).filter(move |position| self.0[*position] > other.0[*position]);
        higher.map(move |position| (Self::NAMES[position], self.0[position]))
    }

    pub fn allows_prepared_transactions(self) -> bool {
        self.above(Self::default()).any(|(name, _)| name == Self::PREPARED_TRANSACTIONS)
    }
}

fn crc_offset(head: &[u8]) -> Option<usize> {
    match u32_at(head, 8) {
        1300 | 1700 => Some(288),
        1800 => Some(292),
        _ => None,
    }
}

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
    pub capacity: Capacity,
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

    /// The file with its minimum recovery point moved just onto the last timeline of `history`; `None` if it is there.
    ///
    /// Without `recovery.signal`, PostgreSQL ignores every setting and follows the timeline that this file names. It
    /// would otherwise stop at the first fork, and open without the later commits.
    pub fn leading_to(&self, history: &History) -> Option<Vec<u8>> {
        let fork = history.forks.last()?;
        if self.timeline.max(Timeline(u32_at(&self.bytes, MIN_RECOVERY_TIMELINE_AT))) >= history.timeline {
            return None;
        }
        let mut bytes = self.bytes.clone();
        let point = u64_at(&bytes, MIN_RECOVERY_POINT_AT).max(fork.at.0 + 8);
        bytes[MIN_RECOVERY_POINT_AT..][..8].copy_from_slice(&point.to_ne_bytes());
        bytes[MIN_RECOVERY_TIMELINE_AT..][..4].copy_from_slice(&history.timeline.0.to_ne_bytes());
        let (head, rest) = bytes.split_at_mut(crc_offset(&self.bytes)?);
        rest[..4].copy_from_slice(&crc_fast::crc32_iscsi(head).to_ne_bytes());
        Some(bytes)
    }

    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let head = bytes.get(..512)?;
        let crc_at = crc_offset(head)?;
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
            capacity: Capacity::read(&head[180..]),
            bytes: Vec::new(),
        };
        let sound = crc_fast::crc32_iscsi(&head[..crc_at]) == u32_at(head, crc_at)
            && control.block_bytes.is_power_of_two()
            && (10..=15).contains(&control.block_bytes.ilog2())
            && control.geometry().is_sound();
        sound.then_some(Self { bytes, ..control })
    }
}
