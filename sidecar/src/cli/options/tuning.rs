//! The options that size a backup's reads, threads and memory, and limit what it may cost the database.
//!
//! The comments on the fields are the help text.

use clap::value_parser;
use tiptoe_api::plan::{self, IoMode, Settings};
use tiptoe_api::size;

use crate::backup::governor::GovernorBudget;
use crate::host::planning::TuningOverrides;

#[derive(clap::Args)]
#[command(next_help_heading = "Tuning")]
pub struct TuningArgs {
    /// auto (O_DIRECT but for files being written), direct (always O_DIRECT) or buffered
    #[arg(long, env = "TIPTOE_IO_MODE", value_name = "MODE", default_value = "auto")]
    io_mode: IoMode,

    /// Buffered reads and one reader, whatever else is set
    #[arg(long)]
    no_tuning: bool,

    /// Such as 4MiB [default: 1 MiB a drive, in whole stripes]
    #[arg(long, env = "TIPTOE_READ_SIZE", value_name = "SIZE", value_parser = size::parse)]
    read_size: Option<u64>,

    /// [default: all or half of the CPUs]
    #[arg(long, env = "TIPTOE_READERS", value_name = "N")]
    readers: Option<u32>,

    /// Parallel uploads [default: one for every four readers]
    #[arg(long, env = "TIPTOE_UPLOADERS", value_name = "N")]
    uploaders: Option<u32>,

    /// The largest object to upload, 5MiB to 64MiB [default: by memory, and no more than 16MiB is used]
    #[arg(long, env = "TIPTOE_PART_SIZE", value_name = "SIZE", value_parser = size::parse)]
    pub part_size: Option<u64>,

    /// Bytes a second, such as 200MiB
    #[arg(long, env = "TIPTOE_MAX_READ_RATE", value_name = "SIZE", value_parser = parse_rate)]
    pub max_read_rate: Option<u64>,

    /// Bytes a second, after compression
    #[arg(long, env = "TIPTOE_MAX_UPLOAD_RATE", value_name = "SIZE", value_parser = parse_rate)]
    pub max_upload_rate: Option<u64>,

    /// How much slower the database may get before readers are shed
    #[arg(long, value_name = "PERCENT", default_value_t = plan::LATENCY_BUDGET_PERCENT)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    latency_budget: u32,

    /// The share of the readers that is never shed; 100 turns the governor off
    #[arg(long, value_name = "PERCENT", default_value_t = plan::FLOOR_PERCENT)]
    #[arg(value_parser = value_parser!(u32).range(1..=100))]
    floor: u32,

    /// Shrink the plan to fit, as a cgroup's limit does
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory_limit: Option<u64>,

    /// Such as i8ge.12xlarge
    #[arg(long, value_name = "TYPE")]
    instance_type: Option<String>,

    /// Local drives, for when the device cannot be seen [default: by instance type]
    #[arg(long, value_name = "N")]
    nvme_count: Option<u32>,
}

impl TuningArgs {
    /// The options that a plan is made from.
    pub fn to_tuning(&self) -> TuningOverrides {
        let settings = Settings {
            io_mode: self.io_mode,
            tuning_off: self.no_tuning,
            read_size_bytes: self.read_size,
            readers: self.readers,
            part_size_bytes: self.part_size,
            uploaders: self.uploaders,
            downloads: None,
            max_upload_bytes_per_second: self.max_upload_rate,
        };
        TuningOverrides {
            settings,
            instance_type: self.instance_type.clone(),
            nvme_count: self.nvme_count,
            memory_limit_bytes: self.memory_limit,
        }
    }

    /// The options that say how far a backup slows down for a busy database.
    pub fn governor_budget(&self) -> GovernorBudget {
        GovernorBudget { latency_percent: self.latency_budget, floor_percent: self.floor }
    }
}

/// Parses bytes a second, such as `200MiB` or `200MiB/s`.
fn parse_rate(text: &str) -> Result<u64, String> {
    let size_text = text.trim().trim_end_matches("/s");
    let bytes_per_second = size::parse(size_text).map_err(|error| error.to_string())?;
    if bytes_per_second < size::MIN_RATE {
        return Err("choose at least 64KiB, or leave it out for no limit".into());
    }
    Ok(bytes_per_second)
}
