//! Making a plan, which fixes the read size, the number of threads and the memory, from a machine and the user's
//! options.
//!
//! The sizing rules themselves are in `tiptoe_api::plan`. This file gathers their inputs, and warns where those
//! disagree.

use tiptoe_api::event::Warning;
use tiptoe_api::instance;
use tiptoe_api::plan::{self, IoMode, Machine, Plan, Settings};

use super::io::dir::Dir;
use super::machine;
use crate::reporting::error::{Result, invalid_settings, unreadable};

/// What the user has said about the plan, and about the machine.
pub struct TuningOverrides {
    pub settings: Settings,
    /// A cloud's name for the machine, such as `i8ge.12xlarge`.
    pub instance_type: Option<String>,
    /// The number of local drives, which overrides that of the instance type.
    pub nvme_count: Option<u32>,
    /// A limit that counts beside that of the cgroup.
    pub memory_limit_bytes: Option<u64>,
}

/// A plan, with the warnings that came up while it was made.
pub struct TunedPlan {
    pub plan: Plan,
    pub warnings: Vec<Warning>,
}

/// Applies the sizing rules, and reports what they refuse as invalid settings.
pub fn make_plan(machine: &Machine, settings: &Settings) -> Result<Plan> {
    plan::plan(machine, settings).map_err(|error| invalid_settings(error.problem, error.hint))
}

/// Describes a machine that is known only by its instance type.
pub fn machine_of_instance_type(instance_type: &str) -> Result<Machine> {
    let Some(instance) = instance::lookup(&normalize_instance_type(instance_type)) else {
        let families = instance::known_families().collect::<Vec<_>>().join(", ");
        let hint = format!("run `tiptoe plan DATA_DIR` on that machine, or name a size of {families}");
        return Err(invalid_settings(format!("instance type {instance_type:?} is not known"), hint));
    };
    Ok(Machine { vcpus: instance.vcpus, memory_bytes: instance.memory_bytes, ..Machine::default() })
}

fn normalize_instance_type(instance_type: &str) -> String {
    instance_type.trim().to_ascii_lowercase()
}

impl TuningOverrides {
    /// How the user wants files to be read. The plan says what can be had. Turning tuning off asks for the plainest
    /// backup there is, for comparison, and so for buffered reads.
    pub fn requested_io_mode(&self) -> IoMode {
        if self.settings.tuning_off { IoMode::Buffered } else { self.settings.io_mode }
    }

    /// Plans for the machine that this process runs on, and for the device under `data_dir` if one is given.
    pub fn plan_for_this_machine(&self, data_dir: Option<&Dir>) -> Result<TunedPlan> {
        let mut machine = machine::detect();
        if let Some(dir) = data_dir {
            machine::examine(&mut machine, dir).map_err(|error| unreadable(dir.path(), error))?;
        }
        self.plan_for(machine)
    }

    /// Plans for `machine`, as amended by what the user has said about it.
    pub fn plan_for(&self, mut machine: Machine) -> Result<TunedPlan> {
        self.amend_machine(&mut machine);
        let mut warnings = Vec::new();
        warnings.extend(self.direct_io_warning(&machine));
        warnings.extend(drive_count_warning(&machine));
        let plan = make_plan(&machine, &self.settings)?;
        Ok(TunedPlan { plan, warnings })
    }

    fn amend_machine(&self, machine: &mut Machine) {
        machine.nvme_count = self.nvme_count;
        if let Some(instance_type) = &self.instance_type {
            let instance_type = normalize_instance_type(instance_type);
            machine.family = Some(instance::family(&instance_type).to_owned());
            if machine.nvme_count.is_none() {
                machine.nvme_count = instance::lookup(&instance_type).map(|instance| instance.nvme_count);
            }
        }
        let memory_limits = [machine.memory_limit_bytes, self.memory_limit_bytes];
        machine.memory_limit_bytes = memory_limits.into_iter().flatten().min();
    }

    /// Warns if the user wants O_DIRECT and cannot have it.
    fn direct_io_warning(&self, machine: &Machine) -> Option<Warning> {
        if self.requested_io_mode() == IoMode::Buffered {
            return None;
        }
        let obstacle = machine.direct_io_obstacle.as_ref()?;
        Some(Warning::new("DirectIoUnavailable", format!("falling back to buffered reads: {obstacle}")))
    }
}

/// Warns if the data directory's device spans another number of drives than the machine is said to have.
fn drive_count_warning(machine: &Machine) -> Option<Warning> {
    let labelled = machine.nvme_count?;
    let device = machine.device.as_ref()?;
    if labelled.max(1) == device.drives {
        return None;
    }
    let message = format!(
        "labels give {labelled} NVMe drives, but {} spans {}; going by the device",
        device.description, device.drives
    );
    Some(Warning::new("TopologyMismatch", message))
}
