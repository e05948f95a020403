//! Page-aligned buffers, and a fixed pool that lends them out.

use std::ops::{Deref, DerefMut, Range};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, bounded};
use memmap2::{Advice, MmapMut};
use tiptoe_api::plan::HUGE_PAGE_BYTES;

use super::ALIGN_BYTES;

/// A buffer for direct I/O. It starts on a memory page and holds a whole number of [`ALIGN_BYTES`].
///
/// It is mapped and not allocated, so the parts that are never touched cost no memory.
pub struct AlignedBuf {
    map: MmapMut,
    /// The part of the mapping that is the buffer.
    used: Range<usize>,
}

impl AlignedBuf {
    /// A buffer that can hold a huge page starts on one, which Linux before 6.7 does not see to.
    pub fn new(min_bytes: usize) -> Self {
        let len = min_bytes.next_multiple_of(ALIGN_BYTES);
        let huge_page_bytes = HUGE_PAGE_BYTES as usize;
        let holds_huge_page = len >= huge_page_bytes;
        let room_to_align = if holds_huge_page { huge_page_bytes } else { 0 };
        let map = MmapMut::map_anon(len + room_to_align).expect("address space for a buffer");
        let start = if holds_huge_page { map.as_ptr().align_offset(huge_page_bytes) } else { 0 };
        // Huge pages make faults and direct I/O cheaper, where they are on offer.
        map.advise_range(Advice::HugePage, start, len).ok();
        Self { map, used: start..start + len }
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[self.used.clone()]
    }
}

impl AsRef<[u8]> for AlignedBuf {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl DerefMut for AlignedBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.used.clone()]
    }
}

/// A fixed number of buffers. Waiting for one here is what slows the readers to the store's pace.
pub struct Pool {
    free: Receiver<AlignedBuf>,
    give_back: Sender<AlignedBuf>,
}

impl Pool {
    pub fn new(buffers: usize, buffer_bytes: usize) -> Self {
        let (give_back, free) = bounded(buffers);
        for _ in 0..buffers {
            give_back.send(AlignedBuf::new(buffer_bytes)).expect("the pool has room for its own buffers");
        }
        Self { free, give_back }
    }

    /// Waits until a buffer is free.
    pub fn take(&self) -> Loan {
        let buffer = self.free.recv().expect("the pool holds a sender");
        Loan { buffer: Some(buffer), give_back: self.give_back.clone() }
    }
}

/// A buffer that goes back to its pool when dropped.
pub struct Loan {
    buffer: Option<AlignedBuf>,
    give_back: Sender<AlignedBuf>,
}

impl Loan {
    /// Shares the first `len` bytes without copying. The buffer returns when the last clone is dropped.
    pub fn freeze(self, len: usize) -> Bytes {
        Bytes::from_owner(self).slice(..len)
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_ref().expect("held until dropped")
    }
}

impl AsMut<[u8]> for Loan {
    fn as_mut(&mut self) -> &mut [u8] {
        self.buffer.as_mut().expect("held until dropped")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.take() {
            self.give_back.send(buffer).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_buffer_starts_on_a_huge_page_whatever_its_length() {
        let huge = HUGE_PAGE_BYTES as usize;
        for len in [huge, huge + ALIGN_BYTES, 5 * huge / 2] {
            let buffer = AlignedBuf::new(len);
            assert_eq!((buffer.as_ptr() as usize % huge, buffer.len()), (0, len));
        }
        assert!(AlignedBuf::new(0).is_empty());
    }
}
