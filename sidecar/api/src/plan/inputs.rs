//! What the sizing rules start from: what the user asked for, and what is known of the machine.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Whether files are read past the page cache, with O_DIRECT, or through it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum IoMode {
    /// Reads are direct, but for files that are being written, where that would stall the writer.
    #[default]
    Auto,
    Direct,
    Buffered,
}

impl IoMode {
    fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Direct => "direct",
            Self::Buffered => "buffered",
        }
    }
}

impl fmt::Display for IoMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for IoMode {
    /// The error is a hint for the user.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let modes = [Self::Auto, Self::Direct, Self::Buffered];
        let named = modes.into_iter().find(|mode| mode.as_str().eq_ignore_ascii_case(text));
        named.ok_or("choose auto, direct or buffered")
    }
}

/// What the user asked for. Whatever is unset comes from the rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub io_mode: IoMode,
    /// Whether to use buffered reads and one reader, whatever else is set.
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
    /// A name for people, such as `md0 (raid0)`.
    pub description: String,
    /// How many drives one stripe spans. It is 1 where nothing is striped.
    pub drives: u32,
    /// How much lies on one drive before the next takes over. It is `None` where nothing is striped.
    pub chunk_bytes: Option<u64>,
}

/// What is known of the machine that a backup runs on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    pub vcpus: u32,
    pub memory_bytes: u64,
    /// The instance family, such as `i8ge`.
    pub family: Option<String>,
    /// The number of local drives according to labels.
    pub nvme_count: Option<u32>,
    /// The device under the data directory, which only the sidecar can see.
    pub device: Option<Device>,
    /// Why O_DIRECT does not work on the data directory, if it does not.
    pub direct_io_obstacle: Option<String>,
    /// How many CPUs the sidecar's own cgroup may use.
    pub cpu_limit: Option<u32>,
    /// How much memory the sidecar's own cgroup may use.
    pub memory_limit_bytes: Option<u64>,
}
