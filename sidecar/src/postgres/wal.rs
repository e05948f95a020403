//! Checking WAL as it is read: page addresses, continuations and record CRCs.
//!
//! A file in `pg_wal` may be recycled, stale or half written, and nothing but its content says so.
//! Layouts follow `access/xlog_internal.h` and `access/xlogrecord.h`.

use crc_fast::{CrcAlgorithm, Digest};

use super::control::Control;
use super::lsn::Lsn;
use super::{u16_at, u32_at, u64_at};

const SHORT_PAGE_HEADER_BYTES: usize = 24;
const LONG_PAGE_HEADER_BYTES: usize = 40;
const XLP_FIRST_IS_CONTRECORD: u16 = 1;
const XLP_LONG_HEADER: u16 = 2;
const XLP_FIRST_IS_OVERWRITE_CONTRECORD: u16 = 8;
const RECORD_HEADER_BYTES: usize = 24;
const RECORD_CRC_AT: usize = 20;
const RM_XLOG_ID: u8 = 0;
const XLOG_SWITCH: u8 = 0x40;
const RM_TBLSPC_ID: u8 = 5;
const XLOG_TBLSPC_CREATE: u8 = 0x00;

pub struct Scanner {
    system_id: u64,
    page_bytes: usize,
    segment_bytes: u64,
    /// Of the next byte to be fed.
    position: u64,
    /// Where the last whole record ends, with its padding. Bytes before it are not looked at.
    whole_up_to: u64,
    last_record: Option<Lsn>,
    open: Option<OpenRecord>,
    crc: Digest,
    creates_tablespace: bool,
}

struct OpenRecord {
    start: Lsn,
    header: [u8; RECORD_HEADER_BYTES],
    total_bytes: usize,
    seen_bytes: usize,
}

impl Scanner {
    /// A record begins at `start`; feeding begins at the start of its segment.
    pub fn new(control: &Control, start: Lsn) -> Self {
        Self {
            system_id: control.system_id,
            page_bytes: control.wal_page_bytes,
            segment_bytes: control.wal_segment_bytes,
            position: start.segment_start(control.wal_segment_bytes).0,
            whole_up_to: start.0,
            last_record: None,
            open: None,
            creates_tablespace: false,
            crc: Digest::new(CrcAlgorithm::Crc32Iscsi),
        }
    }

    /// Takes the next bytes. Only the last call may end inside a page.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), String> {
        for page in bytes.chunks(self.page_bytes) {
            let address = self.position;
            self.position += page.len() as u64;
            if self.position > self.whole_up_to {
                let header_bytes = self.check_header(page, address)?;
                self.scan(page, address, header_bytes.max(self.whole_up_to.saturating_sub(address) as usize))?;
            }
        }
        Ok(())
    }

    pub fn creates_tablespace(&self) -> bool {
        self.creates_tablespace
    }

    /// Where the last record starts, provided that all that was fed is whole records.
    pub fn finish(self) -> Result<Lsn, String> {
        let whole = self.open.is_none() && self.whole_up_to >= self.position;
        self.last_record.filter(|_| whole).ok_or_else(|| format!("no record ends at {}", Lsn(self.position)))
    }

    fn check_header(&mut self, page: &[u8], address: u64) -> Result<usize, String> {
        let refuse = |what: &str| Err(format!("the page at {} {what}", Lsn(address)));
        if page.len() < SHORT_PAGE_HEADER_BYTES + 8 || u64_at(page, 8) != address {
            return refuse("holds other WAL");
        }
        let info = u16_at(page, 2);
        let long = info & XLP_LONG_HEADER != 0;
        if long && u64_at(page, 24) != self.system_id {
            return refuse("belongs to another cluster");
        }
        // After a crash in the middle of a record, the server abandons it and marks the next page so.
        if info & XLP_FIRST_IS_OVERWRITE_CONTRECORD != 0 {
            self.open = None;
        }
        if let Some(open) = &self.open
            && (info & XLP_FIRST_IS_CONTRECORD == 0 || u32_at(page, 16) as usize != open.total_bytes - open.seen_bytes)
        {
            return refuse("does not continue the record before it");
        }
        Ok(if long { LONG_PAGE_HEADER_BYTES } else { SHORT_PAGE_HEADER_BYTES })
    }

    fn scan(&mut self, page: &[u8], address: u64, mut at: usize) -> Result<(), String> {
        // Records start on multiples of 8, so a record's length is never split across pages.
        while at + 4 <= page.len() {
            let start = Lsn(address + at as u64);
            let record = self.open.get_or_insert_with(|| {
                self.crc.reset();
                let total_bytes = u32_at(page, at) as usize;
                OpenRecord { start, header: [0; RECORD_HEADER_BYTES], total_bytes, seen_bytes: 0 }
            });
            if record.total_bytes < RECORD_HEADER_BYTES {
                return Err(format!("there is no record at {start}"));
            }
            let piece = &page[at..][..(record.total_bytes - record.seen_bytes).min(page.len() - at)];
            let header_left = &mut record.header[record.seen_bytes.min(RECORD_HEADER_BYTES)..];
            let (header, body) = piece.split_at(header_left.len().min(piece.len()));
            header_left[..header.len()].copy_from_slice(header);
            self.crc.update(body);
            record.seen_bytes += piece.len();
            at = (at + piece.len()).next_multiple_of(8);
            if record.seen_bytes < record.total_bytes {
                break;
            }

            self.crc.update(&record.header[..RECORD_CRC_AT]);
            if self.crc.finalize() as u32 != u32_at(&record.header, RECORD_CRC_AT) {
                return Err(format!("the record at {} fails its CRC", record.start));
            }
            let kind = (record.header[17], record.header[16] & 0xF0);
            self.creates_tablespace |= kind == (RM_TBLSPC_ID, XLOG_TBLSPC_CREATE);
            self.last_record = Some(record.start);
            self.whole_up_to = address + at as u64;
            self.open = None;
            if kind == (RM_XLOG_ID, XLOG_SWITCH) {
                self.whole_up_to = self.whole_up_to.next_multiple_of(self.segment_bytes);
                break;
            }
        }
        Ok(())
    }
}
