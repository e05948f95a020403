//! Ranges of packs: deciding which frames one request fetches, and finding each frame in what it fetched.
//!
//! A *pack* is an object that holds *frames*, which are compressed groups of a file's pages, back to back. A request
//! costs much more than a byte does, so every reader joins frames that lie close together, by the one rule here.

use std::borrow::Borrow;

use tiptoe_api::size::KIB;

use crate::host::io::buffer::AlignedBuf;
use crate::repository::format::frame::{Frame, PackId};
use crate::store::RANGE_SLACK_BYTES;

/// Fetching this much in vain is cheaper than another request.
pub const GAP_BYTES: u64 = 256 * KIB;

/// How far a reader lets a range grow in order to save a request.
#[derive(Clone, Copy, Debug)]
pub struct JoinLimits {
    /// The most unwanted bytes that may lie between a range and a frame that joins it.
    pub max_gap_bytes: u64,
    /// No frame may make a range grow beyond this length.
    pub max_range_bytes: u64,
}

impl JoinLimits {
    /// As either limit, this means that there is none.
    pub const UNLIMITED: u64 = u64::MAX;
}

/// The bytes of one pack that one request fetches. They cover at least one whole frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackRange {
    pub(super) pack: PackId,
    pub(super) start: u64,
    end: u64,
}

impl PackRange {
    /// Returns the range that holds this frame and nothing else.
    pub fn of_frame(frame: &Frame) -> Self {
        Self { pack: frame.pack, start: frame.pack_offset.into(), end: frame.pack_end() }
    }

    pub fn bytes(&self) -> u64 {
        self.end - self.start
    }

    /// Extends the range to cover `frame`, which may lie before, inside or after it. Returns `None` if the frame is in
    /// another pack or the limits forbid it, so that it needs a request of its own.
    pub fn joined_with(&self, frame: &Frame, limits: JoinLimits) -> Option<Self> {
        if frame.pack != self.pack {
            return None;
        }
        let other = Self::of_frame(frame);
        let joined = Self { pack: self.pack, start: self.start.min(other.start), end: self.end.max(other.end) };
        let gap_bytes = joined.bytes().saturating_sub(self.bytes() + other.bytes());
        // A frame that the range covers already costs nothing, however long the range is.
        let grows_too_long = joined != *self && joined.bytes() > limits.max_range_bytes;
        if gap_bytes > limits.max_gap_bytes || grows_too_long {
            return None;
        }
        Some(joined)
    }

    /// Allocates a buffer that this range can be fetched into.
    pub fn allocate_buffer(&self) -> AlignedBuf {
        buffer_for_ranges_up_to(self.bytes())
    }
}

/// Allocates a buffer that any range of up to `max_range_bytes` can be fetched into.
pub fn buffer_for_ranges_up_to(max_range_bytes: u64) -> AlignedBuf {
    AlignedBuf::new(max_range_bytes as usize + RANGE_SLACK_BYTES)
}

/// A range of a pack in memory. It owns its buffer, or borrows one from a reader that reuses it.
pub struct FetchedRange<Buffer = AlignedBuf> {
    pub(super) range: PackRange,
    pub(super) buffer: Buffer,
    /// A store that reads aligned blocks puts the range some way into the buffer.
    pub(super) start_in_buffer: usize,
}

impl<Buffer: Borrow<AlignedBuf>> FetchedRange<Buffer> {
    /// Returns the stored bytes of `frame`, which must be one that the range was made to cover.
    pub fn stored_bytes(&self, frame: &Frame) -> &[u8] {
        let fetched = &self.buffer.borrow()[self.start_in_buffer..][..self.range.bytes() as usize];
        let offset_in_range = (u64::from(frame.pack_offset) - self.range.start) as usize;
        &fetched[offset_in_range..][..frame.stored_bytes as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::repository::format::encoding::codec::Codec;

    const PACK: PackId = PackId { run: 0, number: 0 };
    const LIMITS: JoinLimits = JoinLimits { max_gap_bytes: 10, max_range_bytes: 150 };

    fn frame_at(stored: Range<u32>) -> Frame {
        Frame {
            pack: PACK,
            pack_offset: stored.start,
            stored_bytes: stored.end - stored.start,
            codec: Codec::None,
            raw_bytes: 1,
            pages: Vec::new(),
            outdated: 0,
        }
    }

    fn join(range: Range<u32>, frame: Range<u32>) -> Option<Range<u64>> {
        let joined = PackRange::of_frame(&frame_at(range)).joined_with(&frame_at(frame), LIMITS)?;
        Some(joined.start..joined.end)
    }

    #[test]
    fn a_frame_joins_on_either_side_across_a_gap_up_to_the_limit() {
        assert_eq!(join(100..200, 210..220), Some(100..220));
        assert_eq!(join(100..200, 211..220), None);
        assert_eq!(join(100..200, 80..90), Some(80..200));
        assert_eq!(join(100..200, 80..89), None);
    }

    #[test]
    fn a_range_grows_only_up_to_the_limit_but_always_takes_a_frame_that_it_covers() {
        assert_eq!(join(100..200, 200..250), Some(100..250));
        assert_eq!(join(100..200, 200..251), None);
        assert_eq!(join(100..900, 200..300), Some(100..900));
    }

    #[test]
    fn a_frame_of_another_pack_never_joins() {
        let range = PackRange::of_frame(&frame_at(0..10));
        for pack in [PackId { run: 1, ..PACK }, PackId { number: 1, ..PACK }] {
            assert_eq!(range.joined_with(&Frame { pack, ..frame_at(10..20) }, LIMITS), None);
        }
    }
}
