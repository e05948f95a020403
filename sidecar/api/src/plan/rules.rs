//! The rules themselves. Each returns a figure and the sentence that explains it.

use std::ops::RangeInclusive;

use super::{CPU_WEIGHT, IoMode, Machine, PROCESS_BYTES, Plan, PlanError, Settings};
use crate::instance::is_dense_nvme;
use crate::size::{self, KIB, MIB};

const PAGE_BYTES: u64 = 8 * KIB;
const READ_SIZE_BYTES: RangeInclusive<u64> = PAGE_BYTES..=256 * MIB;
const PART_SIZE_BYTES: RangeInclusive<u64> = 5 * MIB..=64 * MIB;
const MAX_THREADS: u32 = 512;

pub fn plan(machine: &Machine, settings: &Settings) -> Result<Plan, PlanError> {
    validate(settings)?;
    let vcpus = machine.vcpus.max(1);
    let (io_mode, io_reason) = io_mode(machine, settings);
    let (read_size_bytes, read_reason) = read_size(machine, settings);
    let (readers, readers_reason) = readers(machine, settings, io_mode);
    let (part_size_bytes, part_reason) = part_size(machine, settings, readers);
    let mut plan = Plan {
        io_mode,
        read_size_bytes,
        readers,
        part_size_bytes,
        uploaders: settings.uploaders.unwrap_or(uploaders(readers)),
        downloads: settings.downloads.unwrap_or(vcpus.clamp(10, 128)),
        cpu_weight: CPU_WEIGHT,
        memory_bytes: 0,
        reasons: vec![io_reason, read_reason, readers_reason, part_reason],
    };
    fit(&mut plan, machine)?;
    Ok(plan)
}

fn validate(settings: &Settings) -> Result<(), PlanError> {
    let refuse = |problem: String, hint: &str| Err(PlanError { problem, hint: hint.to_owned() });
    if let Some(bytes) = settings.read_size_bytes
        && !(READ_SIZE_BYTES.contains(&bytes) && bytes.is_multiple_of(PAGE_BYTES))
    {
        let problem = format!("a read size of {bytes} bytes cannot be used");
        return refuse(problem, "choose a multiple of 8KiB up to 256MiB, such as 4MiB");
    }
    if let Some(bytes) = settings.part_size_bytes
        && !PART_SIZE_BYTES.contains(&bytes)
    {
        return refuse(format!("a part size of {bytes} bytes cannot be used"), "choose 5MiB to 64MiB");
    }
    for (name, count) in
        [("readers", settings.readers), ("uploaders", settings.uploaders), ("downloads", settings.downloads)]
    {
        if let Some(count) = count.filter(|count| !(1..=MAX_THREADS).contains(count)) {
            return refuse(format!("{count} {name} cannot be used"), "choose 1 to 512");
        }
    }
    Ok(())
}

fn io_mode(machine: &Machine, settings: &Settings) -> (IoMode, String) {
    if settings.tuning_off {
        (IoMode::Buffered, "buffered reads: tuning is off".into())
    } else if settings.io_mode == IoMode::Buffered {
        (IoMode::Buffered, "buffered reads: set explicitly".into())
    } else if let Some(obstacle) = &machine.direct_io_obstacle {
        (IoMode::Buffered, format!("buffered reads: {obstacle}"))
    } else if settings.io_mode == IoMode::Direct {
        (IoMode::Direct, "direct reads: O_DIRECT for every file, as set explicitly".into())
    } else {
        (IoMode::Direct, "direct reads: O_DIRECT, but for files being written, where it would stall the writer".into())
    }
}

fn read_size(machine: &Machine, settings: &Settings) -> (u64, String) {
    let (bytes, why) = if settings.tuning_off {
        (MIB, "tuning is off".to_owned())
    } else if let Some(bytes) = settings.read_size_bytes {
        (bytes, "set explicitly".to_owned())
    } else if let Some(device) = &machine.device {
        let (name, drives) = (&device.description, u64::from(device.drives));
        match device.chunk_bytes {
            Some(chunk) => (
                (drives * MIB).next_multiple_of(chunk * drives).next_multiple_of(PAGE_BYTES),
                format!("whole stripes of {name}, {drives} drives with {} chunks", size::format(chunk)),
            ),
            None => (MIB, format!("{name} is not striped")),
        }
    } else if let Some(count) = machine.nvme_count.filter(|count| *count > 0) {
        (u64::from(count) * MIB, format!("1 MiB per drive, and labels give an NVMe count of {count}"))
    } else {
        (MIB, "the safe default, since no drive count is known".to_owned())
    };
    let bytes = bytes.min(*READ_SIZE_BYTES.end());
    (bytes, format!("read size {}: {why}", size::format(bytes)))
}

