//! A run: the objects that one attempt at a backup writes under one random name. They live and die together.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::uploads::{Upload, Uploads};
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::format::codec::Codec;
use crate::repository::format::coder::Coder;
use crate::repository::format::fingerprint::{FingerprintKey, Fingerprinter};
use crate::repository::format::names::{ClusterId, KeyId, RunId};

/// A run as a manifest names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRef {
    pub id: RunId,
    pub data_key: Option<KeyId>,
    /// With these, a listing shows whether anything has gone missing.
    pub objects: u32,
    pub bytes: u64,
}

/// A run that is being written.
pub struct Run {
    pub cluster: ClusterId,
    pub id: RunId,
    /// Its place among the runs of its file set.
    pub position: u16,
    pub fingerprinter: Fingerprinter,
    pub(crate) data_key: Option<KeyId>,
    pub(crate) codec: Codec,
    pub(crate) coder: Coder,
    objects: AtomicU32,
    bytes: AtomicU64,
}

impl Repository {
    pub fn new_run(
        &self,
        cluster: &ClusterId,
        id: RunId,
        position: u16,
        codec: Codec,
        key: &FingerprintKey,
    ) -> Result<Run> {
        let data_key = self.key_for_writing();
        Ok(Run {
            coder: self.run_coder(cluster, &id, data_key.as_ref())?,
            cluster: cluster.clone(),
            id,
            position,
            fingerprinter: Fingerprinter::new(key),
            data_key,
            codec,
            objects: AtomicU32::new(0),
            bytes: AtomicU64::new(0),
        })
    }

    pub(crate) fn run_coder(&self, cluster: &ClusterId, id: &RunId, data_key: Option<&KeyId>) -> Result<Coder> {
        self.coder(data_key, &format!("run {cluster} {id}"))
    }
}

impl Run {
    /// Packs and index objects share one sequence, so a number names one object of the run.
    pub(crate) fn next_number(&self) -> u32 {
        self.objects.fetch_add(1, Relaxed)
    }

    pub(crate) fn send(&self, uploads: &Uploads, upload: Upload) -> Result<()> {
        self.bytes.fetch_add(upload.body.len() as u64, Relaxed);
        uploads.send(upload)
    }

    /// What it holds so far.
    pub fn to_ref(&self) -> RunRef {
        let (objects, bytes) = (self.objects.load(Relaxed), self.bytes.load(Relaxed));
        RunRef { id: self.id.clone(), data_key: self.data_key.clone(), objects, bytes }
    }
}
