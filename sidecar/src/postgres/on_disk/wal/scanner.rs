//! Checking WAL as it is read: page addresses, continuations, record CRCs and the links between records.
//!
//! A file in `pg_wal` may be recycled, stale or half written, and nothing but its content says so. A record may span
//! pages and segments, and each page that it continues on says how much of it is left. A switch record ends its segment
//! early. Layouts follow `access/xlog_internal.h` and `access/xlogrecord.h`.
//!
//! All WAL passes through here, so only the first bytes of a record are copied, unless the caller asks for more.

use crc_fast::{CrcAlgorithm, Digest};

use super::body::RecordBytes;
use super::geometry::{
    CONTINUED_BYTES_AT, LONG_PAGE_HEADER_BYTES, PAGE_ADDRESS_AT, PAGE_FLAGS_AT, PAGE_MAGIC_AT, SYSTEM_ID_AT,
    WalGeometry,
};
use super::record::{self, CRC_AT, HEADER_BYTES, LENGTH_AT, PREVIOUS_AT, RECORD_ALIGN_BYTES, WalRecord, WalRecordKind};
use super::version::WalVersion;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::fields::{u16_at, u32_at, u64_at};

/// The page starts with the rest of a record from the page before.
const XLP_FIRST_IS_CONTRECORD: u16 = 1;
/// After a crash in the middle of a record, the server abandons that record and marks the next page with this.
const XLP_FIRST_IS_OVERWRITE_CONTRECORD: u16 = 8;

/// Takes consecutive bytes of WAL, checks them, and reports the records in them. An error is a phrase that says what
/// is wrong with the WAL, and where.
#[derive(Clone)]
pub struct WalScanner {
    geometry: WalGeometry,
    /// The position of the next byte to be fed.
    position: u64,
    /// Where the last whole record ends, with its padding. Bytes before it are not looked at.
    whole_up_to: u64,
    last_record_start: Option<Lsn>,
    /// Where the last switch record ends. The rest of its segment is padding.
    padding_start: Option<Lsn>,
    /// This holds until the first page's header has shown whether the page starts inside a record.
    may_start_inside_record: bool,
    /// As much of the current page's header as has been fed, until it is whole and checked.
    page_header: Vec<u8>,
    open_record: Option<OpenRecord>,
    /// The open record's header, and the start of its body if it may be a notable record.
    record_head: Vec<u8>,
    /// The CRC of as much of the open record's body as has been fed.
    record_crc: Digest,
    /// Whether the head is to hold all of every record.
    keeps_whole_records: bool,
    /// What the last page's header said.
    version: WalVersion,
}

/// A record whose end has not been fed yet.
#[derive(Clone, Copy)]
struct OpenRecord {
    /// This is `None` if the record began before the first byte that was fed. It is then passed over unchecked.
    start: Option<Lsn>,
    left_bytes: usize,
}

impl WalScanner {
    /// Makes a scanner to be fed from `start`, where a segment starts. It passes over the rest of a record that began
    /// in the segment before.
    pub fn at_segment(geometry: WalGeometry, start: Lsn) -> Self {
        Self {
            geometry,
            position: start.0,
            whole_up_to: start.0,
            last_record_start: None,
            padding_start: None,
            may_start_inside_record: true,
            page_header: Vec::new(),
            open_record: None,
            record_head: Vec::new(),
            record_crc: Digest::new(CrcAlgorithm::Crc32Iscsi),
            keeps_whole_records: false,
            version: WalVersion::default(),
        }
    }

    /// Makes a scanner whose first record begins at `start`. It is to be fed from the start of that record's segment.
    pub fn at_record(geometry: WalGeometry, start: Lsn) -> Self {
        let segment_start = start.segment_start(geometry.segment_bytes);
        Self { whole_up_to: start.0, may_start_inside_record: false, ..Self::at_segment(geometry, segment_start) }
    }

    /// Takes the next bytes, whose length is a multiple of 8, and shows `visit` each record that ends in them.
    pub fn feed(&mut self, bytes: &[u8], mut visit: impl FnMut(WalRecord)) -> Result<(), String> {
        self.scan(bytes, |record, _head| visit(record))
    }

    /// Works as [`Self::feed`] does, and also shows each record's bytes. A scanner must be fed in only one of the two ways.
    pub fn feed_whole(&mut self, bytes: &[u8], visit: impl FnMut(WalRecord, RecordBytes)) -> Result<(), String> {
        self.keeps_whole_records = true;
        self.scan(bytes, visit)
    }

    fn scan(&mut self, mut bytes: &[u8], mut visit: impl FnMut(WalRecord, RecordBytes)) -> Result<(), String> {
        while !bytes.is_empty() {
            let page_start = self.position - self.position % self.geometry.page_bytes as u64;
            let header_end = page_start + self.geometry.page_header_bytes(page_start) as u64;
            let page_end = page_start + self.geometry.page_bytes as u64;
            let used_bytes = if self.whole_up_to >= page_end {
                // The whole page is padding or lies before the first record, so not even its header counts.
                self.part_before(self.whole_up_to, bytes).len()
            } else if self.position < header_end {
                self.take_page_header(bytes, page_start, header_end)?
            } else if self.position < self.whole_up_to {
                self.part_before(self.whole_up_to, bytes).len()
            } else {
                self.take_record_part(self.part_before(page_end, bytes), &mut visit)?
            };
            self.position += used_bytes as u64;
            bytes = &bytes[used_bytes..];
        }
        Ok(())
    }

