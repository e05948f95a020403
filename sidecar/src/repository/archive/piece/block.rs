//! Blocks of WAL. A block is the most that one object of the archive may hold: a segment, or 16 MiB of a larger one.
//!
//! Readers and writers work a block at a time, so their memory does not grow with the size of a segment.

use std::ops::Range;

use crate::postgres::lsn::Lsn;

/// No object of the archive crosses a multiple of this, nor the end of a segment.
pub const BLOCK_BYTES: u64 = 16 << 20;

/// Cuts `range` at the ends of blocks. The first part and the last may be less than a whole block.
pub fn split_into_blocks(range: Range<Lsn>, segment_bytes: u64) -> impl DoubleEndedIterator<Item = Range<Lsn>> {
    let block_bytes = BLOCK_BYTES.min(segment_bytes);
    let block_numbers =
        if range.is_empty() { 0..0 } else { range.start.0 / block_bytes..range.end.0.div_ceil(block_bytes) };
    block_numbers.map(move |number| {
        let block_start = Lsn(number * block_bytes);
        let block_end = block_start.plus(block_bytes);
        block_start.max(range.start)..block_end.min(range.end)
    })
}

/// Where `range` lies in a buffer that holds the WAL from `buffer_start` on.
pub fn byte_offsets(range: &Range<Lsn>, buffer_start: Lsn) -> Range<usize> {
    range.start.since(buffer_start) as usize..range.end.since(buffer_start) as usize
}
