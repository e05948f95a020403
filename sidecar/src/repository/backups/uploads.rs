//! Uploading a backup's objects in the background.

use std::thread;
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::{RecvTimeoutError, Sender, unbounded};

use crate::concurrency::pipeline::{self, Abort};
use crate::concurrency::rate::RateLimit;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::store::Class;

const ABORT_POLL: Duration = Duration::from_millis(200);

pub struct Uploads<'a> {
    pub abort: &'a Abort,
    /// Bounded by the pools that the bodies are borrowed from.
    queue: Sender<Upload>,
}

pub(crate) struct Upload {
    pub key: String,
    pub body: Bytes,
    pub class: Class,
    /// It counts against the rate limit, but others do the waiting.
    pub urgent: bool,
}

impl Repository {
    /// Succeeds only when `write` has, and all that it queued is durable in the store.
    pub fn upload<T>(
        &self,
        threads: u32,
        max_bytes_per_second: Option<u64>,
        write: impl FnOnce(&Uploads) -> Result<T>,
    ) -> Result<T> {
        let (abort, rate) = (&Abort::default(), &RateLimit::new(max_bytes_per_second));
        let put = |Upload { key, body, class, urgent }| {
            if urgent {
                rate.book(body.len());
            } else {
                rate.pay(body.len(), abort)?;
            }
            abort.check().and_then(|()| self.store.put(&key, body, class))
        };
        let (queue, pending) = unbounded::<Upload>();
        let (uploading, uploads_ended) = unbounded::<()>();
        let written = thread::scope(|scope| {
            // Otherwise a failed run would sit out every retry of the uploads that it no longer needs.
            pipeline::spawn(scope, "abandoner", move || {
                while uploads_ended.recv_timeout(ABORT_POLL) == Err(RecvTimeoutError::Timeout) {
                    self.store.set_abandoned(abort.check().is_err());
                }
            });
            for (pending, uploading) in std::iter::repeat_n((pending, uploading), threads as usize) {
                pipeline::spawn(scope, "uploader", move || {
                    // After a failure the bodies are still taken and dropped, which frees waiting readers.
                    for upload in pending {
                        abort.on_failure(put(upload));
                    }
                    drop(uploading);
                });
            }
            abort.on_failure(write(&Uploads { abort, queue }))
        });
        self.store.set_abandoned(false);
        abort.check().map(|()| written.expect("a failed write aborts the run"))
    }
}

impl Uploads<'_> {
    pub(crate) fn send(&self, upload: Upload) -> Result<()> {
        self.queue.send(upload).expect("the upload threads outlive their queue");
        self.abort.check()
    }
}
