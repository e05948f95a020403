//! Grouping windows into tasks, and their frames into ranges of packs.
//!
//! An incremental holds a little of every window. So that this does not take a request for each, tasks are planned
//! in batches, within which they share small ranges: the first to need one fetches it, and the last frees it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use tiptoe_api::plan::{RESTORE_FETCH_BYTES, RESTORE_SHARED_BYTES};
use tiptoe_api::size::MIB;

use super::write_ranges::Window;
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::Result;
use crate::repository::backups::stored::StoredFiles;
use crate::repository::format::frame::{Frame, Pack};
use crate::store::RANGE_SLACK_BYTES;

const TASK_RAW_BYTES: u64 = 64 * MIB;
const BATCH_TASKS: usize = 64;
/// A range stops taking other tasks' frames at this size.
const SHARED_RANGE_BYTES: u64 = MIB;

/// A range of one pack.
#[derive(Default)]
pub struct Span {
    /// Final once its batch is handed out.
    range: Mutex<Range<u64>>,
    is_claimed: AtomicBool,
    /// With where in the buffer the range starts.
    fetched: OnceLock<Result<(AlignedBuf, usize)>>,
}

impl Span {
    fn range(&self) -> MutexGuard<'_, Range<u64>> {
        self.range.lock().expect("no panic holds this lock")
    }

    /// Fetches it unless another thread has begun to. Threads that need the same spans in the same order would
    /// otherwise all wait for one request at a time.
    pub fn prefetch(&self, source: &StoredFiles, frame: &Frame) -> Result<()> {
        if self.is_claimed.swap(true, Relaxed) { Ok(()) } else { self.stored(source, frame).map(drop) }
    }

    pub fn stored(&self, source: &StoredFiles, frame: &Frame) -> Result<&[u8]> {
        let range = self.range().clone();
        let fetch = || {
            let len = (range.end - range.start) as usize;
            let mut buffer = AlignedBuf::new(len + RANGE_SLACK_BYTES);
            let address = source.fetch(frame.pack, range.start, len, &mut buffer)?.as_ptr().addr();
            let start = address - buffer.as_ptr().addr();
            Ok((buffer, start))
        };
        let (buffer, start) = self.fetched.get_or_init(fetch).as_ref().map_err(Clone::clone)?;
        Ok(&buffer[start + (u64::from(frame.pack_offset) - range.start) as usize..][..frame.stored_bytes as usize])
    }
}

#[derive(Default)]
pub struct Task<'a> {
    /// Each with the span of each of its parts.
    pub windows: Vec<(Window<'a>, Vec<Arc<Span>>)>,
    stored_bytes: u64,
    raw_bytes: u64,
}

pub struct Grouper<'a, S> {
    submit: S,
    max_gap_bytes: u64,
    /// A task's files are all open at once.
    task_windows: usize,
    batch: Vec<Task<'a>>,
    task: Task<'a>,
    /// The file set that the batch is of.
    source: Option<&'a StoredFiles<'a>>,
    /// Each pack's latest span, and the task in the batch that began it.
    spans: HashMap<Pack, (Arc<Span>, usize)>,
    shared_bytes: u64,
    fetched_bytes: u64,
}

impl<'a, S: FnMut(Task<'a>) -> Result<()>> Grouper<'a, S> {
    pub fn new(max_gap_bytes: u64, task_windows: usize, submit: S) -> Self {
        let (batch, task, spans) = Default::default();
        Self {
            submit,
            max_gap_bytes,
            task_windows,
            batch,
            task,
            source: None,
            spans,
            shared_bytes: 0,
            fetched_bytes: 0,
        }
    }

    pub fn add(&mut self, window: Window<'a>) -> Result<()> {
        if self.source.replace(window.file.source).is_some_and(|last| !std::ptr::eq(last, window.file.source)) {
            self.flush()?;
        }
        let spans = window.parts.iter().map(|part| self.span_for(&part.frame)).collect();
        self.task.raw_bytes += window.len() as u64;
        self.task.windows.push((window, spans));
        let Task { windows, stored_bytes, raw_bytes } = &self.task;
        if *stored_bytes >= RESTORE_FETCH_BYTES / 2
            || *raw_bytes >= TASK_RAW_BYTES
            || windows.len() == self.task_windows
        {
            self.batch.push(std::mem::take(&mut self.task));
            // The end of one batch overlaps the start of the next.
            if self.shared_bytes >= RESTORE_SHARED_BYTES / 2 || self.batch.len() == BATCH_TASKS {
                return self.flush();
            }
        }
        Ok(())
    }

    fn span_for(&mut self, frame: &Frame) -> Arc<Span> {
        let (wanted, task) = (u64::from(frame.pack_offset)..frame.pack_end(), self.batch.len());
        let len = |range: &Range<u64>| range.end - range.start;
        let join = |range: &Range<u64>| range.start.min(wanted.start)..range.end.max(wanted.end);
        let fits = |(span, first_task): &&(Arc<Span>, usize)| {
            let (range, limit) =
                (span.range(), if *first_task == task { RESTORE_FETCH_BYTES } else { SHARED_RANGE_BYTES });
            len(&join(&range)) <= (len(&range) + len(&wanted) + self.max_gap_bytes).min(limit.max(len(&range)))
        };
        let span = self.spans.get(&frame.pack).filter(fits).map(|(span, _)| span.clone()).unwrap_or_else(|| {
            let span = Arc::new(Span { range: Mutex::new(wanted.start..wanted.start), ..Span::default() });
            self.spans.insert(frame.pack, (span.clone(), task));
            span
        });
        let before = span.range().clone();
        let added = len(&join(&before)) - len(&before);
        *span.range() = join(&before);
        self.fetched_bytes += added;
        self.task.stored_bytes += added;
        self.shared_bytes += if len(&before) < SHARED_RANGE_BYTES { added } else { 0 };
        span
    }

    fn flush(&mut self) -> Result<()> {
        self.spans.clear();
        self.shared_bytes = 0;
        self.batch.drain(..).chain([std::mem::take(&mut self.task)]).try_for_each(&mut self.submit)
    }

    /// Returns the bytes of all the ranges.
    pub fn finish(mut self) -> Result<u64> {
        self.flush().map(|()| self.fetched_bytes)
    }
}
