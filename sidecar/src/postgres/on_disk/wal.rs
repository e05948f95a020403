//! Checking WAL as it is read: page addresses, continuations, record CRCs and the links between records.
//!
//! A file in `pg_wal` may be recycled, stale or half written, and nothing but its content says so.
//! Layouts follow `access/xlog_internal.h` and `access/xlogrecord.h`.

use crc_fast::{CrcAlgorithm, Digest};

use super::wal_record::{self, HEAD_BYTES, HEADER_BYTES, Meaning, WalRecord};
use crate::postgres::lsn::Lsn;
use crate::postgres::{u16_at, u32_at, u64_at};

const SHORT_PAGE_HEADER_BYTES: usize = 24;
const LONG_PAGE_HEADER_BYTES: usize = 40;
const XLP_FIRST_IS_CONTRECORD: u16 = 1;
const XLP_FIRST_IS_OVERWRITE_CONTRECORD: u16 = 8;
pub(crate) const RECORD_CRC_AT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub system_id: u64,
    pub page_bytes: usize,
    pub segment_bytes: u64,
}

/// Small segments keep a simulated year quick.
pub const MIN_SEGMENT_BYTES: u64 = if cfg!(test) { 1 << 16 } else { 1 << 20 };

pub fn is_segment_size(bytes: u64) -> bool {
    bytes.is_power_of_two() && (MIN_SEGMENT_BYTES..=1 << 30).contains(&bytes)
}

impl Geometry {
    /// From the first bytes of a segment, with the position that they claim.
    pub fn of_segment(head: &[u8]) -> Option<(Self, Lsn)> {
        let head = head.get(..LONG_PAGE_HEADER_BYTES)?;
        let (segment_bytes, page_bytes) = (u64::from(u32_at(head, 32)), u32_at(head, 36) as usize);
        let (geometry, start) = (Self { system_id: u64_at(head, 24), page_bytes, segment_bytes }, Lsn(u64_at(head, 8)));
        let is_sound = geometry.is_sound() && start.0.is_multiple_of(segment_bytes) && start < Lsn::BEYOND_REACH;
        is_sound.then_some((geometry, start))
    }

    pub fn is_sound(self) -> bool {
        is_segment_size(self.segment_bytes)
            && self.page_bytes.is_power_of_two()
            && (10..=16).contains(&self.page_bytes.ilog2())
    }

    fn header_bytes(self, page: u64) -> usize {
        if page.is_multiple_of(self.segment_bytes) { LONG_PAGE_HEADER_BYTES } else { SHORT_PAGE_HEADER_BYTES }
    }

    /// The positions from `start` on that hold records, and not the headers of pages.
    pub(crate) fn record_positions(self, start: Lsn) -> impl Iterator<Item = Lsn> {
        let is_in_header = move |position: &u64| {
            let offset = position % self.page_bytes as u64;
            offset < self.header_bytes(position - offset) as u64
        };
        (start.0..).filter(move |position| !is_in_header(position)).map(Lsn)
    }

    /// Where a record of that length ends, provided that it is shorter than a page.
    pub fn short_record_end(self, start: Lsn, record_bytes: u32) -> Lsn {
        let (end, next_page) = (
            start.plus(u64::from(record_bytes).next_multiple_of(8)),
            (start.0 + 1).next_multiple_of(self.page_bytes as u64),
        );
        if end.0 > next_page { end.plus(self.header_bytes(next_page) as u64) } else { end }
    }
}

#[derive(Clone)]
pub struct Scanner {
    geometry: Geometry,
    /// Of the next byte to be fed.
    position: u64,
    /// Where the last whole record ends, with its padding. Bytes before it are not looked at.
    whole_up_to: u64,
    last_record: Option<Lsn>,
    /// Where the last switch record ends. The rest of its segment is padding.
    padding_start: Option<Lsn>,
    /// Until the first page has shown whether it starts inside a record.
    is_adrift: bool,
    page_header: Vec<u8>,
    open: Option<OpenRecord>,
    head: Vec<u8>,
    crc: Digest,
}

