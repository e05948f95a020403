//! Shrinking a plan until its buffers fit the memory that the sidecar may take.
//!
//! There are two bounds. A plan that cannot get under 5% of RAM is left at its smallest, but one that cannot get under
//! the cgroup's memory limit is refused, since the kernel would kill the process.

use super::figures::{Plan, PlanError};
use super::inputs::Machine;
use super::limits::MIN_PART_SIZE_BYTES;
use super::memory::PROCESS_BYTES;
use crate::size::{self, MIB};

/// Gives 5% of the machine's RAM, which is the most that the sidecar's buffers should take.
pub fn ram_share_bytes(machine: &Machine) -> u64 {
    machine.memory_bytes / 20
}

/// One S3 connection carries about 80 MB/s, which is what four readers put out on typical tables.
/// When data compresses worse, the readers' own buffers join the uploads.
pub fn uploaders_needed_by(readers: u32) -> u32 {
    readers.div_ceil(4)
}

/// Shrinks the plan as far as it must, says so in its reasons, and sets its `memory_bytes`.
pub fn fit_into_memory(plan: &mut Plan, machine: &Machine) -> Result<(), PlanError> {
    let hard_limit_bytes = match machine.memory_limit_bytes {
        Some(limit_bytes) => limit_bytes.saturating_sub(PROCESS_BYTES),
        None => u64::MAX,
    };
    let budget_bytes = hard_limit_bytes.min(ram_share_bytes(machine));
    let wanted_bytes = plan.buffer_bytes();
    shrink_backup(plan, budget_bytes);
    shrink_restore(plan, budget_bytes);
    plan.memory_bytes = (plan.buffer_bytes() + PROCESS_BYTES).next_multiple_of(MIB);

    if plan.buffer_bytes() > hard_limit_bytes {
        let limit = size::format(machine.memory_limit_bytes.unwrap_or(0));
        return Err(PlanError {
            problem: format!("a memory limit of {limit} is too small"),
            hint: format!("allow at least {}", size::format(plan.memory_bytes)),
        });
    }
    if plan.buffer_bytes() < wanted_bytes {
        let bound = if budget_bytes == hard_limit_bytes { "the memory limit" } else { "5% of RAM" };
        plan.reasons.push(format!(
            "shrunk to fit {bound}: part size {}, readers {}, read size {}",
            size::format(plan.part_size_bytes),
            plan.readers,
            size::format(plan.read_size_bytes),
        ));
    }
    Ok(())
}

/// Gives up first what costs the least speed. It stops at the smallest plan, even if that is over the budget.
fn shrink_backup(plan: &mut Plan, budget_bytes: u64) {
    while plan.buffer_bytes() > budget_bytes {
        if plan.part_size_bytes > MIN_PART_SIZE_BYTES {
            plan.part_size_bytes -= MIB;
        } else if plan.uploaders > uploaders_needed_by(plan.readers) {
            plan.uploaders -= 1;
        } else if plan.readers > 1 {
            plan.readers -= 1;
            plan.uploaders = plan.uploaders.min(uploaders_needed_by(plan.readers));
        } else if plan.read_size_bytes > MIB {
            let halved_mib = plan.read_size_bytes / 2 / MIB;
            plan.read_size_bytes = halved_mib.max(1) * MIB;
        } else {
            return;
        }
    }
}

fn shrink_restore(plan: &mut Plan, budget_bytes: u64) {
    while plan.downloads > 1 && plan.restore_buffer_bytes() > budget_bytes {
        plan.downloads -= 1;
    }
}
