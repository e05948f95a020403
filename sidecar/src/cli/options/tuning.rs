//! The options that feed the sizing rules, and making a plan from them and the machine.

use clap::value_parser;
use tiptoe_api::event::Warning;
use tiptoe_api::plan::{self, IoMode, Machine, Plan, Settings};
use tiptoe_api::{instance, size};

use crate::host::io::dir::Dir;
use crate::host::machine;
use crate::reporting::error::{Result, invalid_settings, unreadable};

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

    /// The largest object to upload, 5MiB to 64MiB [default: by memory]
    #[arg(long, env = "TIPTOE_PART_SIZE", value_name = "SIZE", value_parser = size::parse)]
    part_size: Option<u64>,

    /// Bytes a second, such as 200MiB
    #[arg(long, env = "TIPTOE_MAX_READ_RATE", value_name = "SIZE", value_parser = parse_rate)]
    pub max_read_rate: Option<u64>,

    /// Bytes a second, after compression
    #[arg(long, env = "TIPTOE_MAX_UPLOAD_RATE", value_name = "SIZE", value_parser = parse_rate)]
    pub max_upload_rate: Option<u64>,

    /// How much slower the database may get before readers are shed
    #[arg(long, value_name = "PERCENT", default_value_t = plan::LATENCY_BUDGET_PERCENT, value_parser = value_parser!(u32).range(1..=10_000))]
    pub latency_budget: u32,

    /// The share of the readers that is never shed; 100 turns the governor off
    #[arg(long, value_name = "PERCENT", default_value_t = plan::FLOOR_PERCENT, value_parser = value_parser!(u32).range(1..=100))]
    pub floor: u32,

    /// Shrink the plan to fit, as a cgroup's limit does
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory_limit: Option<u64>,

    /// Such as i8ge.12xlarge
    #[arg(long, value_name = "TYPE")]
    pub instance_type: Option<String>,

    /// Local drives, for when the device cannot be seen [default: by instance type]
    #[arg(long, value_name = "N")]
    nvme_count: Option<u32>,
}

pub struct Tuned {
    pub plan: Plan,
    pub warnings: Vec<Warning>,
}

pub fn make_plan(machine: &Machine, settings: &Settings) -> Result<Plan> {
    plan::plan(machine, settings).map_err(|error| invalid_settings(error.problem, error.hint))
}

fn parse_rate(text: &str) -> std::result::Result<u64, String> {
    match size::parse(text.trim().trim_end_matches("/s")) {
        Ok(rate) if rate < size::MIN_RATE => Err("choose at least 64KiB, or leave it out for no limit".into()),
        rate => rate.map_err(|error| error.to_string()),
    }
}

impl TuningArgs {
    pub fn io_mode(&self) -> IoMode {
        if self.no_tuning { IoMode::Buffered } else { self.io_mode }
    }

    pub fn for_this_machine(&self, dir: Option<&Dir>) -> Result<Tuned> {
        let mut machine = machine::detect();
        if let Some(dir) = dir {
            machine::examine(&mut machine, dir).map_err(|error| unreadable(dir.path(), error))?;
        }
        self.for_machine(machine)
    }

    pub fn for_machine(&self, mut machine: Machine) -> Result<Tuned> {
        let instance_type = self.instance_type.as_deref().map(|name| name.trim().to_ascii_lowercase());
        let instance = instance_type.as_deref().and_then(instance::lookup);
        machine.family = instance_type.as_deref().map(|name| instance::family(name).to_owned()).or(machine.family);
        machine.nvme_count = self.nvme_count.or(instance.map(|instance| instance.nvme_count));
        machine.memory_limit_bytes = machine.memory_limit_bytes.into_iter().chain(self.memory_limit).min();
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

        let mut warnings = Vec::new();
        let obstacle = machine.direct_io_obstacle.as_ref().filter(|_| self.io_mode() != IoMode::Buffered);
        if let Some(obstacle) = obstacle {
            warnings.push(Warning::new("DirectIoUnavailable", format!("falling back to buffered reads: {obstacle}")));
        }
        if let (Some(labelled), Some(device)) = (machine.nvme_count, &machine.device)
            && labelled.max(1) != device.drives
        {
            let (name, drives) = (&device.description, device.drives);
            let message = format!("labels give {labelled} NVMe drives, but {name} spans {drives}; going by the device");
            warnings.push(Warning::new("TopologyMismatch", message));
        }
        Ok(Tuned { plan: make_plan(&machine, &settings)?, warnings })
    }
}
