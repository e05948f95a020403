//! What is stored about a run: the objects that one attempt at a backup writes under one random name.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Format;
use super::encoding::fingerprint::FingerprintKey;
use super::names::{KeyId, RunId};

/// A run as a manifest names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRef {
    pub id: RunId,
    /// The key that its objects are encrypted with, if the repository is encrypted.
    pub data_key: Option<KeyId>,
    /// How many objects it has. With this and `bytes`, a listing shows whether anything has gone missing.
    pub objects: u32,
    /// The stored length of all its objects.
    pub bytes: u64,
}

/// What a run stores before any data, so that a later attempt can reuse that data if the run dies.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunAnnouncement {
    /// Only a backup of this format or a later one may reuse its frames. It is the document's first field.
    #[serde(default, skip_serializing)]
    pub format: Format,
    pub id: RunId,
    /// The key that its objects are encrypted with, if the repository is encrypted.
    pub data_key: Option<KeyId>,
    pub fingerprint_key: FingerprintKey,
    /// The directory that it backs up.
    pub source_path: String,
    pub started_at: Timestamp,
}
