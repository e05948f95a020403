//! A reader thread's work on slices of files. This is the hot path of a backup.
//!
//! Each reader verifies, compares and compresses in the buffer that was read into. It takes the pages a frame at a
//! time, which is as many as are compressed together, so that they stay in the CPU's cache from checksum to
//! compression. The frames go into the reader's own pack, the object that is uploaded.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tiptoe_api::event::Warning;

use super::buffers::BufferSizes;
use super::changed_pages::{ChangedPageFilter, SliceFrames};
use super::checksums::{ChecksumVerifier, MAX_BLOCK_BYTES};
use super::read_ahead::RangeSource;
use super::tasks::{FileSlice, ReadTask};
use crate::backup::context::BackupContext;
use crate::concurrency::pipeline::Worker;
use crate::host::io::buffer::{AlignedBuf, Pool};
use crate::host::io::dir::Dir;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::reporting::error::{Failure, Result, unreadable};
use crate::repository::backups::writing::pack_writer::{FRAME_BYTES, PackWriter};
use crate::repository::format::record::{Attributes, Entry};

const _: () = assert!(FRAME_BYTES.is_multiple_of(MAX_BLOCK_BYTES), "no block may straddle two frames");

/// A slice of a file whose changed pages have gone into packs.
pub struct StoredSlice {
    pub entry: Entry,
    /// Where the slice starts in the file.
    pub offset: u64,
    pub frames: SliceFrames,
    pub read_bytes: u64,
}

/// The state of one reader thread.
pub struct SliceReader<'a> {
    context: &'a BackupContext<'a>,
    /// This is `None` if the source has no page checksums.
    verifier: Option<&'a ChecksumVerifier<'a>>,
    /// All readers share this, so that the warning is given once.
    has_warned_of_buffered_reads: &'a AtomicBool,
    buffers: Vec<AlignedBuf>,
    read_size_bytes: u64,
    pack: PackWriter<'a>,
}

impl Worker for SliceReader<'_> {
    type Task = ReadTask;
    type Output = Vec<StoredSlice>;

    fn process(&mut self, task: ReadTask) -> Result<Vec<StoredSlice>> {
        let mut stored_slices = Vec::new();
        for slice in task.slices {
            if let Some(stored) = self.store_slice(&task.dir, slice)? {
                stored_slices.push(stored);
            }
        }
        Ok(stored_slices)
    }

    fn finish(self) -> Result<()> {
        self.pack.finish()
    }
}

impl<'a> SliceReader<'a> {
    pub fn new(
        context: &'a BackupContext<'a>,
        verifier: Option<&'a ChecksumVerifier<'a>>,
        sizes: &BufferSizes,
        pack_buffers: &'a Pool,
        has_warned_of_buffered_reads: &'a AtomicBool,
    ) -> Self {
        let new_buffer = || AlignedBuf::new(context.request.plan.read_buffer_bytes() as usize);
        Self {
            context,
            verifier,
            has_warned_of_buffered_reads,
            buffers: std::iter::repeat_with(new_buffer).take(sizes.buffers_per_reader).collect(),
            read_size_bytes: context.read_size_bytes() as u64,
            pack: PackWriter::new(context.uploads, &context.basis.data_run, pack_buffers),
        }
    }

    /// Stores the slice's changed pages. Returns `None` if its file is gone. A file is not even opened if WAL summaries
    /// show the whole slice to be untouched.
    fn store_slice(&mut self, dir: &Dir, slice: FileSlice) -> Result<Option<StoredSlice>> {
        let mut filter = ChangedPageFilter::new(&slice.entry, slice.range.start, &slice.known);
        let mut read_bytes = 0;
        if slice.known.has_pages_to_read(slice.range.clone()) {
            let Some(reader) = slice.open(dir, self.context.read_method)? else {
                self.warn_of_change_unless_online(&slice.entry, "vanished");
                return Ok(None);
            };
            read_bytes = self.read_slice(dir, &slice, &reader, &mut filter)?;
        }
        // What did not have to be read counts as progress too.
        self.context.observer.advance(slice.bytes() - read_bytes);
        let frames = filter.finish(&mut self.pack)?;
        Ok(Some(StoredSlice { entry: slice.entry, offset: slice.range.start, frames, read_bytes }))
    }

    /// Passes each page of the slice that may have changed to `filter`, and returns how many bytes it read.
    fn read_slice(
        &mut self,
        dir: &Dir,
        slice: &FileSlice,
        reader: &FileReader,
        filter: &mut ChangedPageFilter,
    ) -> Result<u64> {
        let entry = &slice.entry;
        let checksummed = self.verifier.and_then(|verifier| verifier.checksummed_file(&entry.path, reader));

        let describe_error = &|error| read_failure(dir, entry, error);
        let source = RangeSource { context: self.context, file: reader, describe_error };
        let ranges = Vec::from_iter(slice.known.ranges_to_read(slice.range.clone(), self.read_size_bytes));
        let mut read_bytes = 0;
        source.read_each(ranges, &mut self.buffers, |range_offset, bytes| {
            let frame_offsets = (range_offset..).step_by(FRAME_BYTES);
            for (pages, offset) in bytes.chunks_mut(FRAME_BYTES).zip(frame_offsets) {
                if let Some(checksummed) = &checksummed
                    && let Some(verifier) = self.verifier
                {
                    verifier.verify_and_mend(checksummed, offset, pages).map_err(describe_error)?;
                }
                filter.add(&mut self.pack, offset, pages)?;
                self.context.request.pace.give_way();
            }
            read_bytes += bytes.len() as u64;
            self.context.observer.advance(bytes.len() as u64);
            Ok(())
        })?;

        self.warn_once_of_buffered_reads(entry, reader);
        // Under a running server files change all the time, so the system call is spared there.
        let is_last_slice = slice.range.end == entry.bytes();
        if !self.context.source.is_running()
            && is_last_slice
            && has_changed_since_walk(entry, reader).map_err(describe_error)?
        {
            self.warn_of_change_unless_online(entry, "changed");
        }
        Ok(read_bytes)
    }

    /// Warns if the file's own file system has refused O_DIRECT, unless some reader has warned of that before.
    fn warn_once_of_buffered_reads(&self, entry: &Entry, reader: &FileReader) {
        let was_refused = self.context.read_method == ReadMethod::Direct && !reader.is_direct();
        if !was_refused {
            return;
        }
        let has_warned = self.has_warned_of_buffered_reads.swap(true, Relaxed);
        if !has_warned {
            let message = format!("O_DIRECT is refused for {}, so files there are read buffered", entry.path);
            self.context.observer.warn(Warning::new("DirectIoUnavailable", message));
        }
    }

    /// Under a running server a change is no cause for a warning, since WAL replay accounts for it.
    fn warn_of_change_unless_online(&self, entry: &Entry, what_happened: &str) {
        if !self.context.source.is_running() {
            let message = format!("{} {what_happened} while it was being backed up", entry.path);
            self.context.observer.warn(Warning::new("FileChanged", message));
        }
    }
}

/// Whether the file's length or attributes differ from those that the walk saw.
fn has_changed_since_walk(entry: &Entry, reader: &FileReader) -> io::Result<bool> {
    let stat = reader.stat()?;
    Ok(stat.st_size as u64 != entry.bytes() || Attributes::from(&stat) != entry.attributes)
}

fn read_failure(dir: &Dir, entry: &Entry, error: io::Error) -> Failure {
    unreadable(&dir.path().join(entry.path.name()), error)
}
