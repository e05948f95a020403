//! Copying all of the source's files into the repository, with three kinds of thread.
//!
//! One thread walks the source and cuts it into slices of files. Many readers store the slices, each into a pack of its
//! own, which is an object of compressed pages. The calling thread takes their results in the walk's order, and writes
//! the index, which lists every file and where its pages are. The queues are bounded, so memory does not grow with the
//! source.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::buffers::BufferSizes;
use super::checksums::ChecksumVerifier;
use super::known_pages::KnownPageFinder;
use super::reader::{SliceReader, StoredSlice};
use super::tasks::{ReadTask, ReadTaskBatcher};
use super::walk::walk_source;
use crate::backup::context::BackupContext;
use crate::concurrency::pipeline::{self, Submitter};
use crate::host::io::buffer::Pool;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::files;
use crate::postgres::on_disk::wal::summaries::SummarizedChanges;
use crate::reporting::error::Result;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::backups::writing::index_writer::IndexWriter;
use crate::repository::format::index::IndexRef;
use crate::repository::format::manifest::Corruption;

/// The result of copying the source's files.
pub struct CopiedFiles {
    pub index: IndexRef,
    pub corruption: Corruption,
    pub elapsed: Duration,
    pub totals: CopyTotals,
}

#[derive(Default)]
pub struct CopyTotals {
    pub read_bytes: u64,
    /// What was taken over from unfinished attempts, by the position of each attempt's run in the manifest.
    pub resumed_bytes_by_run: BTreeMap<u16, u64>,
    /// The size of the files in each tablespace, by its OID.
    pub bytes_by_tablespace: BTreeMap<u32, u64>,
}

impl CopyTotals {
    /// Counts a stored slice. Its pages lie in frames, which are groups of pages that were compressed together. A
    /// resumed frame is one that an unfinished attempt had already uploaded.
    fn add(&mut self, slice: &StoredSlice) {
        self.read_bytes += slice.read_bytes;
        for frame in &slice.frames.resumed {
            *self.resumed_bytes_by_run.entry(frame.run_position).or_default() += u64::from(frame.stored_bytes);
        }
        // A file counts once, with its first slice.
        if slice.offset == 0
            && let Some(oid) = files::tablespace_of(slice.entry.path.as_bytes())
        {
            *self.bytes_by_tablespace.entry(oid).or_default() += slice.entry.bytes();
        }
    }
}

/// Stores every file that the walk finds. `wal_start` is where an online backup's WAL begins. `changes` are what WAL
/// summaries say has changed since the parent backup; without them, every page is read.
pub fn copy_files(
    context: &BackupContext,
    wal_start: Option<Lsn>,
    changes: Option<&SummarizedChanges>,
) -> Result<CopiedFiles> {
    let started = Instant::now();
    let sizes = BufferSizes::choose(&context.request.plan, context.request.is_part_size_chosen, context.expected_bytes);
    let pack_buffers = Pool::new(sizes.pack_count as usize, sizes.pack_bytes as usize);
    let verifier = ChecksumVerifier::new(context);
    let has_warned_of_buffered_reads = AtomicBool::new(false);
    let parent_files = match context.basis.parent() {
        Some(parent) => Some(context.repository.open_file_set(parent, &parent.data)?),
        None => None,
    };
    let mut index = IndexWriter::new(context.uploads, &context.basis.data_run);
    let mut totals = CopyTotals::default();

    let readers = (0..context.request.plan.readers)
        .map(|_| SliceReader::new(context, verifier.as_ref(), &sizes, &pack_buffers, &has_warned_of_buffered_reads))
        .collect();
    pipeline::run(
        "reader",
        context.uploads.abort,
        readers,
        |queue| submit_read_tasks(context, parent_files.as_ref(), changes, queue),
        |slices| record_slices(&slices, &mut index, &mut totals),
    )?;

    let corruption = match verifier {
        Some(verifier) => verifier.find_corrupt_pages(wal_start),
        None => Corruption::default(),
    };
    let index = index.finish()?;
    Ok(CopiedFiles { index, corruption, elapsed: started.elapsed(), totals })
}

/// Walks the source, and hands its slices to the readers, each with what the repository already holds of it.
fn submit_read_tasks(
    context: &BackupContext,
    parent_files: Option<&StoredFiles>,
    changes: Option<&SummarizedChanges>,
    queue: &Submitter<SliceReader>,
) -> Result<()> {
    let mut finder = KnownPageFinder::open(context, parent_files, changes)?;
    let submit = |mut task: ReadTask| {
        for slice in &mut task.slices {
            slice.known = finder.look_up(&slice.entry, &slice.range)?;
        }
        queue.submit(task)
    };
    let mut batcher = ReadTaskBatcher::new(context.read_size_bytes(), context.read_method, submit);

    let source = context.source;
    walk_source(source, &|warning| context.observer.warn(warning), &mut |dir, entry| {
        // The server may rename another file over this one. Opening it now keeps its length and its contents matched.
        let may_be_replaced = source.is_running() && entry.bytes() > 0 && files::may_be_replaced(entry.path.parent());
        if may_be_replaced { batcher.open_and_add(dir, entry) } else { batcher.add(dir, entry) }
    })?;
    batcher.flush()
}

fn record_slices(slices: &[StoredSlice], index: &mut IndexWriter, totals: &mut CopyTotals) -> Result<()> {
    for slice in slices {
        totals.add(slice);
        index.add(&slice.entry, slice.offset, &slice.frames.records)?;
    }
    Ok(())
}
