//! A run that is being written.
//!
//! A *run* is the objects that one attempt at a backup writes under one random name. They are kept or deleted
//! together. Many threads write to one run at once.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::uploads::{ObjectUpload, UploadQueue};
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::format::encoding::codec::Codec;
use crate::repository::format::encoding::coder::Coder;
use crate::repository::format::encoding::fingerprint::{FingerprintKey, Fingerprinter};
use crate::repository::format::names::{ClusterId, KeyId, RunId};
use crate::repository::format::run::RunRef;

/// What a backup decides about a run before it starts it.
pub struct RunSettings<'a> {
    pub cluster: &'a ClusterId,
    pub id: RunId,
    /// The place that the run will have in its manifest's list of runs.
    pub position: u16,
    /// How to compress the files' data.
    pub codec: Codec,
    /// Whether pages go through the page transform first, which the repository's format must allow.
    pub transforms_pages: bool,
    pub fingerprint_key: &'a FingerprintKey,
}

pub struct Run {
    pub cluster: ClusterId,
    pub id: RunId,
    /// The place that it will have in its manifest's list of runs, by which its index refers to it.
    pub position: u16,
    /// The key that it is encrypted with, if the repository is encrypted.
    pub data_key: Option<KeyId>,
    pub(super) fingerprinter: Fingerprinter,
    pub(super) codec: Codec,
    pub(super) transforms_pages: bool,
    pub(super) coder: Coder,
    object_count: AtomicU32,
    queued_bytes: AtomicU64,
}

impl Repository {
    /// Prepares a run that is encrypted with the newest data key, if there is one. This stores nothing yet.
    pub fn start_run(&self, settings: RunSettings) -> Result<Run> {
        let data_key = self.key_for_writing();
        let coder = self.run_coder(settings.cluster, &settings.id, data_key.as_ref())?;
        Ok(Run {
            cluster: settings.cluster.clone(),
            id: settings.id,
            position: settings.position,
            data_key,
            fingerprinter: Fingerprinter::new(settings.fingerprint_key),
            codec: settings.codec,
            transforms_pages: settings.transforms_pages,
            coder,
            object_count: AtomicU32::new(0),
            queued_bytes: AtomicU64::new(0),
        })
    }
}

impl Run {
    /// Packs and index objects share one sequence, so a number names one object of the run.
    pub(super) fn take_object_number(&self) -> u32 {
        self.object_count.fetch_add(1, Relaxed)
    }

    /// Counts an object towards the run's size, and queues it for upload.
    pub(super) fn queue_upload(&self, uploads: &UploadQueue, upload: ObjectUpload) -> Result<()> {
        self.queued_bytes.fetch_add(upload.body.len() as u64, Relaxed);
        uploads.push(upload)
    }

    /// Describes what the run holds so far, as a manifest names it.
    pub fn to_ref(&self) -> RunRef {
        RunRef {
            id: self.id.clone(),
            data_key: self.data_key.clone(),
            objects: self.object_count.load(Relaxed),
            bytes: self.queued_bytes.load(Relaxed),
        }
    }
}
