//! A download thread: it puts each write range together in memory, checked, and writes it once.
//!
//! A *write range* is a few megabytes of one file. Its pages come from *frames*, which are compressed groups of pages,
//! and each frame comes with the range of a stored object (a *pack*) that holds it.

use std::sync::Arc;

use tiptoe_api::plan::RESTORE_WRITE_BYTES;

use super::download_tasks::{DownloadTask, PlannedWrite};
use super::write_ranges::WriteRange;
use crate::concurrency::pipeline::Worker;
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Result, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::backups::reading::page_buffer::{FrameScratch, PageBuffer};
use crate::repository::backups::reading::wanted_frame::WantedFrame;
use crate::repository::format::frame::Frame;
use crate::repository::format::record::Entry;

/// Reports that the next `bytes` of a file are on disk.
pub struct WrittenRange {
    pub entry: Entry,
    pub bytes: u64,
    /// The checksum of those bytes, from which PostgreSQL's `backup_manifest` is made.
    pub crc32c: u32,
}

pub struct Downloader<'a> {
    observer: &'a dyn Observer,
    /// Each write range is put together here.
    buffer: AlignedBuf,
    decoded_frames: DecodedFrames,
}

/// Where the pages of a write range come from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WriteMode {
    /// All come from the backup.
    Whole,
    /// Some come from the backup, and the rest from the file that a delta restore found on disk.
    Patch,
}

impl<'a> Worker for Downloader<'a> {
    type Task = DownloadTask<'a>;
    type Output = Vec<WrittenRange>;

    /// Writes the task's ranges, and syncs the files that no other task is still to write.
    fn process(&mut self, task: DownloadTask<'a>) -> Result<Vec<WrittenRange>> {
        let mut written = Vec::new();
        let mut files = Vec::new();
        for planned in task.writes {
            let crc32c = self.write(&planned)?;
            let bytes = planned.write_range.len() as u64;
            self.observer.advance(bytes);
            written.push(WrittenRange { entry: planned.write_range.file.entry.clone(), bytes, crc32c });
            files.push(planned.write_range.file);
        }
        self.decoded_frames.needed_again.clear();
        // All are written before any is synced, so that one journal commit serves many small files.
        for handle in files {
            if let Some(complete_file) = Arc::into_inner(handle) {
                complete_file.make_durable()?;
            }
        }
        Ok(written)
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

impl<'a> Downloader<'a> {
    pub fn new(observer: &'a dyn Observer) -> Self {
        let buffer = AlignedBuf::new(RESTORE_WRITE_BYTES as usize);
        Self { observer, buffer, decoded_frames: DecodedFrames::default() }
    }

    /// Makes the file hold the range's bytes, and returns their CRC-32C.
    fn write(&mut self, planned: &PlannedWrite) -> Result<u32> {
        let write_range = &planned.write_range;
        let file = &write_range.file;
        let writer = file.open_once()?;
        if let Some(crc32c) = write_range.unchanged_crc32c {
            return Ok(crc32c);
        }
        for pack_range in &planned.pack_ranges {
            pack_range.prefetch(file.source)?;
        }

        let mode = write_mode(write_range);
        if mode == WriteMode::Patch {
            let existing_bytes = write_range.read_existing(&mut self.buffer)?;
            self.buffer[existing_bytes..write_range.len()].fill(0);
        }
        self.fill_buffer(planned, mode)?;

        let contents = &self.buffer[..write_range.len()];
        let write_offset = first_offset_to_write(write_range, mode);
        let skipped_bytes = (write_offset - write_range.range.start) as usize;
        writer.write_at(&contents[skipped_bytes..], write_offset).map_err(|error| unwritable(&file.path, error))?;
        Ok(crc_fast::crc32_iscsi(contents))
    }

    /// Puts the wanted pages of all the range's frames into the buffer.
    fn fill_buffer(&mut self, planned: &PlannedWrite, mode: WriteMode) -> Result<()> {
        let PlannedWrite { write_range, pack_ranges } = planned;
        let source = write_range.file.source;
        let mut buffer = PageBuffer {
            files: source,
            path: &write_range.file.entry.path,
            file_offset: write_range.range.start,
            bytes: &mut self.buffer,
        };
        // Decoding in place also writes pages that are not wanted. So it goes first, from the oldest backup on, and the
        // frames that do have those pages then overwrite them.
        for (wanted, pack_range) in write_range.frames.iter().zip(pack_ranges) {
            if can_decode_in_place(wanted, write_range, mode) {
                buffer.decode_in_place(&wanted.frame, pack_range.get_or_fetch(source)?)?;
            }
        }
        for (wanted, pack_range) in write_range.frames.iter().zip(pack_ranges) {
            if !can_decode_in_place(wanted, write_range, mode) {
                let mut scratch = self.decoded_frames.take_scratch_for(&wanted.frame);
                buffer.place_pages(wanted, pack_range.get_or_fetch(source)?, &mut scratch)?;
                if wanted.frame.end_offset() > write_range.range.end {
                    self.decoded_frames.needed_again.push(scratch);
                } else {
                    self.decoded_frames.spare = scratch;
                }
            }
        }
        Ok(())
    }
}

fn write_mode(write_range: &WriteRange) -> WriteMode {
    if write_range.file.existed && write_range.wanted_bytes() < write_range.len() as u64 {
        WriteMode::Patch
    } else {
        WriteMode::Whole
    }
}

/// A patch leaves alone what lies before its first changed page.
fn first_offset_to_write(write_range: &WriteRange, mode: WriteMode) -> u64 {
    let first_changed = match mode {
        WriteMode::Whole => None,
        WriteMode::Patch => write_range.frames.iter().filter_map(WantedFrame::first_wanted_offset).min(),
    };
    first_changed.unwrap_or(write_range.range.start)
}

/// Whether a frame may be decoded straight into the range's buffer, with any pages of it that are not wanted.
fn can_decode_in_place(wanted: &WantedFrame, write_range: &WriteRange, mode: WriteMode) -> bool {
    let frame = &wanted.frame;
    let is_inside = frame.first_offset() >= write_range.range.start && frame.end_offset() <= write_range.range.end;
    if !is_inside || !frame.is_consecutive() {
        return false;
    }
    match mode {
        // A newer frame overwrites each unwanted page, but an outdated page's place may belong to an older frame.
        WriteMode::Whole => frame.outdated == 0,
        // An unwanted page would overwrite one that was right on disk, and that no frame puts back.
        WriteMode::Patch => wanted.wanted == frame.all_pages(),
    }
}

/// Room for the frames that cannot be decoded in place.
#[derive(Default)]
struct DecodedFrames {
    /// Frames that also have pages in a later write range, kept so that the task decodes each of them once.
    needed_again: Vec<FrameScratch>,
    spare: FrameScratch,
}

impl DecodedFrames {
    /// Takes the scratch that holds `frame` decoded already, or else the spare one.
    fn take_scratch_for(&mut self, frame: &Arc<Frame>) -> FrameScratch {
        match self.needed_again.iter().position(|scratch| scratch.holds(frame)) {
            Some(position) => self.needed_again.swap_remove(position),
            None => std::mem::take(&mut self.spare),
        }
    }
}