fn readers(machine: &Machine, settings: &Settings, io_mode: IoMode) -> (u32, String) {
    let vcpus = machine.vcpus.max(1);
    let dense_family = machine.family.as_deref().filter(|family| is_dense_nvme(family));
    let (count, why) = if settings.tuning_off {
        (1, "tuning is off".to_owned())
    } else if let Some(count) = settings.readers {
        (count, "set explicitly".to_owned())
    } else if io_mode == IoMode::Buffered {
        ((vcpus / 2).clamp(1, 128), format!("half of {vcpus} vCPUs, as reads are buffered"))
    } else if let Some(family) = dense_family {
        (vcpus.min(MAX_THREADS), format!("all {vcpus} vCPUs, as {family} is a dense-NVMe family"))
    } else if vcpus <= 2 {
        (vcpus, "all vCPUs, as there are no more than 2".to_owned())
    } else {
        ((vcpus / 2).min(MAX_THREADS), format!("half of {vcpus} vCPUs"))
    };
    match machine.cpu_limit.map(|limit| limit.max(1)) {
        Some(limit) if limit < count && settings.readers.is_none() => {
            (limit, format!("readers {limit}: the cgroup's CPU limit"))
        }
        _ => (count, format!("readers {count}: {why}")),
    }
}

fn part_size(machine: &Machine, settings: &Settings, readers: u32) -> (u64, String) {
    let (bytes, why) = match settings.part_size_bytes {
        Some(bytes) => (bytes / MIB * MIB, "set explicitly".to_owned()),
        None => {
            let share = machine.memory_bytes / 20 / (u64::from(readers + 2) * 5) / MIB * MIB;
            let ram = size::format(machine.memory_bytes);
            (
                share.clamp(*PART_SIZE_BYTES.start(), *PART_SIZE_BYTES.end()),
                format!("5% of {ram} / (({readers} readers + 2) x 5), held to 5..64 MiB"),
            )
        }
    };
    // A part goes out at the network's own speed, so under a limit it is about a second's worth.
    let paced = settings.max_upload_bytes_per_second.map(|rate| (rate / MIB * MIB).max(*PART_SIZE_BYTES.start()));
    let (bytes, why) = paced
        .filter(|paced| *paced < bytes)
        .map_or((bytes, why), |paced| (paced, "small, to pace uploads evenly".into()));
    (bytes, format!("part size {}: {why}", size::format(bytes)))
}

/// One S3 connection carries about 80 MB/s, which is what four readers put out on typical tables.
/// When data compresses worse, the readers' own buffers join the uploads.
fn uploaders(readers: u32) -> u32 {
    readers.div_ceil(4)
}

/// Shrinks the plan into 5% of RAM and the cgroup's limit, giving up what costs least speed first.
fn fit(plan: &mut Plan, machine: &Machine) -> Result<(), PlanError> {
    let limit = machine.memory_limit_bytes.map_or(u64::MAX, |limit| limit.saturating_sub(PROCESS_BYTES));
    let budget = limit.min(machine.memory_bytes / 20);
    let wanted = plan.buffer_bytes();
    while plan.buffer_bytes() > budget {
        if plan.part_size_bytes > *PART_SIZE_BYTES.start() {
            plan.part_size_bytes -= MIB;
        } else if plan.uploaders > uploaders(plan.readers) {
            plan.uploaders -= 1;
        } else if plan.readers > 1 {
            plan.readers -= 1;
            plan.uploaders = plan.uploaders.min(uploaders(plan.readers));
        } else if plan.read_size_bytes > MIB {
            plan.read_size_bytes = (plan.read_size_bytes / 2 / MIB).max(1) * MIB;
        } else {
            break;
        }
    }
    while plan.downloads > 1 && plan.restore_buffer_bytes() > budget {
        plan.downloads -= 1;
    }
    plan.memory_bytes = (plan.buffer_bytes() + PROCESS_BYTES).next_multiple_of(MIB);
    if plan.buffer_bytes() > limit {
        return Err(PlanError {
            problem: format!(
                "a memory limit of {} is too small",
                size::format(machine.memory_limit_bytes.unwrap_or(0))
            ),
            hint: format!("allow at least {}", size::format(plan.memory_bytes)),
        });
    }
    if plan.buffer_bytes() < wanted {
        plan.reasons.push(format!(
            "shrunk to fit {}: part size {}, readers {}, read size {}",
            if budget == limit { "the memory limit" } else { "5% of RAM" },
            size::format(plan.part_size_bytes),
            plan.readers,
            size::format(plan.read_size_bytes),
        ));
    }
    Ok(())
}