    /// Whether what was fed ends inside a record that may be a commit or a restore point.
    pub fn ends_in_notable_record(&self) -> bool {
        let is_inside_record = self.open_record.is_some_and(|open_record| open_record.start.is_some());
        is_inside_record && record::may_be_notable(&self.record_head)
    }

    /// Zeroes the padding after a switch in `fed`, which are the last bytes that were fed.
    ///
    /// A primary writes zeros there. A standby counts the whole segment as replayed once it has the switch record, when
    /// the rest of its file may still hold the old WAL of a recycled segment.
    pub fn clear_padding(&self, fed: &mut [u8]) {
        let Some(padding_start) = self.padding_start else {
            return;
        };
        let padding_end = Lsn(padding_start.0.next_multiple_of(self.geometry.segment_bytes));
        let fed_start = Lsn(self.position - fed.len() as u64);
        let start_offset = (padding_start.since(fed_start) as usize).min(fed.len());
        let end_offset = (padding_end.since(fed_start) as usize).min(fed.len());
        fed[start_offset..end_offset].fill(0);
    }

    /// Returns the position up to which all that was fed is whole records and their padding.
    pub fn whole_up_to(&self) -> Lsn {
        Lsn(self.whole_up_to.min(self.position))
    }

    /// Returns where the last record starts. Fails unless what was fed ends with a whole record.
    pub fn finish(self) -> Result<Lsn, String> {
        let ends_between_records = self.open_record.is_none() && self.whole_up_to >= self.position;
        match self.last_record_start {
            Some(start) if ends_between_records => Ok(start),
            _ => Err(format!("no record ends at {}", Lsn(self.position))),
        }
    }

