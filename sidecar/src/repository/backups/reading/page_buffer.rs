//! Putting a range of a file together in memory, from the frames that hold its pages.
//!
//! A *frame* is some pages of one file that were compressed together. Its pages need not be adjacent in the file, and a
//! read may want only some of them. Every page is checked against its fingerprint when its frame is decoded.

use std::sync::Arc;

use super::pack_range::FetchedRange;
use super::stored_files::StoredFiles;
use super::wanted_frame::WantedFrame;
use crate::reporting::error::Result;
use crate::repository::format::frame::Frame;
use crate::repository::format::path::RelPath;

/// The memory that receives one range of one file. After a failure its bytes must not be used.
pub struct PageBuffer<'a> {
    /// The backup that the file is read from.
    pub files: &'a StoredFiles<'a>,
    pub path: &'a RelPath,
    /// The offset in the file that `bytes` starts at.
    pub file_offset: u64,
    pub bytes: &'a mut [u8],
}

/// Room for one decoded frame. A reader reuses it, to save an allocation or to save decoding the same frame again.
#[derive(Default)]
pub struct FrameScratch {
    /// The frame that `raw` holds, decoded and checked.
    frame: Option<Arc<Frame>>,
    raw: Vec<u8>,
}

impl FrameScratch {
    pub fn holds(&self, frame: &Arc<Frame>) -> bool {
        self.frame.as_ref().is_some_and(|held| Arc::ptr_eq(held, frame))
    }
}

impl PageBuffer<'_> {
    /// Decodes and checks a frame, unless `scratch` holds it already, and copies its wanted pages to their places.
    pub fn place_pages(
        &mut self,
        wanted_frame: &WantedFrame,
        fetched: &FetchedRange,
        scratch: &mut FrameScratch,
    ) -> Result<()> {
        let WantedFrame { frame, wanted } = wanted_frame;
        if !scratch.holds(frame) {
            // If decoding fails halfway, the scratch must not pass for the frame that it held before.
            scratch.frame = None;
            scratch.raw.resize(frame.raw_bytes as usize, 0);
            self.files.decode_frame(self.path, frame, fetched, &mut scratch.raw)?;
            scratch.frame = Some(frame.clone());
        }
        for (position, page) in frame.pages_in(*wanted) {
            let page_bytes = &scratch.raw[frame.page_range(position)];
            let start = (page.offset() - self.file_offset) as usize;
            self.bytes[start..][..page_bytes.len()].copy_from_slice(page_bytes);
        }
        Ok(())
    }

    /// Decodes and checks a frame straight in its place, which saves a copy but overwrites all its pages, wanted or
    /// not. They must be adjacent in the file, and all lie inside this buffer.
    pub fn decode_in_place(&mut self, frame: &Frame, fetched: &FetchedRange) -> Result<()> {
        let start = (frame.first_offset() - self.file_offset) as usize;
        let place = &mut self.bytes[start..][..frame.raw_bytes as usize];
        self.files.decode_frame(self.path, frame, fetched, place)
    }
}