#[derive(Clone)]
struct OpenRecord {
    /// `None` if it began before the first byte.
    start: Option<Lsn>,
    left_bytes: usize,
}

impl Scanner {
    /// A record begins at `start`; feeding begins at the start of its segment.
    pub fn at_record(geometry: Geometry, start: Lsn) -> Self {
        Self {
            whole_up_to: start.0,
            is_adrift: false,
            ..Self::at_segment(geometry, start.segment_start(geometry.segment_bytes))
        }
    }

    /// Passes over the rest of a record that began in the segment before.
    pub fn at_segment(geometry: Geometry, start: Lsn) -> Self {
        let (page_header, head, crc) = (Vec::new(), Vec::new(), Digest::new(CrcAlgorithm::Crc32Iscsi));
        Self {
            geometry,
            position: start.0,
            whole_up_to: start.0,
            last_record: None,
            padding_start: None,
            is_adrift: true,
            page_header,
            open: None,
            head,
            crc,
        }
    }

    /// Takes the next bytes, a multiple of 8, and shows `visit` each record that ends in them.
    pub fn feed(&mut self, mut bytes: &[u8], mut visit: impl FnMut(WalRecord)) -> Result<(), String> {
        while !bytes.is_empty() {
            let page = self.position - self.position % self.geometry.page_bytes as u64;
            let (header_end, page_end) =
                (page + self.geometry.header_bytes(page) as u64, page + self.geometry.page_bytes as u64);
            let up_to = |end: u64| &bytes[..bytes.len().min((end - self.position) as usize)];
            let used = if self.whole_up_to >= page_end {
                up_to(self.whole_up_to).len()
            } else if self.position < header_end {
                self.page_header.extend_from_slice(up_to(header_end));
                let used = up_to(header_end).len();
                if self.position + used as u64 == header_end {
                    self.check_header(page)?;
                }
                used
            } else if self.position < self.whole_up_to {
                up_to(self.whole_up_to).len()
            } else {
                self.scan(up_to(page_end), &mut visit)?
            };
            self.position += used as u64;
            bytes = &bytes[used..];
        }
        Ok(())
    }

