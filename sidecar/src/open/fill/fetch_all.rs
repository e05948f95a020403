//! Fetching every page that a directory still lacks, while it is in use.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, bounded};
use tiptoe_api::event::Stage;

use crate::concurrency::pipeline::{self, Abort};
use crate::open::pages::deferred_file::DeferredFile;
use crate::open::pages::directory::LazyDirectory;
use crate::open::pages::page_set::PAGE;
use crate::open::pages::source::SPAN_PAGES;
use crate::open::prepare::OpenContext;
use crate::reporting::error::{Failure, Reason, Result};

/// A crash loses about this much of the work.
const SYNC_INTERVAL: Duration = Duration::from_secs(2);
/// Each thread holds about 4 MiB.
const MAX_THREADS: u32 = 32;

/// Fetches all that is absent. A part that is damaged fails it only at the end, so that all the rest is there. Any other
/// failure ends it at once, and a later call goes on from there. It also fails once `is_abandoned` says so.
pub fn fetch_all(context: &OpenContext, directory: &LazyDirectory, is_abandoned: &dyn Fn() -> bool) -> Result<()> {
    let files = directory.deferred_under(Path::new(""));
    context.observer.total(files.iter().map(|file| file.bytes).sum());
    context.observer.stage(Stage::Copying);
    let spans = Mutex::new(files.into_iter().flat_map(spans_of));
    let next_span = || spans.lock().expect("no panic holds this lock").next();
    let damage = Abort::default();
    let abort = Abort::default();

    std::thread::scope(|scope| {
        // Nothing is sent on this. It closes when the last thread has ended.
        let (is_working, all_done) = bounded::<()>(0);
        for _ in 0..context.downloads.min(MAX_THREADS) {
            let is_working = is_working.clone();
            pipeline::spawn(scope, "fill", || {
                while let (Ok(()), Some(span)) = (abort.check(), next_span()) {
                    let outcome = span.fetch(context);
                    let is_damage = outcome.as_ref().is_err_and(|failure| failure.reason.is_damage());
                    if is_damage { &damage } else { &abort }.on_failure(outcome);
                }
                drop(is_working);
            });
        }
        drop(is_working);
        while all_done.recv_timeout(SYNC_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            abort.on_failure(directory.sync_new_pages());
            if is_abandoned() {
                abort.on_failure::<()>(Err(Failure::new(Reason::Terminated, "the fill was stopped", "mount it again")));
            }
        }
    });
    abort.check()?;
    damage.check()
}

/// As much of a file as one request fetches.
struct FileSpan {
    file: Arc<DeferredFile>,
    pages: Range<u64>,
}

fn spans_of(file: Arc<DeferredFile>) -> impl Iterator<Item = FileSpan> {
    let first_pages = (0..file.page_count()).step_by(SPAN_PAGES as usize);
    first_pages.map(move |first| FileSpan { file: file.clone(), pages: first..first + SPAN_PAGES })
}

impl FileSpan {
    fn fetch(&self, context: &OpenContext) -> Result<()> {
        if !self.file.is_unlinked() {
            self.file.fetch(self.pages.clone(), context.stall_timeout)?;
        }
        context.observer.advance(self.file.bytes.min(self.pages.end * PAGE) - self.pages.start * PAGE);
        Ok(())
    }
}
