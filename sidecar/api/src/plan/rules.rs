//! The sizing rules themselves. Each chooses one figure of a plan, and gives the words that explain the choice.
//!
//! A *reader* is a thread that reads and compresses files. A *part* is one object that a backup uploads.

use super::figures::{CPU_WEIGHT, Plan, PlanError};
use super::fit::{fit_into_memory, ram_share_bytes, uploaders_needed_by};
use super::inputs::{Device, IoMode, Machine, Settings};
use super::limits::{self, MAX_PART_SIZE_BYTES, MAX_READ_SIZE_BYTES, MAX_THREADS, MIN_PART_SIZE_BYTES, PAGE_BYTES};
use crate::instance::is_dense_nvme;
use crate::size::{self, MIB};

const TUNING_IS_OFF: &str = "tuning is off";
const SET_EXPLICITLY: &str = "set explicitly";

/// A figure, and why it was chosen.
struct Explained<T> {
    value: T,
    why: String,
}

fn because<T>(value: T, why: impl Into<String>) -> Explained<T> {
    Explained { value, why: why.into() }
}

/// Makes the plan for a machine. It fails if a setting is out of range, or if no plan fits the memory limit.
pub fn plan(machine: &Machine, settings: &Settings) -> Result<Plan, PlanError> {
    limits::check_settings(settings)?;
    let io_mode = choose_io_mode(machine, settings);
    let read_size = choose_read_size_bytes(machine, settings);
    let readers = choose_readers(machine, settings, io_mode.value);
    let part_size = choose_part_size_bytes(machine, settings, readers.value);
    let mut plan = Plan {
        io_mode: io_mode.value,
        read_size_bytes: read_size.value,
        readers: readers.value,
        part_size_bytes: part_size.value,
        uploaders: settings.uploaders.unwrap_or(uploaders_needed_by(readers.value)),
        downloads: settings.downloads.unwrap_or(machine.vcpus.clamp(10, 128)),
        cpu_weight: CPU_WEIGHT,
        // Fitting the plan into memory sets this.
        memory_bytes: 0,
        reasons: vec![
            format!("{} reads: {}", io_mode.value, io_mode.why),
            format!("read size {}: {}", size::format(read_size.value), read_size.why),
            format!("readers {}: {}", readers.value, readers.why),
            format!("part size {}: {}", size::format(part_size.value), part_size.why),
        ],
    };
    fit_into_memory(&mut plan, machine)?;
    Ok(plan)
}

fn choose_io_mode(machine: &Machine, settings: &Settings) -> Explained<IoMode> {
    if settings.tuning_off {
        because(IoMode::Buffered, TUNING_IS_OFF)
    } else if settings.io_mode == IoMode::Buffered {
        because(IoMode::Buffered, SET_EXPLICITLY)
    } else if let Some(obstacle) = &machine.direct_io_obstacle {
        because(IoMode::Buffered, obstacle)
    } else if settings.io_mode == IoMode::Direct {
        because(IoMode::Direct, "O_DIRECT for every file, as set explicitly")
    } else {
        because(IoMode::Direct, "O_DIRECT, but for files being written, where it would stall the writer")
    }
}

fn choose_read_size_bytes(machine: &Machine, settings: &Settings) -> Explained<u64> {
    let mut read_size = if settings.tuning_off {
        because(MIB, TUNING_IS_OFF)
    } else if let Some(bytes) = settings.read_size_bytes {
        because(bytes, SET_EXPLICITLY)
    } else if let Some(device) = &machine.device {
        read_size_bytes_for_device(device)
    } else if let Some(count @ 1..) = machine.nvme_count {
        because(u64::from(count) * MIB, format!("1 MiB per drive, and labels give an NVMe count of {count}"))
    } else {
        because(MIB, "the safe default, since no drive count is known")
    };
    read_size.value = read_size.value.min(MAX_READ_SIZE_BYTES);
    read_size
}

/// One read asks each drive for at least 1 MiB, and covers whole stripes and whole pages.
fn read_size_bytes_for_device(device: &Device) -> Explained<u64> {
    let name = &device.description;
    let Some(chunk_bytes) = device.chunk_bytes else {
        return because(MIB, format!("{name} is not striped"));
    };
    let drives = u64::from(device.drives);
    let stripe_bytes = chunk_bytes * drives;
    let bytes = (drives * MIB).next_multiple_of(stripe_bytes).next_multiple_of(PAGE_BYTES);
    because(bytes, format!("whole stripes of {name}, {drives} drives with {} chunks", size::format(chunk_bytes)))
}

/// The cgroup's CPU limit caps the readers, unless the user has set their number.
fn choose_readers(machine: &Machine, settings: &Settings, io_mode: IoMode) -> Explained<u32> {
    let readers = readers_without_cpu_limit(machine, settings, io_mode);
    let Some(cpu_limit) = machine.cpu_limit else { return readers };
    let allowed = cpu_limit.max(1);
    if allowed < readers.value && settings.readers.is_none() {
        return because(allowed, "the cgroup's CPU limit");
    }
    readers
}

fn readers_without_cpu_limit(machine: &Machine, settings: &Settings, io_mode: IoMode) -> Explained<u32> {
    let vcpus = machine.vcpus.max(1);
    let dense_family = machine.family.as_deref().filter(|family| is_dense_nvme(family));
    if settings.tuning_off {
        because(1, TUNING_IS_OFF)
    } else if let Some(count) = settings.readers {
        because(count, SET_EXPLICITLY)
    } else if io_mode == IoMode::Buffered {
        because((vcpus / 2).clamp(1, 128), format!("half of {vcpus} vCPUs, as reads are buffered"))
    } else if let Some(family) = dense_family {
        because(vcpus.min(MAX_THREADS), format!("all {vcpus} vCPUs, as {family} is a dense-NVMe family"))
    } else if vcpus <= 2 {
        because(vcpus, "all vCPUs, as there are no more than 2")
    } else {
        because((vcpus / 2).min(MAX_THREADS), format!("half of {vcpus} vCPUs"))
    }
}

fn choose_part_size_bytes(machine: &Machine, settings: &Settings, readers: u32) -> Explained<u64> {
    let part_size = match settings.part_size_bytes {
        Some(bytes) => because(round_down_to_mib(bytes), SET_EXPLICITLY),
        None => part_size_bytes_for_memory(machine, readers),
    };
    let Some(upload_bytes_per_second) = settings.max_upload_bytes_per_second else { return part_size };
    // A part goes out at the network's own speed, so under a rate limit it holds about one second's worth.
    let paced_bytes = round_down_to_mib(upload_bytes_per_second).max(MIN_PART_SIZE_BYTES);
    if paced_bytes < part_size.value {
        return because(paced_bytes, "small, to pace uploads evenly");
    }
    part_size
}

fn part_size_bytes_for_memory(machine: &Machine, readers: u32) -> Explained<u64> {
    let shares = u64::from(readers + 2) * 5;
    let share_bytes = round_down_to_mib(ram_share_bytes(machine) / shares);
    let ram = size::format(machine.memory_bytes);
    because(
        share_bytes.clamp(MIN_PART_SIZE_BYTES, MAX_PART_SIZE_BYTES),
        format!("5% of {ram} / (({readers} readers + 2) x 5), held to 5..64 MiB"),
    )
}

fn round_down_to_mib(bytes: u64) -> u64 {
    bytes / MIB * MIB
}
