//! Builds pages in PostgreSQL's layout.

use crate::repository::format::encoding::fingerprint::PAGE_BYTES;

const HEADER_BYTES: usize = 24;
const LP_NORMAL: usize = 1;

/// Returns `count` rows, numbered from `first`.
pub fn rows(first: u64, count: u64, row: impl Fn(u64) -> Vec<u8>) -> Vec<Vec<u8>> {
    (first..first + count).map(row).collect()
}

/// Returns a page with as many of `tuples` as fit, added as `PageAddItem` does. An empty one is an unused line pointer.
pub fn page_of(tuples: &[Vec<u8>]) -> Vec<u8> {
    let mut page = vec![0; PAGE_BYTES];
    let (mut lower, mut upper) = (HEADER_BYTES, PAGE_BYTES);
    for tuple in tuples {
        let padded_bytes = tuple.len().next_multiple_of(8);
        if lower + 4 + padded_bytes > upper {
            break;
        }
        upper -= padded_bytes;
        page[upper..][..tuple.len()].copy_from_slice(tuple);
        let pointer = if tuple.is_empty() { 0 } else { upper | LP_NORMAL << 15 | tuple.len() << 17 };
        page[lower..][..4].copy_from_slice(&(pointer as u32).to_le_bytes());
        lower += 4;
    }
    for (at, value) in [(12, lower), (14, upper), (16, PAGE_BYTES)] {
        page[at..][..2].copy_from_slice(&(value as u16).to_le_bytes());
    }
    page
}
