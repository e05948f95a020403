//! The sizing rules: from facts about a machine to read size, readers and memory, with reasons.
//!
//! Facts rank: explicit settings, then the device under the data directory, then labels, then safe
//! defaults. The operator applies the rules to labels alone, which fixes the pod's memory; the
//! sidecar applies them again to the real machine and fits the result inside that.

mod memory;
mod rules;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use memory::{
    HUGE_PAGE_BYTES, INDEX_SEGMENT_BYTES, LAYER_SEGMENT_BYTES, MAX_CHAIN_BACKUPS, PROCESS_BYTES, RESTORE_FETCH_BYTES,
    RESTORE_SHARED_BYTES, RESTORE_WRITE_BYTES,
};
pub use rules::plan;

/// The sidecar's share of contended CPU against a database's 100.
pub const CPU_WEIGHT: u32 = 25;
/// The governor's defaults: how much slower the database may get, and the share of the readers that always works.
pub const LATENCY_BUDGET_PERCENT: u32 = 20;
pub const FLOOR_PERCENT: u32 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum IoMode {
    #[default]
    Auto,
    Direct,
    Buffered,
}

impl fmt::Display for IoMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Direct => "direct",
            Self::Buffered => "buffered",
        })
    }
}

impl FromStr for IoMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Auto, Self::Direct, Self::Buffered]
            .into_iter()
            .find(|mode| mode.to_string().eq_ignore_ascii_case(text))
            .ok_or("choose auto, direct or buffered")
    }
}

/// What the user asked for. Whatever is unset comes from the rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub io_mode: IoMode,
    /// Buffered reads and one reader, whatever else is set.
    pub tuning_off: bool,
    pub read_size_bytes: Option<u64>,
    pub readers: Option<u32>,
    pub part_size_bytes: Option<u64>,
    pub uploaders: Option<u32>,
    pub downloads: Option<u32>,
    pub max_upload_bytes_per_second: Option<u64>,
}

/// The block device under a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// For people: `md0 (raid0)`.
    pub description: String,
    /// The drives that one stripe spans; 1 where nothing is striped.
    pub drives: u32,
    /// Bytes on one drive before the next takes over; `None` where nothing is striped.
    pub chunk_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    pub vcpus: u32,
    pub memory_bytes: u64,
    /// The instance family, such as `i8ge`.
    pub family: Option<String>,
    /// Local drives according to labels.
    pub nvme_count: Option<u32>,
    pub device: Option<Device>,
    /// Why O_DIRECT does not work on the data directory, if it does not.
    pub direct_io_obstacle: Option<String>,
    /// Limits of the sidecar's own cgroup.
    pub cpu_limit: Option<u32>,
    pub memory_limit_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// `direct` or `buffered`.
    pub io_mode: IoMode,
    pub read_size_bytes: u64,
    pub readers: u32,
    pub part_size_bytes: u64,
    /// Pack buffers beyond the one that each reader fills, so that reading goes on during uploads.
    pub uploaders: u32,
    pub downloads: u32,
    pub cpu_weight: u32,
    /// The most that a backup takes: every buffer, and the process itself.
    pub memory_bytes: u64,
    pub reasons: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
pub struct PlanError {
    pub problem: String,
    pub hint: String,
}
