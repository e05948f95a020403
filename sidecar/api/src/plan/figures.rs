//! What the sizing rules give: the figures of a plan, and those that are the same on every machine.

use serde::{Deserialize, Serialize};

use super::inputs::IoMode;

/// The sidecar's share of contended CPU against a database's 100.
pub const CPU_WEIGHT: u32 = 25;
/// How much slower the database may get, by default, before a backup pauses some of its readers.
pub const LATENCY_BUDGET_PERCENT: u32 = 20;
/// The share of the readers that is never paused, by default.
pub const FLOOR_PERCENT: u32 = 10;

/// How many threads a backup or a restore uses on one machine, and how large their buffers are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// This is `Direct` or `Buffered`, and never `Auto`.
    pub io_mode: IoMode,
    pub read_size_bytes: u64,
    pub readers: u32,
    /// The size of the largest object that a backup uploads.
    pub part_size_bytes: u64,
    /// Each uploader has a buffer beyond those that the readers fill, so that reading goes on during uploads.
    pub uploaders: u32,
    /// How many downloads a restore runs at once.
    pub downloads: u32,
    pub cpu_weight: u32,
    /// The most that a backup takes: every buffer, and the process itself.
    pub memory_bytes: u64,
    /// Sentences that tell people why each figure is what it is.
    pub reasons: Vec<String>,
}

/// Why no plan can be made from some settings, and what to change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
pub struct PlanError {
    pub problem: String,
    pub hint: String,
}
