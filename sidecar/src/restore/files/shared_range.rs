//! A range of a pack that several download threads may need, and that is fetched only once.
//!
//! A *pack* is a stored object that holds *frames*, which are compressed groups of pages. The range lives in an `Arc`:
//! the first thread to need it fetches it, and the last to drop it frees its memory.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

use crate::reporting::error::{Failure, Result};
use crate::repository::backups::reading::pack_range::{FetchedRange, JoinLimits, PackRange};
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::frame::Frame;

pub struct SharedPackRange {
    /// This grows while tasks are planned, and is final before any thread gets a task that needs it.
    range: Mutex<PackRange>,
    is_prefetch_started: AtomicBool,
    fetched: OnceLock<Result<FetchedRange>>,
}

/// How a range changed when it took in a frame.
pub struct RangeGrowth {
    pub previous_bytes: u64,
    pub added_bytes: u64,
}

impl SharedPackRange {
    pub fn new(range: PackRange) -> Self {
        Self { range: Mutex::new(range), is_prefetch_started: AtomicBool::new(false), fetched: OnceLock::new() }
    }

    /// Extends the range to cover `frame`. Returns `None`, and changes nothing, if the limits forbid that.
    pub fn try_extend(&self, frame: &Frame, limits: JoinLimits) -> Option<RangeGrowth> {
        let mut range = self.lock_range();
        let previous_bytes = range.bytes();
        *range = range.joined_with(frame, limits)?;
        Some(RangeGrowth { previous_bytes, added_bytes: range.bytes() - previous_bytes })
    }

    /// Fetches the range, but returns at once if another thread has begun to. Threads that need the same ranges in the
    /// same order would otherwise all wait for one request at a time.
    pub fn prefetch(&self, source: &StoredFiles) -> Result<()> {
        let was_started = self.is_prefetch_started.swap(true, Relaxed);
        if !was_started {
            self.get_or_fetch(source)?;
        }
        Ok(())
    }

    /// Returns the range's bytes, and fetches them or waits for the thread that does, if need be.
    pub fn get_or_fetch(&self, source: &StoredFiles) -> Result<&FetchedRange> {
        let outcome = self.fetched.get_or_init(|| {
            let range = *self.lock_range();
            source.fetch_range(range, range.allocate_buffer())
        });
        outcome.as_ref().map_err(Failure::clone)
    }

    fn lock_range(&self) -> MutexGuard<'_, PackRange> {
        self.range.lock().expect("no panic holds this lock")
    }
}
