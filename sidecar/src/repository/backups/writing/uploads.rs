//! Uploading a backup's objects on background threads.
//!
//! The first failure, of an upload or of the code that queues them, stops all the rest.

use std::thread;
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};

use crate::concurrency::pipeline::{self, Abort};
use crate::concurrency::rate::RateLimit;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::store::{ObjectClass, Store};

const ABORT_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Takes the objects that are to be uploaded.
pub struct UploadQueue<'a> {
    /// The first failure of the backup, which every thread of it watches.
    pub abort: &'a Abort,
    /// The channel needs no bound of its own, since the bodies are borrowed from pools of a fixed size.
    sender: Sender<ObjectUpload>,
}

pub(super) struct ObjectUpload {
    pub key: String,
    pub body: Bytes,
    pub class: ObjectClass,
    pub priority: UploadPriority,
}

#[derive(Clone, Copy)]
pub(super) enum UploadPriority {
    /// The upload waits until the rate limit allows it.
    Normal,
    /// The upload counts against the rate limit, but others do the waiting.
    Urgent,
}

impl UploadQueue<'_> {
    /// Queues an object without waiting. Fails if the backup has failed already.
    pub(super) fn push(&self, upload: ObjectUpload) -> Result<()> {
        self.sender.send(upload).expect("the upload threads outlive their queue");
        self.abort.check()
    }
}

impl Repository {
    /// Runs `write` while `threads` threads upload what it queues. Succeeds only when `write` has, and all that it
    /// queued is durable in the store.
    pub fn with_uploads<T>(
        &self,
        threads: u32,
        max_bytes_per_second: Option<u64>,
        write: impl FnOnce(&UploadQueue) -> Result<T>,
    ) -> Result<T> {
        let abort = &Abort::default();
        let uploader = &ObjectUploader { store: self.store(), abort, rate: RateLimit::new(max_bytes_per_second) };
        let (sender, queued) = unbounded();
        // Nothing is sent on this channel. It closes when the last upload thread drops its sender.
        let (thread_alive, threads_ended) = unbounded::<()>();

        let written = thread::scope(|scope| {
            pipeline::spawn(scope, "abandoner", move || uploader.abandon_requests_on_failure(&threads_ended));
            for (queued, thread_alive) in std::iter::repeat_n((queued, thread_alive), threads as usize) {
                pipeline::spawn(scope, "uploader", move || {
                    uploader.upload_until_closed(queued);
                    drop(thread_alive);
                });
            }
            // The queue closes at the end of this block, which lets the upload threads end.
            let queue = UploadQueue { abort, sender };
            abort.on_failure(write(&queue))
        });
        self.store.set_abandoned(false);
        abort.check()?;
        Ok(written.expect("a failed write aborts the run"))
    }
}

/// What the background threads share.
struct ObjectUploader<'a> {
    store: &'a dyn Store,
    abort: &'a Abort,
    rate: RateLimit,
}

impl ObjectUploader<'_> {
    fn upload_until_closed(&self, queued: Receiver<ObjectUpload>) {
        // After a failure the bodies are still taken and dropped, which frees the readers that wait for their buffers.
        for upload in queued {
            self.abort.on_failure(self.upload(upload));
        }
    }

    fn upload(&self, upload: ObjectUpload) -> Result<()> {
        match upload.priority {
            UploadPriority::Normal => self.rate.pay(upload.body.len(), self.abort)?,
            UploadPriority::Urgent => {
                self.rate.book(upload.body.len());
            }
        }
        self.abort.check()?;
        self.store.put(&upload.key, upload.body, upload.class)
    }

    /// Until the upload threads have ended, makes the store's requests fail at once if the backup has failed. Otherwise
    /// it would sit out every retry of the uploads that it no longer needs.
    fn abandon_requests_on_failure(&self, threads_ended: &Receiver<()>) {
        while threads_ended.recv_timeout(ABORT_POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let has_failed = self.abort.check().is_err();
            self.store.set_abandoned(has_failed);
        }
    }
}
