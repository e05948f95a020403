//! What a backup cost the database, as a status shows it.
//!
//! It mirrors `tiptoe_api::event::Impact` field by field, but with signed integers, which are all that Kubernetes has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Impact {
    /// While reading files, so without the wait for a checkpoint.
    pub bytes_per_second: i64,
    pub cpu_millis: i64,
    pub peak_memory_bytes: i64,

    /// How much of the data directory was in the page cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_bytes_before: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_bytes_after: Option<i64>,

    /// How long a trivial query waited to run, with no reader at work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe_before: Option<Latency>,
    /// The same while the backup was reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe_during: Option<Latency>,

    /// How long the average reader held back for the database's sake.
    pub yielded_millis: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    pub samples: i64,
    pub p50_micros: i64,
    pub p99_micros: i64,
}
