//! Reading some bytes of one file of a backup into memory.
//!
//! A range must start and end at the edge of an 8 KiB page, or at the file's end. The pages are stored in compressed
//! *frames*, and frames that lie close together in one object (a *pack*) are fetched with one request.

use std::ops::Range;

use super::pack_range::{GAP_BYTES, JoinLimits, PackRange};
use super::page_buffer::{FrameScratch, PageBuffer};
use super::resolver::Resolver;
use super::stored_files::StoredFiles;
use super::wanted_frame::WantedFrame;
use crate::reporting::error::Result;
use crate::repository::format::path::RelPath;

/// A request needs no limit on its length, since the range that the caller asks for bounds it.
const JOIN_LIMITS: JoinLimits = JoinLimits { max_gap_bytes: GAP_BYTES, max_range_bytes: JoinLimits::UNLIMITED };

impl StoredFiles<'_> {
    /// Reads `range` of the file at `path`. Returns `None` if there is no such file, or it ends before the range does.
    pub fn read_file(&self, path: &RelPath, range: Range<u64>) -> Result<Option<Vec<u8>>> {
        let mut resolver = Resolver::open(self)?;
        let Some(entry) = resolver.seek_entry(path)? else {
            return Ok(None);
        };
        if entry.bytes() < range.end {
            return Ok(None);
        }
        let frames = resolver.resolve_range(range.clone())?;
        self.read_resolved(path, &range, &frames).map(Some)
    }

    /// Reads `range` of the file at `path`, from the `frames` that a [`Resolver`] gave for that range.
    pub fn read_resolved(&self, path: &RelPath, range: &Range<u64>, frames: &[WantedFrame]) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut buffer = PageBuffer { files: self, path, file_offset: range.start, bytes: &mut bytes };
        let mut scratch = FrameScratch::default();
        let mut remaining = frames;
        while let Some(request) = take_next_request(&mut remaining) {
            let fetched = self.fetch_range(request.range, request.range.allocate_buffer())?;
            for frame in request.frames {
                buffer.place_pages(frame, &fetched, &mut scratch)?;
            }
        }
        Ok(bytes)
    }
}

/// One request, and the frames that it fetches.
struct PackRequest<'a> {
    range: PackRange,
    frames: &'a [WantedFrame],
}

/// Takes as many frames off the front of `remaining` as one request can fetch. Returns `None` if none is left.
fn take_next_request<'a>(remaining: &mut &'a [WantedFrame]) -> Option<PackRequest<'a>> {
    let mut range = PackRange::of_frame(&remaining.first()?.frame);
    let mut frame_count = 1;
    while let Some(next) = remaining.get(frame_count)
        && let Some(joined) = range.joined_with(&next.frame, JOIN_LIMITS)
    {
        range = joined;
        frame_count += 1;
    }
    let frames = remaining.split_off(..frame_count)?;
    Some(PackRequest { range, frames })
}
