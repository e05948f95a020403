//! Fetching pages before they are read, on threads of its own, so that a scan does not wait for each request in turn.
//!
//! All that is fetched here is a guess. A failure is ignored, and is met again by whoever really reads the page.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};

use super::deferred_file::DeferredFile;
use super::lock;
use super::source::SPAN_PAGES;

const THREADS: usize = 16;
const MAX_QUEUED: usize = 4096;
/// A read counts as part of a scan if this many pages before it are present.
const MIN_SCANNED_PAGES: u64 = 64;
/// A scan is kept this many spans of 2 MiB ahead at most.
const MAX_SPANS_AHEAD: u64 = THREADS as u64;

struct Prefetch {
    file: Arc<DeferredFile>,
    pages: Range<u64>,
}

/// A file's path, and the first of the pages that were asked for.
type PrefetchKey = (PathBuf, u64);

pub struct ReadAhead {
    queue: Sender<Prefetch>,
    /// What is in the queue or being fetched.
    unfinished: Arc<Mutex<HashSet<PrefetchKey>>>,
}

impl Prefetch {
    fn key(&self) -> PrefetchKey {
        (self.file.path.clone(), self.pages.start)
    }
}

impl ReadAhead {
    /// Starts the threads, which end when this is dropped.
    pub fn start() -> Self {
        let (queue, queued) = bounded::<Prefetch>(MAX_QUEUED);
        let unfinished = Arc::<Mutex<HashSet<_>>>::default();
        for _ in 0..THREADS {
            let queued = queued.clone();
            let unfinished = unfinished.clone();
            std::thread::spawn(move || {
                for prefetch in queued {
                    prefetch.file.fetch(prefetch.pages.clone(), Duration::ZERO).ok();
                    lock(&unfinished).remove(&prefetch.key());
                }
            });
        }
        Self { queue, unfinished }
    }

    /// Notes that `pages` are being read. If that continues a scan, it asks for twice as much as has been scanned.
    pub fn notice_read(&self, file: &Arc<DeferredFile>, pages: &Range<u64>) {
        if file.absent_bytes() == 0 {
            return;
        }
        let scanned_pages = file.present_before(pages.start, MAX_SPANS_AHEAD * SPAN_PAGES / 2);
        if scanned_pages < MIN_SCANNED_PAGES {
            return;
        }
        let first_span = pages.end / SPAN_PAGES;
        let last_span = (pages.end + 2 * scanned_pages) / SPAN_PAGES;
        for span in first_span..=last_span {
            if let Some(prefetch) = self.begin(file, span * SPAN_PAGES..(span + 1) * SPAN_PAGES)
                && let Err(refused) = self.queue.try_send(prefetch)
            {
                lock(&self.unfinished).remove(&refused.into_inner().key());
            }
        }
    }

    /// Asks for `pages`, and waits if much has been asked for already.
    pub fn request(&self, file: &Arc<DeferredFile>, pages: Range<u64>) {
        if let Some(prefetch) = self.begin(file, pages) {
            self.queue.send(prefetch).expect("the threads outlive the queue");
        }
    }

    /// Returns `None` if the pages are present, or have been asked for.
    fn begin(&self, file: &Arc<DeferredFile>, pages: Range<u64>) -> Option<Prefetch> {
        if file.is_present(pages.clone()) {
            return None;
        }
        let prefetch = Prefetch { file: file.clone(), pages };
        lock(&self.unfinished).insert(prefetch.key()).then_some(prefetch)
    }
}
