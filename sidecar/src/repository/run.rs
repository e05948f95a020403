//! One attempt at a backup: it numbers objects and uploads them in the background.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::{RecvTimeoutError, Sender, unbounded};

use super::Repository;
use super::codec::Codec;
use super::fingerprint::{FingerprintKey, Fingerprinter};
use super::names::{ClusterId, RunId};
use crate::error::Result;
use crate::pipeline::{self, Abort};
use crate::rate::RateLimit;
use crate::store::Class;

const ABORT_POLL: Duration = Duration::from_millis(200);

pub struct Run {
    pub cluster: ClusterId,
    pub id: RunId,
    pub codec: Codec,
    pub fingerprint_key: FingerprintKey,
    pub(super) fingerprinter: Fingerprinter,
    pub abort: Abort,
    next_number: AtomicU32,
    stored_bytes: AtomicU64,
    rate: RateLimit,
}

/// A run while its upload threads are alive.
pub struct Uploads<'a> {
    pub run: &'a Run,
    /// Bounded by the pools that the bodies are borrowed from.
    queue: Sender<Upload>,
}

pub(super) struct Upload {
    pub key: String,
    pub body: Bytes,
    pub class: Class,
    /// It counts against the rate limit, but others do the waiting.
    pub urgent: bool,
}

impl Run {
    pub fn new(cluster: ClusterId, codec: Codec, max_bytes_per_second: Option<u64>) -> Self {
        let fingerprint_key = FingerprintKey::generate();
        Self {
            cluster,
            id: RunId::generate(),
            codec,
            fingerprinter: Fingerprinter::new(&fingerprint_key),
            fingerprint_key,
            abort: Abort::default(),
            next_number: AtomicU32::new(0),
            stored_bytes: AtomicU64::new(0),
            rate: RateLimit::new(max_bytes_per_second),
        }
    }

    /// Packs and index objects share one sequence, so a number names one object of the run.
    pub(super) fn next_number(&self) -> u32 {
        self.next_number.fetch_add(1, Relaxed)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes.load(Relaxed)
    }

    fn put(&self, to: &Repository, Upload { key, body, class, urgent }: Upload) -> Result<()> {
        if urgent {
            self.rate.book(body.len());
        } else {
            self.rate.pay(body.len(), &self.abort)?;
        }
        self.abort.check()?;
        self.stored_bytes.fetch_add(body.len() as u64, Relaxed);
        to.store.put(&key, body, class)
    }

    /// Succeeds only when `write` has, and all that it queued is durable in the store.
    pub fn upload<T>(&self, to: &Repository, threads: u32, write: impl FnOnce(&Uploads) -> Result<T>) -> Result<T> {
        let (queue, pending) = unbounded::<Upload>();
        let (uploading, uploads_ended) = unbounded::<()>();
        let written = thread::scope(|scope| {
            // Otherwise a failed run would sit out every retry of the uploads that it no longer needs.
            pipeline::spawn(scope, "abandoner", move || {
                while uploads_ended.recv_timeout(ABORT_POLL) == Err(RecvTimeoutError::Timeout) {
                    self.abort.check().inspect_err(|_| to.store.abandon()).ok();
                }
            });
            for (pending, uploading) in std::iter::repeat_n((pending, uploading), threads as usize) {
                pipeline::spawn(scope, "uploader", move || {
                    // After a failure the bodies are still taken and dropped, which frees waiting readers.
                    for upload in pending {
                        self.abort.on_failure(self.put(to, upload));
                    }
                    drop(uploading);
                });
            }
            self.abort.on_failure(write(&Uploads { run: self, queue }))
        });
        self.abort.check().map(|()| written.expect("a failed write aborts the run"))
    }
}

impl Uploads<'_> {
    pub(super) fn send(&self, upload: Upload) -> Result<()> {
        self.queue.send(upload).expect("the upload threads outlive their queue");
        self.run.abort.check()
    }
}
