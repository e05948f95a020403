//! A backup's warnings: keeping the first of them for its manifest, and wording the one about corrupt pages.

use std::sync::{Mutex, MutexGuard};

use tiptoe_api::event::{Stage, Warning};
use tiptoe_api::plan::Plan;

use crate::reporting::observer::Observer;
use crate::repository::format::manifest::Corruption;

const MAX_RECORDED_WARNINGS: usize = 100;
const MAX_NAMED_CORRUPT_PAGES: usize = 5;

/// An observer that passes everything on to another, and keeps a copy of the first warnings.
pub struct WarningRecorder<'a> {
    inner: &'a dyn Observer,
    recorded: Mutex<Vec<Warning>>,
}

impl<'a> WarningRecorder<'a> {
    pub fn new(inner: &'a dyn Observer) -> Self {
        Self { inner, recorded: Mutex::default() }
    }

    /// Hands over the warnings that were recorded so far.
    pub fn take_warnings(&self) -> Vec<Warning> {
        std::mem::take(&mut self.lock_recorded())
    }

    fn lock_recorded(&self) -> MutexGuard<'_, Vec<Warning>> {
        self.recorded.lock().expect("no panic holds this lock")
    }
}

impl Observer for WarningRecorder<'_> {
    fn plan(&self, plan: &Plan) {
        self.inner.plan(plan);
    }

    fn stage(&self, stage: Stage) {
        self.inner.stage(stage);
    }

    fn total(&self, bytes: u64) {
        self.inner.total(bytes);
    }

    fn advance(&self, bytes: u64) {
        self.inner.advance(bytes);
    }

    fn warn(&self, warning: Warning) {
        let mut recorded = self.lock_recorded();
        if recorded.len() < MAX_RECORDED_WARNINGS {
            recorded.push(warning.clone());
        }
        self.inner.warn(warning);
    }
}

/// The warning for a backup that holds pages which fail their checksum, or `None` if it holds none.
pub fn corruption_warning(corruption: &Corruption) -> Option<Warning> {
    if corruption.pages == 0 {
        return None;
    }
    let examples = corruption.examples.iter().take(MAX_NAMED_CORRUPT_PAGES);
    let named_pages: Vec<_> = examples.map(|page| format!("{} block {}", page.path, page.block)).collect();
    let message = format!(
        "pages that fail their checksum in the database: {}, including {}; the backup holds them as they are, so \
         keep an older one and check the storage; if an extension such as pg_tde encrypts pages, pass \
         --no-page-checksums (postgres.verifyPages: false)",
        corruption.pages,
        named_pages.join(", "),
    );
    Some(Warning::new("CorruptPages", message))
}
