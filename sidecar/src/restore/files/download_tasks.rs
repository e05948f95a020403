//! Grouping write ranges into tasks for the download threads, and planning the requests that fetch their pages.
//!
//! A *write range* is a few megabytes of one file. Its pages lie in *frames*, which are stored in objects called
//! *packs*, and one request fetches a range of a pack that holds many frames.
//!
//! An incremental backup holds a little of every write range. So that this does not take a request for each, tasks are
//! planned in *batches*, within which they share small ranges of packs. No task is handed out before its batch is
//! complete, because those ranges grow until then.

use std::collections::HashMap;
use std::sync::Arc;

use tiptoe_api::plan::{RESTORE_FETCH_BYTES, RESTORE_SHARED_BYTES};
use tiptoe_api::size::MIB;

use super::shared_range::{RangeGrowth, SharedPackRange};
use super::write_ranges::WriteRange;
use crate::reporting::error::Result;
use crate::repository::backups::reading::pack_range::{JoinLimits, PackRange};
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::frame::{Frame, PackId};

/// A task is full once it fetches this much.
const FULL_TASK_FETCH_BYTES: u64 = RESTORE_FETCH_BYTES / 2;
/// A task is also full once its write ranges are this long, however little it fetches for them.
const FULL_TASK_WRITE_BYTES: u64 = 64 * MIB;
const MAX_TASKS_PER_BATCH: usize = 64;
/// A batch may use half of the memory for shared ranges, since the end of one overlaps the start of the next.
const FULL_BATCH_SHARED_BYTES: u64 = RESTORE_SHARED_BYTES / 2;
/// A range of a pack stops taking other tasks' frames at this size.
const MAX_SHARED_RANGE_BYTES: u64 = MIB;

/// The work that one download thread takes at a time.
#[derive(Default)]
pub struct DownloadTask<'a> {
    pub(super) writes: Vec<PlannedWrite<'a>>,
    /// How much its frames added to the ranges to fetch.
    fetch_bytes: u64,
    /// The length of all its write ranges.
    write_bytes: u64,
}

/// A write range, and the requests that fetch its frames.
pub(super) struct PlannedWrite<'a> {
    pub write_range: WriteRange<'a>,
    /// For each frame of the write range, in the same order, this has the range of a pack that holds it.
    pub pack_ranges: Vec<Arc<SharedPackRange>>,
}

/// The latest range of one pack, which later frames may join.
struct GrowingRange {
    range: Arc<SharedPackRange>,
    /// The position in the batch of the task that began it.
    first_task: usize,
}

/// Takes write ranges in order, and hands tasks to `submit` in the same order.
pub struct DownloadPlanner<'a, Submit> {
    submit: Submit,
    max_gap_bytes: u64,
    /// This is bounded because a task's files are all open at once.
    max_writes_per_task: usize,
    /// The full tasks of the batch that is being planned.
    batch: Vec<DownloadTask<'a>>,
    open_task: DownloadTask<'a>,
    /// The file set that the batch restores. A pack's ID has a meaning only within one file set.
    source: Option<&'a StoredFiles<'a>>,
    growing_ranges: HashMap<PackId, GrowingRange>,
    /// How much of what the batch fetches may be shared between tasks, and so stay in memory for longer than one.
    batch_shared_bytes: u64,
    total_fetch_bytes: u64,
}

impl<'a, Submit: FnMut(DownloadTask<'a>) -> Result<()>> DownloadPlanner<'a, Submit> {
    /// A request may fetch up to `max_gap_bytes` in vain between two frames.
    pub fn new(max_gap_bytes: u64, max_writes_per_task: usize, submit: Submit) -> Self {
        Self {
            submit,
            max_gap_bytes,
            max_writes_per_task,
            batch: Vec::new(),
            open_task: DownloadTask::default(),
            source: None,
            growing_ranges: HashMap::new(),
            batch_shared_bytes: 0,
            total_fetch_bytes: 0,
        }
    }

    /// Adds a write range to the open task, and submits the batch if that completes it.
    pub fn add(&mut self, write_range: WriteRange<'a>) -> Result<()> {
        let source = write_range.file.source;
        let previous_source = self.source.replace(source);
        if previous_source.is_some_and(|previous| !std::ptr::eq(previous, source)) {
            self.submit_batch()?;
        }

        let mut pack_ranges = Vec::with_capacity(write_range.frames.len());
        for wanted in &write_range.frames {
            pack_ranges.push(self.plan_fetch(&wanted.frame));
        }
        self.open_task.write_bytes += write_range.len() as u64;
        self.open_task.writes.push(PlannedWrite { write_range, pack_ranges });

        if self.is_task_full() {
            self.batch.push(std::mem::take(&mut self.open_task));
            if self.is_batch_full() {
                self.submit_batch()?;
            }
        }
        Ok(())
    }

    /// Submits the last tasks, and returns how many bytes all the tasks fetch.
    pub fn finish(mut self) -> Result<u64> {
        self.submit_batch()?;
        Ok(self.total_fetch_bytes)
    }

    fn is_task_full(&self) -> bool {
        self.open_task.fetch_bytes >= FULL_TASK_FETCH_BYTES
            || self.open_task.write_bytes >= FULL_TASK_WRITE_BYTES
            || self.open_task.writes.len() == self.max_writes_per_task
    }

    fn is_batch_full(&self) -> bool {
        self.batch_shared_bytes >= FULL_BATCH_SHARED_BYTES || self.batch.len() == MAX_TASKS_PER_BATCH
    }

    /// Returns the range that will fetch `frame`: the latest range of its pack if the frame may join it, or a new one.
    fn plan_fetch(&mut self, frame: &Frame) -> Arc<SharedPackRange> {
        let current_task = self.batch.len();
        if let Some(growing) = self.growing_ranges.get(&frame.pack) {
            let is_own_range = growing.first_task == current_task;
            let max_range_bytes = if is_own_range { RESTORE_FETCH_BYTES } else { MAX_SHARED_RANGE_BYTES };
            let limits = JoinLimits { max_gap_bytes: self.max_gap_bytes, max_range_bytes };
            if let Some(growth) = growing.range.try_extend(frame, limits) {
                let range = growing.range.clone();
                self.count_growth(growth);
                return range;
            }
        }
        let frame_range = PackRange::of_frame(frame);
        let range = Arc::new(SharedPackRange::new(frame_range));
        self.growing_ranges.insert(frame.pack, GrowingRange { range: range.clone(), first_task: current_task });
        self.count_growth(RangeGrowth { previous_bytes: 0, added_bytes: frame_range.bytes() });
        range
    }

    fn count_growth(&mut self, growth: RangeGrowth) {
        self.total_fetch_bytes += growth.added_bytes;
        self.open_task.fetch_bytes += growth.added_bytes;
        if growth.previous_bytes < MAX_SHARED_RANGE_BYTES {
            self.batch_shared_bytes += growth.added_bytes;
        }
    }

    /// Submits the full tasks and then the open one, and starts a new batch.
    fn submit_batch(&mut self) -> Result<()> {
        // The planner lets go of the ranges first, so that the last task to use one frees it.
        self.growing_ranges.clear();
        self.batch_shared_bytes = 0;
        self.batch.push(std::mem::take(&mut self.open_task));
        for task in self.batch.drain(..) {
            (self.submit)(task)?;
        }
        Ok(())
    }
}
