//! Keeping a backup's first warnings for its manifest, while passing them on.

use std::sync::Mutex;

use tiptoe_api::event::{Stage, Warning};
use tiptoe_api::plan::Plan;

use crate::reporting::observer::Observer;

const MAX_KEPT: usize = 100;

pub struct Recorder<'a> {
    inner: &'a dyn Observer,
    kept: Mutex<Vec<Warning>>,
}

impl<'a> Recorder<'a> {
    pub fn new(inner: &'a dyn Observer) -> Self {
        Self { inner, kept: Mutex::default() }
    }

    pub fn into_warnings(self) -> Vec<Warning> {
        self.kept.into_inner().expect("no panic holds this lock")
    }
}

impl Observer for Recorder<'_> {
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
        let mut kept = self.kept.lock().expect("no panic holds this lock");
        if kept.len() < MAX_KEPT {
            kept.push(warning.clone());
        }
        self.inner.warn(warning);
    }
}
