//! A frame that a read needs, and which of its pages.
//!
//! A *frame* is some pages of one file that were compressed together, so it is fetched and decoded whole. A read may
//! want only some of them, because the others lie outside its range or a later backup has replaced them.

use std::sync::Arc;

use crate::repository::format::frame::{Frame, PageMask};

#[derive(Clone)]
pub struct WantedFrame {
    /// The reads of adjacent ranges share a frame that spans them.
    pub frame: Arc<Frame>,
    pub wanted: PageMask,
}

impl WantedFrame {
    /// Returns the raw length of the wanted pages.
    pub fn wanted_bytes(&self) -> u64 {
        let page_lengths = self.frame.pages_in(self.wanted).map(|(position, _)| self.frame.page_range(position).len());
        page_lengths.sum::<usize>() as u64
    }

    /// Returns the offset in the file of the first wanted page, if any is wanted.
    pub fn first_wanted_offset(&self) -> Option<u64> {
        let (_, page) = self.frame.pages_in(self.wanted).next()?;
        Some(page.offset())
    }
}
