//! The read size, threads and memory that the sizing rules chose for a backup, as a status shows them.
//!
//! It mirrors `tiptoe_api::plan::Plan`, but with signed integers, which are all that Kubernetes has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// direct or buffered.
    pub io_mode: String,
    pub read_size_bytes: i64,
    pub readers: i64,
    pub part_size_bytes: i64,
    pub downloads: i64,
    /// Against the database's 100.
    pub cpu_weight: i64,
    /// The most that the sidecar takes.
    pub memory_bytes: i64,
    /// Why each figure is what it is.
    pub reasons: Vec<String>,
}
