//! A stand-in for a server: it writes real WAL records, and remembers all of them as the truth to compare with.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crc_fast::crc32_iscsi;
use jiff::Timestamp;

use crate::host::io::buffer::AlignedBuf;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::wal::geometry::{MIN_SEGMENT_BYTES, WalGeometry};
use crate::postgres::on_disk::wal::history::{History, TimelineFork};
use crate::reporting::error::Result;
use crate::repository::format::names::ClusterId;
use crate::shipping::upload::wal_files::{WalFiles, wal_unavailable};

pub const SEGMENT_BYTES: u64 = MIN_SEGMENT_BYTES;
const PAGE_BYTES: u64 = 1024;
const POSTGRES_EPOCH_MICROS: i64 = 946_684_800_000_000;
// A kind of record is its header's `xl_info`, and then its resource manager.
const COMMIT: [u8; 2] = [0x00, 1];
const SWITCH: [u8; 2] = [0x40, 0];
const FILLER: [u8; 2] = [0x00, 21];

const CONTROL_VERSION_AT: usize = 8;
const CONTROL_STATE_AT: usize = 16;
const CONTROL_BLOCK_BYTES_AT: usize = 216;
const CONTROL_WAL_PAGE_BYTES_AT: usize = 224;
const CONTROL_SEGMENT_BYTES_AT: usize = 228;
const CONTROL_CRC_AT: usize = 288;
const DB_SHUTDOWNED: u32 = 1;

#[derive(Clone, Copy)]
pub struct TrueCommit {
    pub time: Timestamp,
    pub start: Lsn,
    pub end: Lsn,
}

#[derive(Clone)]
pub struct SimulatedDatabase {
    pub system_id: u64,
    pub major_version: u32,
    pub history: History,
    pub position: Lsn,
    /// These are the commits of its present history, in order.
    pub commits: Vec<TrueCommit>,
    /// `pg_wal` has the segments from here on.
    pub oldest_segment: Lsn,
    /// The segments are kept by their starts, without the zeros that follow a switch.
    segments: BTreeMap<Lsn, Vec<u8>>,
    pub(crate) last_record: Lsn,
}

impl SimulatedDatabase {
    pub fn new(system_id: u64, major_version: u32) -> Self {
        let start = Lsn(SEGMENT_BYTES);
        let history = History::without_forks(Timeline(1));
        let mut database = Self {
            system_id,
            major_version,
            history,
            position: start,
            commits: Vec::new(),
            oldest_segment: start,
            segments: BTreeMap::new(),
            last_record: Lsn(0),
        };
        database.write_filler(8);
        database
    }

    pub fn cluster(&self) -> ClusterId {
        ClusterId::from_system_id(Some(self.system_id))
    }

    fn push(&mut self, bytes: &[u8]) {
        self.segments.entry(self.position.segment_start(SEGMENT_BYTES)).or_default().extend(bytes);
        self.position = self.position.plus(bytes.len() as u64);
    }

    /// `continued_bytes` is what is left of a record that began on the page before.
    fn start_page_if_due(&mut self, continued_bytes: usize) {
        if !self.position.0.is_multiple_of(PAGE_BYTES) {
            return;
        }
        let flags = u16::from(continued_bytes > 0);
        let address = self.position.0;
        let left = continued_bytes as u64;
        let mut header =
            [&[0; 2][..], &flags.to_ne_bytes(), &[0; 4], &address.to_ne_bytes(), &left.to_ne_bytes()].concat();
        if address.is_multiple_of(SEGMENT_BYTES) {
            header.extend(self.system_id.to_ne_bytes());
            header.extend([SEGMENT_BYTES as u32, PAGE_BYTES as u32].into_iter().flat_map(u32::to_ne_bytes));
        }
        self.push(&header);
    }

    pub(crate) fn write_record(&mut self, kind: [u8; 2], body: &[u8]) {
        let len = 24 + body.len() as u32;
        let xid = self.commits.len() as u32 + 1;
        let head =
            [&len.to_ne_bytes()[..], &xid.to_ne_bytes(), &self.last_record.0.to_ne_bytes(), &kind, &[0; 2]].concat();
        let crc = crc32_iscsi(&[body, &head].concat());
        let mut record = [&head[..], &crc.to_ne_bytes(), body].concat();
        record.resize(record.len().next_multiple_of(8), 0);
        self.start_page_if_due(0);
        self.last_record = self.position;
        let mut written = 0;
        while written < record.len() {
            self.start_page_if_due(len as usize - written);
            let room = (PAGE_BYTES - self.position.0 % PAGE_BYTES) as usize;
            let part = &record[written..record.len().min(written + room)];
            self.push(part);
            written += part.len();
        }
    }

