//! Measuring the source, the directory that is backed up, without reading it: its size, and how much of it is in the
//! page cache.
//!
//! Every file with contents is opened, so before a backup this also finds most obstacles before any work is done.

use super::tasks::{FileSlice, ReadTask, ReadTaskBatcher};
use super::walk::walk_source;
use crate::concurrency::pipeline::{self, Abort, Submitter, Worker};
use crate::host::io::cache;
use crate::host::io::dir::Dir;
use crate::host::io::reader::ReadMethod;
use crate::reporting::error::Result;
use crate::source::Source;

/// Counting cached pages takes time in proportion to their number, so large files are shared out among the threads too,
/// in slices of this size.
const TASK_BYTES: usize = 1 << 30;

/// The size of the files that a backup would copy, or of some of them.
#[derive(Clone, Copy)]
pub struct SourceSize {
    pub bytes: u64,
    /// The part that is in the page cache. This is `None` if, for any file, the kernel will not tell this user.
    pub cached_bytes: Option<u64>,
}

impl SourceSize {
    const ZERO: Self = Self { bytes: 0, cached_bytes: Some(0) };

    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.cached_bytes = match (self.cached_bytes, other.cached_bytes) {
            (Some(own_bytes), Some(other_bytes)) => Some(own_bytes + other_bytes),
            _ => None,
        };
    }
}

pub fn measure_source(source: &Source, threads: u32) -> Result<SourceSize> {
    let mut total = SourceSize::ZERO;
    let add_to_total = |size| {
        total.add(size);
        Ok(())
    };
    let workers = (0..threads).map(|_| SliceMeasurer).collect();
    pipeline::run("survey", &Abort::default(), workers, |queue| submit_files(source, queue), add_to_total)?;
    Ok(total)
}

/// Walks the source, and hands out the files that are not empty.
fn submit_files(source: &Source, queue: &Submitter<SliceMeasurer>) -> Result<()> {
    let mut batcher = ReadTaskBatcher::new(TASK_BYTES, ReadMethod::Direct, |task| queue.submit(task));
    // The walk that copies the files gives the same warnings.
    let ignore_warning = |_| {};
    walk_source(source, &ignore_warning, &mut |dir, entry| {
        if entry.bytes() > 0 {
            batcher.add(dir, entry)?;
        }
        Ok(())
    })?;
    batcher.flush()
}

/// A thread that measures ranges of files.
struct SliceMeasurer;

impl Worker for SliceMeasurer {
    type Task = ReadTask;
    type Output = SourceSize;

    fn process(&mut self, task: ReadTask) -> Result<SourceSize> {
        let mut total = SourceSize::ZERO;
        for slice in &task.slices {
            total.add(measure_slice(&task.dir, slice)?);
        }
        Ok(total)
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

/// A slice of a file that is gone has no size.
fn measure_slice(dir: &Dir, slice: &FileSlice) -> Result<SourceSize> {
    let Some(file) = slice.open(dir, ReadMethod::Direct)? else { return Ok(SourceSize::ZERO) };
    let cached_bytes = match file.cached_bytes(&slice.range) {
        Ok(bytes) if cache::is_visible(slice.entry.attributes.uid) => Some(bytes),
        _ => None,
    };
    Ok(SourceSize { bytes: slice.bytes(), cached_bytes })
}
