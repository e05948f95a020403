//! How WAL is cut into segments and pages. The layout follows `access/xlog_internal.h`.
//!
//! Every page starts with a header, and records flow around those headers. The first page of a segment has a long
//! header, which also names the cluster and states the sizes.

use std::ops::RangeInclusive;

use super::record::RECORD_ALIGN_BYTES;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::fields::{u32_at, u64_at};

const SHORT_PAGE_HEADER_BYTES: usize = 24;
pub(super) const LONG_PAGE_HEADER_BYTES: usize = 40;

// These are offsets in `XLogPageHeaderData`.
pub(super) const PAGE_MAGIC_AT: usize = 0;
pub(super) const PAGE_FLAGS_AT: usize = 2;
pub(super) const PAGE_ADDRESS_AT: usize = 8;
pub(super) const CONTINUED_BYTES_AT: usize = 16;
// These are offsets in `XLogLongPageHeaderData`.
pub(super) const SYSTEM_ID_AT: usize = 24;
const SEGMENT_BYTES_AT: usize = 32;
const PAGE_BYTES_AT: usize = 36;

/// PostgreSQL's smallest segment is 1 MiB. Unit tests may use smaller ones, which keep a simulated year quick.
pub const MIN_SEGMENT_BYTES: u64 = if cfg!(test) { 1 << 16 } else { 1 << 20 };
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
const PAGE_BYTES_RANGE: RangeInclusive<usize> = 1024..=64 * 1024;

/// Whether a cluster can have segments of this size.
pub fn is_segment_size(bytes: u64) -> bool {
    bytes.is_power_of_two() && (MIN_SEGMENT_BYTES..=MAX_SEGMENT_BYTES).contains(&bytes)
}

/// The sizes of one cluster's WAL, and the cluster's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WalGeometry {
    pub system_id: u64,
    pub page_bytes: usize,
    pub segment_bytes: u64,
}

impl WalGeometry {
    /// Whether PostgreSQL can have these sizes. The other methods rely on that.
    pub fn is_sound(self) -> bool {
        let is_page_size = self.page_bytes.is_power_of_two() && PAGE_BYTES_RANGE.contains(&self.page_bytes);
        is_segment_size(self.segment_bytes) && is_page_size
    }

    /// Returns the length of the header of the page that starts at `page_start`.
    pub(super) fn page_header_bytes(self, page_start: u64) -> usize {
        if page_start.is_multiple_of(self.segment_bytes) { LONG_PAGE_HEADER_BYTES } else { SHORT_PAGE_HEADER_BYTES }
    }

    /// Returns the position of each byte from `start` on that belongs to a record, and not to a page's header.
    pub(super) fn record_positions(self, start: Lsn) -> impl Iterator<Item = Lsn> {
        (start.0..).map(Lsn).filter(move |position| !self.is_in_page_header(*position))
    }

    fn is_in_page_header(self, position: Lsn) -> bool {
        let offset_in_page = position.0 % self.page_bytes as u64;
        let page_start = position.0 - offset_in_page;
        offset_in_page < self.page_header_bytes(page_start) as u64
    }

    /// Returns where a record ends, with its padding. It must be shorter than a page, and so cross one header at most.
    pub fn short_record_end(self, start: Lsn, record_bytes: u32) -> Lsn {
        let padded_bytes = u64::from(record_bytes).next_multiple_of(RECORD_ALIGN_BYTES as u64);
        let end = start.plus(padded_bytes);
        let next_page_start = (start.0 + 1).next_multiple_of(self.page_bytes as u64);
        if end.0 > next_page_start { end.plus(self.page_header_bytes(next_page_start) as u64) } else { end }
    }
}

/// What the first bytes of a segment say of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentHeader {
    pub geometry: WalGeometry,
    /// The position that the segment claims to start at. In a recycled file it is not the one in the file's name.
    pub start: Lsn,
}

impl SegmentHeader {
    /// Returns `None` if `segment` is too short for a header, or states sizes or a position that cannot be.
    pub fn parse(segment: &[u8]) -> Option<Self> {
        let header = segment.get(..LONG_PAGE_HEADER_BYTES)?;
        let geometry = WalGeometry {
            system_id: u64_at(header, SYSTEM_ID_AT),
            page_bytes: u32_at(header, PAGE_BYTES_AT) as usize,
            segment_bytes: u32_at(header, SEGMENT_BYTES_AT).into(),
        };
        if !geometry.is_sound() {
            return None;
        }
        let start = Lsn(u64_at(header, PAGE_ADDRESS_AT));
        let can_start_there = start.0.is_multiple_of(geometry.segment_bytes) && start < Lsn::BEYOND_REACH;
        can_start_there.then_some(Self { geometry, start })
    }
}