    /// Whether what was fed ends inside a record that may be a commit or a restore point.
    pub fn ends_in_notable_record(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.start.is_some()) && wal_record::may_matter(&self.head)
    }

    /// Zeroes the padding after a switch in `fed`, which are the last bytes that were fed.
    ///
    /// A primary writes zeros there. A standby counts the whole segment as replayed once it has the switch record, when
    /// the rest of its file may still hold the old WAL of a recycled segment.
    pub fn clear_padding(&self, fed: &mut [u8]) {
        let Some(padding_start) = self.padding_start else { return };
        let (fed_start, fed_bytes) = (Lsn(self.position - fed.len() as u64), fed.len());
        let offset = |position: Lsn| (position.since(fed_start) as usize).min(fed_bytes);
        let padding_end = Lsn(padding_start.0.next_multiple_of(self.geometry.segment_bytes));
        fed[offset(padding_start)..offset(padding_end)].fill(0);
    }

    pub fn whole_up_to(&self) -> Lsn {
        Lsn(self.whole_up_to.min(self.position))
    }

    /// Where the last record starts, provided that all that was fed is whole records.
    pub fn finish(self) -> Result<Lsn, String> {
        let whole = self.open.is_none() && self.whole_up_to >= self.position;
        self.last_record.filter(|_| whole).ok_or_else(|| format!("no record ends at {}", Lsn(self.position)))
    }

    fn check_header(&mut self, address: u64) -> Result<(), String> {
        let refuse = |what: &str| Err(format!("the page at {} {what}", Lsn(address)));
        let header = &self.page_header;
        if u64_at(header, 8) != address {
            return refuse("holds other WAL");
        }
        if header.len() == LONG_PAGE_HEADER_BYTES && u64_at(header, 24) != self.geometry.system_id {
            return refuse("belongs to another cluster");
        }
        let info = u16_at(header, 2);
        let continued_bytes = (info & XLP_FIRST_IS_CONTRECORD != 0).then(|| u32_at(header, 16) as usize);
        self.page_header.clear();
        // After a crash in the middle of a record, the server abandons it and marks the next page so.
        if info & XLP_FIRST_IS_OVERWRITE_CONTRECORD != 0 {
            self.open = None;
        }
        if std::mem::take(&mut self.is_adrift) {
            self.open =
                continued_bytes.filter(|left| *left > 0).map(|left_bytes| OpenRecord { start: None, left_bytes });
        }
        if self.open.as_ref().is_some_and(|open| continued_bytes != Some(open.left_bytes)) {
            return refuse("does not continue the record before it");
        }
        Ok(())
    }

    /// Takes what `bytes` hold of one record, and returns how much that is.
    fn scan(&mut self, bytes: &[u8], visit: &mut impl FnMut(WalRecord)) -> Result<usize, String> {
        let here = Lsn(self.position);
        let passed_over = (here.0 % self.geometry.segment_bytes).saturating_sub(LONG_PAGE_HEADER_BYTES as u64);
        let may_follow_switch = self.last_record.is_none() && (1..HEADER_BYTES as u64).contains(&passed_over);
        let record = match &mut self.open {
            Some(record) => record,
            // All that this segment holds is the end of a switch record, which was passed over.
            None if may_follow_switch && bytes.iter().all(|byte| *byte == 0) => {
                self.whole_up_to = here.0.next_multiple_of(self.geometry.segment_bytes);
                self.padding_start = Some(here);
                return Ok(0);
            }
            // Records start on multiples of 8, so a record's length is never split.
            None if bytes.len() < 8 || (u32_at(bytes, 0) as usize) < HEADER_BYTES => {
                return Err(format!("there is no record at {here}"));
            }
            None => {
                self.crc.reset();
                self.head.clear();
                self.open.insert(OpenRecord { start: Some(here), left_bytes: u32_at(bytes, 0) as usize })
            }
        };
        let piece = &bytes[..record.left_bytes.min(bytes.len())];
        let (header, body) = piece.split_at(HEADER_BYTES.saturating_sub(self.head.len()).min(piece.len()));
        self.head.extend_from_slice(header);
        if wal_record::may_matter(&self.head) {
            self.head.extend_from_slice(&body[..body.len().min(HEAD_BYTES - self.head.len())]);
        }
        self.crc.update(body);
        record.left_bytes -= piece.len();
        let used = piece.len().next_multiple_of(8).min(bytes.len());
        if record.left_bytes > 0 {
            return Ok(used);
        }

        let (start, end) = (record.start, here.plus(piece.len().next_multiple_of(8) as u64));
        (self.open, self.whole_up_to) = (None, end.0);
        let Some(start) = start else { return Ok(used) };
        self.crc.update(&self.head[..RECORD_CRC_AT]);
        if self.crc.finalize() as u32 != u32_at(&self.head, RECORD_CRC_AT) {
            return Err(format!("the record at {start} fails its CRC"));
        }
        let (previous, meaning) = (Lsn(u64_at(&self.head, 8)), wal_record::meaning(&self.head));
        if self.last_record.replace(start).is_some_and(|last| last != previous) {
            return Err(format!("the record at {start} does not follow the one before it"));
        }
        if meaning == Meaning::Switch {
            self.whole_up_to = end.0.next_multiple_of(self.geometry.segment_bytes);
            self.padding_start = Some(end);
        }
        visit(WalRecord { start, end, previous, meaning });
        Ok(used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_may_hold_only_the_end_of_a_switch_record() {
        let geometry = Geometry { system_id: 0, page_bytes: 8192, segment_bytes: 1 << 20 };
        let scan = |continued_bytes: u32| {
            let mut segment = vec![0; 1 << 20];
            segment[2..4].copy_from_slice(&XLP_FIRST_IS_CONTRECORD.to_ne_bytes());
            segment[16..20].copy_from_slice(&continued_bytes.to_ne_bytes());
            Scanner::at_segment(geometry, Lsn(0)).feed(&segment, |_| panic!("there is no whole record"))
        };
        assert_eq!([scan(8), scan(16)], [Ok(()), Ok(())]);
        assert!(scan(0).is_err() && scan(24).is_err());
    }
}
