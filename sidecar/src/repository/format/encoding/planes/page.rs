//! The parts of a PostgreSQL page, as `bufpage.h` and `itemid.h` lay them out.
//!
//! A page is a header, line pointers, a hole, tuples and a special space. Each line pointer with a length names a tuple.

use std::ops::Range;

use super::WORD_BYTES;

pub const PAGE_BYTES: usize = 8192;
pub const PAGE_WORDS: usize = PAGE_BYTES / WORD_BYTES;
pub const HEADER_BYTES: usize = 24;
pub const POINTER_BYTES: usize = 4;

/// How a stream holds one page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageKind {
    Verbatim = 0,
    /// The page is taken apart. Its hole is all zeros, and is left out.
    ZeroHole = 1,
    /// The page is taken apart, and its hole is kept.
    KeptHole = 2,
}

impl PageKind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Verbatim, Self::ZeroHole, Self::KeptHole].into_iter().find(|kind| *kind as u8 == byte)
    }
}

/// The offsets at which a page's parts begin.
#[derive(Clone, Copy)]
pub struct PageLayout {
    hole: usize,
    tuples: usize,
    special: usize,
}

impl PageLayout {
    /// Reads `pd_lower`, `pd_upper` and `pd_special`. Returns `None` unless the page is whole, and they are aligned
    /// and in order.
    pub fn of(page: &[u8]) -> Option<Self> {
        if page.len() != PAGE_BYTES {
            return None;
        }
        let [hole, tuples, special] = [12, 14, 16].map(|at| usize::from(u16::from_le_bytes([page[at], page[at + 1]])));
        let is_in_order = [HEADER_BYTES, hole, tuples, special, PAGE_BYTES].is_sorted();
        let is_aligned = hole.is_multiple_of(POINTER_BYTES)
            && tuples.is_multiple_of(WORD_BYTES)
            && special.is_multiple_of(WORD_BYTES);
        (is_in_order && is_aligned).then_some(Self { hole, tuples, special })
    }

    pub fn pointer_bytes(self) -> Range<usize> {
        HEADER_BYTES..self.hole
    }

    pub fn hole_bytes(self) -> Range<usize> {
        self.hole..self.tuples
    }

    pub fn tuple_words(self) -> Range<usize> {
        self.tuples / WORD_BYTES..self.special / WORD_BYTES
    }

    pub fn special_bytes(self) -> Range<usize> {
        self.special..PAGE_BYTES
    }
}

/// The three fields of an `ItemIdData`, and what a stream notes beside them.
#[derive(Clone, Copy)]
pub struct LinePointer {
    pub offset: usize,
    flags: usize,
    length: usize,
    /// Whether the bytes from the tuple's end to the next word are zeros, which the stream then leaves out.
    pub omits_padding: bool,
}

impl LinePointer {
    pub fn from_page(bytes: [u8; POINTER_BYTES]) -> Self {
        let bits = u32::from_le_bytes(bytes) as usize;
        Self { offset: bits & 0x7fff, flags: bits >> 15 & 3, length: bits >> 17, omits_padding: true }
    }

    pub fn to_page(self) -> [u8; POINTER_BYTES] {
        ((self.offset & 0x7fff | self.flags << 15 | self.length << 17) as u32).to_le_bytes()
    }

    /// In a stream the offset and the length each start on a byte, so that they share no plane.
    pub fn from_stream(value: u64) -> Self {
        let bits = value as usize;
        Self {
            offset: bits & 0xffff,
            flags: bits >> 30 & 3,
            length: bits >> 16 & 0x3fff,
            omits_padding: value >> 32 & 1 == 1,
        }
    }

    pub fn to_stream(self) -> u64 {
        (self.offset | self.length << 16 | self.flags << 30) as u64 | u64::from(self.omits_padding) << 32
    }

    /// Gives the length of its tuple with the padding, which is 0 if it has no tuple.
    pub fn tuple_words(self) -> usize {
        self.length.div_ceil(WORD_BYTES)
    }

    /// Gives how much of its tuple a stream holds.
    pub fn stored_bytes(self) -> usize {
        if self.omits_padding { self.length } else { self.tuple_words() * WORD_BYTES }
    }

    /// Says whether the padding is all zeros in the last word of its tuple.
    pub fn is_padding_zero(self, last_word: [u8; WORD_BYTES]) -> bool {
        let padding_bytes = self.length.wrapping_neg() % WORD_BYTES;
        u64::from_le_bytes(last_word).leading_zeros() >= u8::BITS * padding_bytes as u32
    }
}

/// Turns the word at which a tuple starts into its distance from the usual place, or that distance back into the word.
///
/// A page is filled from its end, so a tuple usually ends where the one before it starts, and the distance is 0.
pub fn swap_start_and_distance(previous_start: usize, tuple_words: usize, value: usize) -> usize {
    previous_start.wrapping_sub(tuple_words).wrapping_sub(value) % PAGE_WORDS
}

/// What is left of a tuple, as positions in the frame.
#[derive(Clone, Copy)]
pub struct TupleRest {
    next_word: u32,
    end_byte: u32,
}

impl TupleRest {
    pub fn new(first_word: usize, length_bytes: usize) -> Self {
        Self { next_word: first_word as u32, end_byte: (first_word * WORD_BYTES + length_bytes) as u32 }
    }

    /// Returns the position of its next word, and passes over that.
    pub fn take_word(&mut self) -> usize {
        let word = self.next_word;
        self.next_word = word.wrapping_add(1);
        word as usize
    }

    /// Gives the words that it lies in, the last of which may end in padding.
    pub fn words(self) -> Range<usize> {
        self.next_word as usize..(self.end_byte as usize).div_ceil(WORD_BYTES)
    }

    pub fn bytes(self) -> Range<usize> {
        self.next_word as usize * WORD_BYTES..self.end_byte as usize
    }

    fn is_empty(self) -> bool {
        self.next_word.wrapping_mul(WORD_BYTES as u32) >= self.end_byte
    }
}

/// Removes the tuples of which nothing is left. Usually that is none or all of them, which counting finds out faster.
pub fn forget_empty(tuples: &mut Vec<TupleRest>) {
    let empty_count = tuples.iter().map(|tuple| u32::from(tuple.is_empty())).fold(0, u32::wrapping_add);
    if empty_count as usize == tuples.len() {
        tuples.clear();
    } else if empty_count > 0 {
        tuples.retain(|tuple| !tuple.is_empty());
    }
}