    /// Returns as much of `bytes`, which begin at the current position, as lies before the position `end`.
    fn part_before<'b>(&self, end: u64, bytes: &'b [u8]) -> &'b [u8] {
        let bytes_until_end = (end - self.position) as usize;
        &bytes[..bytes.len().min(bytes_until_end)]
    }

    /// Takes what `bytes` hold of a page's header, and returns how much that is. The header is checked once whole.
    fn take_page_header(&mut self, bytes: &[u8], page_start: u64, header_end: u64) -> Result<usize, String> {
        let part = self.part_before(header_end, bytes);
        self.page_header.extend_from_slice(part);
        if self.position + part.len() as u64 == header_end {
            self.check_page_header(Lsn(page_start))?;
        }
        Ok(part.len())
    }

    /// Checks that the page is of this position and this cluster, and that it continues the open record.
    fn check_page_header(&mut self, page_start: Lsn) -> Result<(), String> {
        let header = &self.page_header;
        if u64_at(header, PAGE_ADDRESS_AT) != page_start.0 {
            return Err(format!("the page at {page_start} holds other WAL"));
        }
        if header.len() == LONG_PAGE_HEADER_BYTES && u64_at(header, SYSTEM_ID_AT) != self.geometry.system_id {
            return Err(format!("the page at {page_start} belongs to another cluster"));
        }
        self.version = WalVersion(u16_at(header, PAGE_MAGIC_AT));
        let flags = u16_at(header, PAGE_FLAGS_AT);
        let continues_record = flags & XLP_FIRST_IS_CONTRECORD != 0;
        let continued_bytes = continues_record.then_some(u32_at(header, CONTINUED_BYTES_AT) as usize);
        self.page_header.clear();

        if flags & XLP_FIRST_IS_OVERWRITE_CONTRECORD != 0 {
            self.open_record = None;
        }
        if self.may_start_inside_record {
            self.may_start_inside_record = false;
            self.open_record = match continued_bytes {
                None | Some(0) => None,
                Some(left_bytes) => Some(OpenRecord { start: None, left_bytes }),
            };
        }
        if self.open_record.is_some_and(|open_record| continued_bytes != Some(open_record.left_bytes)) {
            return Err(format!("the page at {page_start} does not continue the record before it"));
        }
        Ok(())
    }

    /// Takes what `bytes`, which lie within one page, hold of one record and its padding. Returns how much that is.
    fn take_record_part(
        &mut self,
        bytes: &[u8],
        visit: &mut impl FnMut(WalRecord, RecordBytes),
    ) -> Result<usize, String> {
        let here = Lsn(self.position);
        let mut open_record = match self.open_record {
            Some(open_record) => open_record,
            None if self.is_padding_after_unseen_switch(bytes) => {
                self.skip_rest_of_segment(here);
                return Ok(0);
            }
            None => self.begin_record(bytes)?,
        };
        let part = &bytes[..open_record.left_bytes.min(bytes.len())];
        self.add_to_head_and_crc(part);
        open_record.left_bytes -= part.len();

        let padded_bytes = part.len().next_multiple_of(RECORD_ALIGN_BYTES);
        if open_record.left_bytes > 0 {
            self.open_record = Some(open_record);
        } else {
            let end = here.plus(padded_bytes as u64);
            self.open_record = None;
            self.whole_up_to = end.0;
            if let Some(start) = open_record.start {
                let record = self.end_record(start, end)?;
                visit(record, RecordBytes { bytes: &self.record_head, version: self.version });
            }
        }
        Ok(padded_bytes.min(bytes.len()))
    }

    /// Whether all that this segment holds is the end of a switch record, which was passed over.
    ///
    /// A switch record is only a header, so its end is shorter than one, and zeros follow it.
    fn is_padding_after_unseen_switch(&self, bytes: &[u8]) -> bool {
        if self.last_record_start.is_some() {
            return false;
        }
        let offset_in_segment = self.position % self.geometry.segment_bytes;
        let passed_over_bytes = offset_in_segment.saturating_sub(LONG_PAGE_HEADER_BYTES as u64);
        (1..HEADER_BYTES as u64).contains(&passed_over_bytes) && bytes.iter().all(|byte| *byte == 0)
    }

    /// Notes that the segment is only padding from `padding_start` on.
    fn skip_rest_of_segment(&mut self, padding_start: Lsn) {
        self.whole_up_to = padding_start.0.next_multiple_of(self.geometry.segment_bytes);
        self.padding_start = Some(padding_start);
    }

    /// Reads the length of the record that `bytes` start with, and forgets the head and the CRC of the one before.
    #[inline]
    fn begin_record(&mut self, bytes: &[u8]) -> Result<OpenRecord, String> {
        let start = Lsn(self.position);
        // Records start on multiples of 8, so a record's length is never split between two pages or two feeds.
        if bytes.len() < RECORD_ALIGN_BYTES || (u32_at(bytes, LENGTH_AT) as usize) < HEADER_BYTES {
            return Err(format!("there is no record at {start}"));
        }
        self.record_crc.reset();
        self.record_head.clear();
        Ok(OpenRecord { start: Some(start), left_bytes: u32_at(bytes, LENGTH_AT) as usize })
    }

    /// Takes the next part of the open record. Only the body goes into the CRC here, since the header counts last.
    #[inline]
    fn add_to_head_and_crc(&mut self, part: &[u8]) {
        let missing_header_bytes = HEADER_BYTES.saturating_sub(self.record_head.len());
        let (header, body) = part.split_at(missing_header_bytes.min(part.len()));
        self.record_head.extend_from_slice(header);
        if self.keeps_whole_records {
            self.record_head.extend_from_slice(body);
        } else if record::may_be_notable(&self.record_head) {
            let room_bytes = record::max_head_bytes(&self.record_head) - self.record_head.len();
            self.record_head.extend_from_slice(&body[..body.len().min(room_bytes)]);
        }
        self.record_crc.update(body);
    }

    /// Checks the CRC of a record that has been fed whole, and its link to the record before it.
    #[inline]
    fn end_record(&mut self, start: Lsn, end: Lsn) -> Result<WalRecord, String> {
        self.record_crc.update(&self.record_head[..CRC_AT]);
        if self.record_crc.finalize() as u32 != u32_at(&self.record_head, CRC_AT) {
            return Err(format!("the record at {start} fails its CRC"));
        }
        let stated_previous = Lsn(u64_at(&self.record_head, PREVIOUS_AT));
        let seen_previous = self.last_record_start.replace(start);
        if seen_previous.is_some_and(|seen_previous| seen_previous != stated_previous) {
            return Err(format!("the record at {start} does not follow the one before it"));
        }
        let kind = record::classify(&self.record_head, self.version);
        if kind == WalRecordKind::Switch {
            self.skip_rest_of_segment(end);
        }
        Ok(WalRecord { start, end, previous: stated_previous, kind })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Scans a segment that starts with the last `continued_bytes` of a record, and is otherwise zeros.
    fn scan_continued_segment(continued_bytes: u32) -> Result<(), String> {
        let geometry = WalGeometry { system_id: 0, page_bytes: 8192, segment_bytes: 1 << 20 };
        let mut segment = vec![0; 1 << 20];
        segment[PAGE_FLAGS_AT..][..2].copy_from_slice(&XLP_FIRST_IS_CONTRECORD.to_ne_bytes());
        segment[CONTINUED_BYTES_AT..][..4].copy_from_slice(&continued_bytes.to_ne_bytes());
        WalScanner::at_segment(geometry, Lsn(0)).feed(&segment, |_| panic!("there is no whole record"))
    }

    #[test]
    fn a_segment_may_hold_only_the_end_of_a_switch_record() {
        assert_eq!(scan_continued_segment(8), Ok(()));
        assert_eq!(scan_continued_segment(16), Ok(()));
        assert_eq!(scan_continued_segment(0), Err("there is no record at 0/28".to_owned()));
        assert_eq!(scan_continued_segment(24), Err("there is no record at 0/40".to_owned()));
    }
}
