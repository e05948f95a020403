//! The handle on one repository in a bucket, and the one place where requests are timed out and repeated.
//!
//! An *attempt* is one try at a whole call, which may be several requests, such as a PUT and the HEAD that confirms it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use aws_sdk_s3::Client;
use tiptoe_api::size::MIB;
use tokio::sync::watch;

use super::client::{RotatingClient, S3Options};
use super::error::{S3Error, S3Result};
use crate::concurrency::runtime;
use crate::host::random;
use crate::reporting::error::{Failure, Result};
use crate::store::location::Location;

/// The size to state for a request that moves no object's contents.
pub(super) const NO_BODY_BYTES: u64 = 0;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// An attempt gets one more timeout for each this many bytes that it moves.
const BYTES_PER_TIMEOUT: u64 = 16 * MIB;

/// A store under a prefix of an S3 bucket.
pub struct S3Store {
    client: Mutex<RotatingClient>,
    pub(super) bucket: String,
    /// This goes before every key. It is empty, or ends in a slash.
    pub(super) prefix: String,
    pub(super) location: Location,
    pub(super) options: S3Options,
    /// While this is true, every attempt and every wait between attempts fails at once.
    pub(super) is_abandoned: watch::Sender<bool>,
    /// This is set once the store has shown that it has no `DeleteObjects`.
    pub(super) lacks_batch_delete: AtomicBool,
}

impl S3Store {
    /// Builds the client, and sends nothing to the bucket. `prefix` has no slash at either end.
    pub fn new(bucket: &str, prefix: &str, options: &S3Options) -> Result<Self> {
        Ok(Self {
            client: Mutex::new(RotatingClient::new(options)?),
            bucket: bucket.to_owned(),
            prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
            location: Location::S3 { bucket: bucket.to_owned(), prefix: prefix.to_owned() },
            options: options.clone(),
            is_abandoned: watch::Sender::new(false),
            lacks_batch_delete: AtomicBool::new(false),
        })
    }

    /// Returns the client with the latest keys and certificates.
    pub(super) fn current_client(&self) -> Arc<Client> {
        self.lock_client().current()
    }

    fn lock_client(&self) -> MutexGuard<'_, RotatingClient> {
        self.client.lock().expect("no panic holds this lock")
    }

    /// Turns a key within the repository into a key within the bucket.
    pub(super) fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Makes the failure that reads "cannot `verb` s3://bucket/prefix/`key`", followed by the cause.
    pub(super) fn failure(&self, verb: &str, key: &str, error: S3Error) -> Failure {
        error.into_failure(&format!("{verb} {}/{key}", self.location))
    }

    /// Runs `attempt`, which moves up to `body_bytes`, until it succeeds or fails in a way that a repeat cannot mend.
    ///
    /// A transient error is tried again after a growing pause, until the attempts are used up. An attempt that went to
    /// the wrong region, or that was refused with keys or certificates that have been rotated, is repeated at once.
    pub(super) fn retry<T>(
        &self,
        body_bytes: u64,
        mut attempt: impl AsyncFnMut(&Client) -> S3Result<T>,
    ) -> S3Result<T> {
        let time_limit = self.options.timeout * (1 + (body_bytes / BYTES_PER_TIMEOUT) as u32);
        let mut attempts_made = 0;
        let mut backoff = FIRST_BACKOFF;
        let mut has_changed_region = false;
        loop {
            let client = self.current_client();
            let timed_attempt = async { tokio::time::timeout(time_limit, attempt(&client)).await };
            let error = match self.block_on_unless_abandoned(timed_attempt)? {
                Ok(Ok(output)) => return Ok(output),
                Ok(Err(error)) => error,
                Err(_elapsed) => S3Error::no_answer_within(time_limit),
            };
            attempts_made += 1;
            match error {
                S3Error::BucketInOtherRegion(region) if !has_changed_region => {
                    self.lock_client().move_to_region(region);
                    has_changed_region = true;
                }
                error if error.is_refusal() && self.lock_client().has_replaced(&client) => continue,
                error if error.is_transient() && attempts_made < self.options.attempts => {
                    tracing::info!(attempt = attempts_made, "{}; retrying", error.into_failure("finish an S3 request"));
                    self.sleep_with_jitter(backoff)?;
                    backoff = (backoff * 2).min(MAX_BACKOFF);
                }
                error => return Err(error),
            }
        }
    }

    /// Sleeps for between a half and the whole of `backoff`, so that requests that failed together do not return so.
    fn sleep_with_jitter(&self, backoff: Duration) -> S3Result<()> {
        let [random_byte] = random::bytes::<1>();
        let pause = backoff.mul_f64(0.5 + f64::from(random_byte) / 512.0);
        self.block_on_unless_abandoned(async { tokio::time::sleep(pause).await })
    }

    /// Waits for `work`, and fails only if the store is abandoned first.
    fn block_on_unless_abandoned<T>(&self, work: impl Future<Output = T>) -> S3Result<T> {
        let mut abandonment = self.is_abandoned.subscribe();
        runtime::block_on(async {
            tokio::select! {
                output = work => Ok(output),
                _ = abandonment.wait_for(|is_abandoned| *is_abandoned) => {
                    Err(S3Error::transient("the request was abandoned"))
                }
            }
        })
    }

    /// Waits for `work` for one timeout at most.
    ///
    /// A download may be allowed an hour for the size that it could have, but never that long a silence.
    pub(super) async fn within_one_timeout<T>(&self, work: impl Future<Output = T>) -> S3Result<T> {
        let timeout = self.options.timeout;
        tokio::time::timeout(timeout, work).await.map_err(|_elapsed| S3Error::no_answer_within(timeout))
    }
}
