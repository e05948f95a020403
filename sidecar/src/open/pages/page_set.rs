//! A set of the 8 KiB pages of one file, which only grows.

use std::ops::Range;

use crate::repository::format::encoding::fingerprint::PAGE_BYTES;

pub const PAGE: u64 = PAGE_BYTES as u64;

/// The numbers of the pages that `bytes` touch.
pub fn pages_touched_by(bytes: &Range<u64>) -> Range<u64> {
    if bytes.is_empty() { 0..0 } else { bytes.start / PAGE..bytes.end.div_ceil(PAGE) }
}

/// Pages beyond the file's last one count as members.
#[derive(Clone)]
pub struct PageSet {
    /// One bit for each page, the first in the lowest bit of the first byte.
    bits: Vec<u8>,
    page_count: u64,
    absent_count: u64,
}

impl PageSet {
    /// How many bytes the bits of a file of that length take.
    pub fn stored_bytes(file_bytes: u64) -> usize {
        file_bytes.div_ceil(PAGE).div_ceil(8) as usize
    }

    pub fn empty(file_bytes: u64) -> Self {
        let page_count = file_bytes.div_ceil(PAGE);
        Self { bits: vec![0; Self::stored_bytes(file_bytes)], page_count, absent_count: page_count }
    }

    /// `bits` are what [`Self::as_bits`] gave for a file of the same length.
    pub fn from_bits(file_bytes: u64, bits: Vec<u8>) -> Self {
        let mut set = Self { bits, ..Self::empty(file_bytes) };
        set.absent_count = (0..set.page_count).filter(|page| !set.contains(*page)).count() as u64;
        set
    }

    pub fn as_bits(&self) -> &[u8] {
        &self.bits
    }

    pub fn contains(&self, page: u64) -> bool {
        page >= self.page_count || self.bits[(page / 8) as usize] & (1 << (page % 8)) != 0
    }

    pub fn absent_count(&self) -> u64 {
        self.absent_count
    }

    /// Goes through those of `pages` that are not members.
    pub fn absent_among(&self, pages: Range<u64>) -> impl Iterator<Item = u64> {
        (pages.start..pages.end.min(self.page_count)).filter(|page| !self.contains(*page))
    }

    /// Returns whether the set has grown.
    pub fn insert(&mut self, pages: Range<u64>) -> bool {
        let absent_before = self.absent_count;
        for page in pages.start..pages.end.min(self.page_count) {
            if !self.contains(page) {
                self.bits[(page / 8) as usize] |= 1 << (page % 8);
                self.absent_count -= 1;
            }
        }
        self.absent_count < absent_before
    }
}
