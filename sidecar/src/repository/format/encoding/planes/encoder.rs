//! Taking a frame's pages apart into a stream.

use std::ops::Range;

use super::WORD_BYTES;
use super::column::{self, PlaneScratch};
use super::page::{
    HEADER_BYTES, LinePointer, PAGE_BYTES, PAGE_WORDS, POINTER_BYTES, PageKind, PageLayout, TupleRest, forget_empty,
    swap_start_and_distance,
};

/// All its fields are room to work in, which is kept so that no frame needs an allocation.
#[derive(Default)]
pub struct PlaneEncoder {
    stream: Vec<u8>,
    /// The tuples of all pages that have been taken apart, in the order of their line pointers.
    tuples: Vec<TupleRest>,
    /// The column that is being gathered: first the line pointers, and then one word of each tuple.
    column: Vec<u64>,
    planes: PlaneScratch,
}

impl PlaneEncoder {
    /// Returns the stream of `raw`, in which so many words of each tuple lie in planes. Returns `None` if `raw` has no
    /// tuple to gather from, since the stream could then gain nothing.
    pub fn encode(&mut self, raw: &[u8], gathered_words: u8) -> Option<&[u8]> {
        self.stream.clear();
        self.tuples.clear();
        self.column.clear();
        let layouts: Vec<_> =
            raw.chunks(PAGE_BYTES).enumerate().map(|(index, page)| self.list_tuples(index, page)).collect();
        if self.tuples.is_empty() {
            return None;
        }

        self.stream.push(gathered_words);
        for (page, layout) in raw.chunks(PAGE_BYTES).zip(layouts) {
            self.append_all_but_tuples(page, layout);
        }
        column::encode(&self.column, &mut self.planes, &mut self.stream);
        for _ in 0..gathered_words {
            self.append_next_words(raw);
        }
        for tuple in &self.tuples {
            self.stream.extend_from_slice(&raw[tuple.bytes()]);
        }
        Some(&self.stream)
    }

    /// Adds the page's line pointers and tuples to the lists, and returns its layout. If its tuples do not fill their
    /// space exactly, as in a torn or foreign page, this adds nothing and returns `None`.
    fn list_tuples(&mut self, page_index: usize, page: &[u8]) -> Option<PageLayout> {
        let layout = PageLayout::of(page)?;
        let (earlier_pointers, earlier_tuples) = (self.column.len(), self.tuples.len());
        let first_word = page_index * PAGE_WORDS;
        let space = layout.tuple_words();
        let mut previous_start = space.end;
        let mut is_aligned = true;
        let mut is_in_usual_order = true;
        let page_words = page.as_chunks::<WORD_BYTES>().0;
        let pointers = page[layout.pointer_bytes()].as_chunks::<POINTER_BYTES>().0;
        self.column.extend(pointers.iter().map(|bytes| {
            let mut pointer = LinePointer::from_page(*bytes);
            let words = pointer.tuple_words();
            if words > 0 {
                let start = pointer.offset / WORD_BYTES;
                is_aligned &= pointer.offset.is_multiple_of(WORD_BYTES);
                is_in_usual_order &= start + words == previous_start;
                pointer.omits_padding = pointer.is_padding_zero(page_words[(start + words - 1) % PAGE_WORDS]);
                self.tuples.push(TupleRest::new(first_word + start, pointer.stored_bytes()));
                pointer.offset = swap_start_and_distance(previous_start, words, start);
                previous_start = start;
            }
            pointer.to_stream()
        }));
        let is_filled = if is_in_usual_order {
            previous_start == space.start
        } else {
            fill_exactly(&self.tuples[earlier_tuples..], first_word + space.start..first_word + space.end)
        };
        if !is_aligned || !is_filled {
            self.column.truncate(earlier_pointers);
            self.tuples.truncate(earlier_tuples);
            return None;
        }
        Some(layout)
    }

    fn append_all_but_tuples(&mut self, page: &[u8], layout: Option<PageLayout>) {
        let Some(layout) = layout else {
            self.stream.push(PageKind::Verbatim as u8);
            self.stream.extend_from_slice(page);
            return;
        };
        let hole = &page[layout.hole_bytes()];
        let is_hole_zero = hole.iter().fold(0, |bits, byte| bits | byte) == 0;
        let kind = if is_hole_zero { PageKind::ZeroHole } else { PageKind::KeptHole };
        self.stream.push(kind as u8);
        self.stream.extend_from_slice(&page[..HEADER_BYTES]);
        if kind == PageKind::KeptHole {
            self.stream.extend_from_slice(hole);
        }
        self.stream.extend_from_slice(&page[layout.special_bytes()]);
    }

    /// Appends the next word of each tuple as a column, and forgets the tuples that have no more.
    fn append_next_words(&mut self, raw: &[u8]) {
        let frame_words = raw.as_chunks::<WORD_BYTES>().0;
        self.column.clear();
        self.column.extend(self.tuples.iter_mut().map(|tuple| u64::from_le_bytes(frame_words[tuple.take_word()])));
        column::encode(&self.column, &mut self.planes, &mut self.stream);
        forget_empty(&mut self.tuples);
    }
}

/// Whether `tuples` lie back to back in `space`, in whatever order, so that each of its words belongs to exactly one.
fn fill_exactly(tuples: &[TupleRest], space: Range<usize>) -> bool {
    let mut words_by_start = [0u16; PAGE_WORDS];
    for words in tuples.iter().map(|tuple| tuple.words()) {
        if !space.contains(&words.start) {
            return false;
        }
        words_by_start[words.start % PAGE_WORDS] = words.len() as u16;
    }
    // Stepping from one tuple to the next must meet them all, and end where the space does.
    let mut word = space.start;
    for _ in tuples {
        let length = words_by_start[word % PAGE_WORDS];
        if word >= space.end || length == 0 {
            return false;
        }
        word += usize::from(length);
    }
    word == space.end
}
