//! Putting a frame's pages together again from a stream.
//!
//! A stream may be damaged or forged, so every length in it is checked. Whether the bytes are the right ones is for the
//! pages' fingerprints to say.

use bytes::Buf;

use super::column::{self, PlaneScratch};
use super::page::{
    HEADER_BYTES, LinePointer, PAGE_BYTES, PAGE_WORDS, POINTER_BYTES, PageKind, PageLayout, TupleRest, forget_empty,
    swap_start_and_distance,
};
use super::{MAX_GATHERED_WORDS, WORD_BYTES};

/// All its fields are room to work in, which is kept so that no frame needs an allocation.
#[derive(Default)]
pub struct PlaneDecoder {
    /// The pages that were taken apart, each with its position in the frame.
    layouts: Vec<(usize, PageLayout)>,
    /// Their tuples, in the order of their line pointers.
    tuples: Vec<TupleRest>,
    /// The column that is being put in place: first the line pointers, and then one word of each tuple.
    column: Vec<u64>,
    planes: PlaneScratch,
}

impl PlaneDecoder {
    /// Fills `raw`. Returns `None` unless `stream` is that of a frame of exactly this length.
    pub fn decode(&mut self, mut stream: &[u8], raw: &mut [u8]) -> Option<()> {
        let stream = &mut stream;
        let gathered_words = stream.try_get_u8().ok().filter(|words| *words <= MAX_GATHERED_WORDS)?;
        self.layouts.clear();
        for (page_index, page) in raw.chunks_mut(PAGE_BYTES).enumerate() {
            self.place_all_but_tuples(stream, page_index, page)?;
        }
        self.place_line_pointers(stream, raw)?;
        for _ in 0..gathered_words {
            self.place_next_words(stream, raw)?;
        }
        for tuple in &self.tuples {
            stream.try_copy_to_slice(&mut raw[tuple.bytes()]).ok()?;
        }
        stream.is_empty().then_some(())
    }

    fn place_all_but_tuples(&mut self, stream: &mut &[u8], page_index: usize, page: &mut [u8]) -> Option<()> {
        let kind = PageKind::from_byte(stream.try_get_u8().ok()?)?;
        if kind == PageKind::Verbatim {
            return stream.try_copy_to_slice(page).ok();
        }
        stream.try_copy_to_slice(page.get_mut(..HEADER_BYTES)?).ok()?;
        let layout = PageLayout::of(page)?;
        if kind == PageKind::KeptHole {
            stream.try_copy_to_slice(&mut page[layout.hole_bytes()]).ok()?;
        } else {
            page[layout.hole_bytes()].fill(0);
        }
        // This is for the padding that the stream leaves out. One fill is faster than one for each tuple.
        page.as_chunks_mut::<WORD_BYTES>().0[layout.tuple_words()].fill([0; WORD_BYTES]);
        self.layouts.push((page_index, layout));
        stream.try_copy_to_slice(&mut page[layout.special_bytes()]).ok()
    }

    /// Writes every page's line pointers, and lists the tuples that they name.
    fn place_line_pointers(&mut self, stream: &mut &[u8], raw: &mut [u8]) -> Option<()> {
        let pointer_bytes: usize = self.layouts.iter().map(|(_, layout)| layout.pointer_bytes().len()).sum();
        self.column.resize(pointer_bytes / POINTER_BYTES, 0);
        column::decode(stream, &mut self.planes, &mut self.column)?;

        self.tuples.clear();
        let mut stored_pointers = self.column.iter();
        for &(page_index, layout) in &self.layouts {
            let places = raw[page_index * PAGE_BYTES..][layout.pointer_bytes()].as_chunks_mut::<POINTER_BYTES>().0;
            let first_word = page_index * PAGE_WORDS;
            let space = layout.tuple_words();
            let mut previous_start = space.end;
            let mut unfilled_words = space.len();
            for (place, stored) in places.iter_mut().zip(&mut stored_pointers) {
                let mut pointer = LinePointer::from_stream(*stored);
                let words = pointer.tuple_words();
                if words > 0 {
                    let start = swap_start_and_distance(previous_start, words, pointer.offset);
                    if start < space.start || start + words > space.end {
                        return None;
                    }
                    unfilled_words = unfilled_words.checked_sub(words)?;
                    self.tuples.push(TupleRest::new(first_word + start, pointer.stored_bytes()));
                    pointer.offset = start * WORD_BYTES;
                    previous_start = start;
                }
                *place = pointer.to_page();
            }
            if unfilled_words > 0 {
                return None;
            }
        }
        Some(())
    }

    /// Takes a column, gives each tuple its next word, and forgets the tuples that are then whole.
    fn place_next_words(&mut self, stream: &mut &[u8], raw: &mut [u8]) -> Option<()> {
        self.column.resize(self.tuples.len(), 0);
        column::decode(stream, &mut self.planes, &mut self.column)?;
        let frame_words = raw.as_chunks_mut::<WORD_BYTES>().0;
        for (tuple, word) in self.tuples.iter_mut().zip(&self.column) {
            frame_words[tuple.take_word()] = word.to_le_bytes();
        }
        forget_empty(&mut self.tuples);
        Some(())
    }
}
