//! The first stage of a delta restore: finding the pages that the files on disk hold already, so as not to fetch them.
//!
//! It works on *write ranges*, each of which is a few megabytes of one file, with the *frames* (stored groups of pages)
//! that it needs. A page is there already if the bytes on disk have the fingerprint that the backup recorded.

use std::marker::PhantomData;

use tiptoe_api::plan::RESTORE_WRITE_BYTES;

use super::write_ranges::WriteRange;
use crate::concurrency::pipeline::Worker;
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::Result;
use crate::repository::backups::reading::wanted_frame::WantedFrame;

/// One thread that compares write ranges with the disk.
pub struct DeltaComparer<'a> {
    /// Receives what the disk holds of the current range.
    buffer: AlignedBuf,
    /// A worker's task type can name only the lifetimes that the worker has.
    task_lifetime: PhantomData<WriteRange<'a>>,
}

impl Default for DeltaComparer<'_> {
    fn default() -> Self {
        Self { buffer: AlignedBuf::new(RESTORE_WRITE_BYTES as usize), task_lifetime: PhantomData }
    }
}

impl<'a> Worker for DeltaComparer<'a> {
    type Task = WriteRange<'a>;
    type Output = WriteRange<'a>;

    /// Returns the range with only those pages wanted that differ on disk.
    fn process(&mut self, mut write_range: WriteRange<'a>) -> Result<WriteRange<'a>> {
        if !write_range.file.existed {
            return Ok(write_range);
        }
        let existing_bytes = write_range.read_existing(&mut self.buffer)?;
        let existing = &self.buffer[..existing_bytes];
        drop_matching_pages(&mut write_range, existing);
        if write_range.frames.is_empty() {
            write_range.unchanged_crc32c = Some(crc_fast::crc32_iscsi(existing));
        }
        Ok(write_range)
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

/// Stops wanting each page that `existing`, the range's bytes on disk, holds, and drops the frames that have no other.
fn drop_matching_pages(write_range: &mut WriteRange, existing: &[u8]) {
    let fingerprinter = &write_range.file.source.fingerprinter;
    for WantedFrame { frame, wanted } in &mut write_range.frames {
        for (position, page) in frame.pages_in(*wanted) {
            let start = (page.offset() - write_range.range.start) as usize;
            let end = start + frame.page_range(position).len();
            if let Some(on_disk) = existing.get(start..end)
                && fingerprinter.fingerprint(on_disk) == page.fingerprint
            {
                *wanted &= !(1 << position);
            }
        }
    }
    write_range.frames.retain(|frame| frame.wanted != 0);
}