    pub fn write_filler(&mut self, bytes: usize) {
        self.write_record(FILLER, &vec![self.history.timeline.0 as u8; bytes]);
    }

    pub fn commit(&mut self, time: Timestamp) {
        let micros = time.as_microsecond() - POSTGRES_EPOCH_MICROS;
        self.write_record(COMMIT, &[&[255, 8][..], &micros.to_ne_bytes()].concat());
        self.commits.push(TrueCommit { time, start: self.last_record, end: self.position });
    }

    pub fn switch_segment(&mut self) {
        self.write_record(SWITCH, &[]);
        self.position = Lsn(self.position.0.next_multiple_of(SEGMENT_BYTES));
    }

    /// Removes old WAL, as a checkpoint does when no slot holds WAL.
    pub fn recycle(&mut self) {
        self.write_filler(8);
        self.oldest_segment = self.last_record.segment_start(SEGMENT_BYTES);
    }

    /// Call on a copy that was taken earlier: it stands for a standby that had replayed no more.
    pub fn promote(&mut self, timeline: Timeline) {
        self.history.forks.push(TimelineFork {
            timeline: self.history.timeline,
            at: self.position,
            reason: "promoted".into(),
        });
        self.history.timeline = timeline;
        self.write_filler(8);
    }

    /// The true WAL, whether or not `pg_wal` still has it. The range lies within one segment.
    pub fn wal(&self, start: Lsn, len: usize) -> Vec<u8> {
        let segment = self.segments.get(&start.segment_start(SEGMENT_BYTES)).map_or(&[][..], Vec::as_slice);
        let mut wal = segment.get((start.0 % SEGMENT_BYTES) as usize..).unwrap_or_default().to_vec();
        wal.resize(len, 0);
        wal
    }

    /// The control file is that of a cluster that was shut down, so that a backup of it needs no server.
    pub fn control_file(&self) -> Vec<u8> {
        let mut bytes = [&self.system_id.to_ne_bytes()[..], &[0; 504]].concat();
        let mut set_field = |at: usize, value: u32| bytes[at..at + 4].copy_from_slice(&value.to_ne_bytes());
        set_field(CONTROL_VERSION_AT, 1300);
        set_field(CONTROL_STATE_AT, DB_SHUTDOWNED);
        set_field(CONTROL_BLOCK_BYTES_AT, 8192);
        set_field(CONTROL_WAL_PAGE_BYTES_AT, PAGE_BYTES as u32);
        set_field(CONTROL_SEGMENT_BYTES_AT, SEGMENT_BYTES as u32);
        let crc = crc32_iscsi(&bytes[..CONTROL_CRC_AT]);
        bytes[CONTROL_CRC_AT..][..4].copy_from_slice(&crc.to_ne_bytes());
        bytes
    }
}

impl WalFiles for Mutex<SimulatedDatabase> {
    fn geometry(&self) -> WalGeometry {
        WalGeometry {
            system_id: self.lock().unwrap().system_id,
            page_bytes: PAGE_BYTES as usize,
            segment_bytes: SEGMENT_BYTES,
        }
    }

    fn read(&self, _: &History, start: Lsn, len: usize) -> Result<AlignedBuf> {
        let database = self.lock().unwrap();
        if start < database.oldest_segment {
            return Err(wal_unavailable("the server has removed it"));
        }
        let mut buffer = AlignedBuf::new(len);
        buffer[..len].copy_from_slice(&database.wal(start, len));
        // On a standby, the pages after a switch may hold anything.
        let segment = start.segment_start(SEGMENT_BYTES);
        let written_bytes = database.segments.get(&segment).map_or(0, Vec::len) as u64;
        let padding = segment.plus(written_bytes.next_multiple_of(PAGE_BYTES));
        buffer[len.min(padding.since(start) as usize)..len].fill(0xEE);
        Ok(buffer)
    }

    fn redo(&self) -> Result<Lsn> {
        Ok(self.lock().unwrap().oldest_segment)
    }

    fn history_file(&self, _: &History) -> Option<Vec<u8>> {
        None
    }
}
