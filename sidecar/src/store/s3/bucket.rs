//! The handle on one repository in a bucket, and the one place where requests are timed out and repeated.
//!
//! An *attempt* is one try at a whole call, which may be several requests, such as a PUT and the HEAD that confirms it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use aws_sdk_s3::Client;

use super::client::RotatingClient;
use super::error::{S3Error, S3Result};
use super::seaweedfs::OldSeaweedDetector;
use crate::reporting::error::{Failure, Result};
use crate::store::location::{BucketService, Location};
use crate::store::options::StoreOptions;
use crate::store::patience::Patience;

/// A store under a prefix of an S3 bucket.
pub struct S3Store {
    client: Mutex<RotatingClient>,
    pub(super) bucket: String,
    /// This goes before every key. It is empty, or ends in a slash.
    pub(super) prefix: String,
    pub(super) location: Location,
    pub(super) options: StoreOptions,
    pub(super) patience: Patience,
    /// This is set once any answer has named a version.
    pub(super) has_shown_versions: AtomicBool,
    /// This is set once the store has shown that it has no `DeleteObjects`.
    pub(super) lacks_batch_delete: AtomicBool,
    pub(super) old_seaweedfs: OldSeaweedDetector,
}

impl S3Store {
    /// Builds the client, and sends nothing to the bucket. `prefix` has no slash at either end.
    pub fn new(bucket: &str, prefix: &str, options: &StoreOptions) -> Result<Self> {
        Ok(Self {
            client: Mutex::new(RotatingClient::new(options)?),
            bucket: bucket.to_owned(),
            prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
            location: Location::Bucket {
                service: BucketService::S3,
                bucket: bucket.to_owned(),
                prefix: prefix.to_owned(),
            },
            options: options.clone(),
            patience: Patience::new(options),
            has_shown_versions: AtomicBool::new(false),
            lacks_batch_delete: AtomicBool::new(false),
            old_seaweedfs: OldSeaweedDetector::default(),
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
        let time_limit = self.patience.time_limit(body_bytes);
        let mut attempts_made = 0;
        let mut has_changed_region = false;
        loop {
            let client = self.current_client();
            let error = match self.patience.wait_for(time_limit, attempt(&client))? {
                Some(Ok(output)) => return Ok(output),
                Some(Err(error)) => error,
                None => S3Error::no_answer_within(time_limit),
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
                    self.patience.back_off(attempts_made)?;
                }
                error => return Err(error),
            }
        }
    }

    /// Takes note of the version that an answer has named, if any.
    pub(super) fn note_version(&self, version_id: Option<&str>) {
        if version_id.is_some() {
            self.has_shown_versions.store(true, Relaxed);
        }
    }

    /// Waits for `work` for one timeout at most.
    ///
    /// A download may be allowed an hour for the size that it could have, but never that long a silence.
    pub(super) async fn within_one_timeout<T>(&self, work: impl Future<Output = T>) -> S3Result<T> {
        let timeout = self.options.timeout;
        tokio::time::timeout(timeout, work).await.map_err(|_elapsed| S3Error::no_answer_within(timeout))
    }
}
