//! `tiptoe plan`: show the read size, threads and memory that a backup would use.
//!
//! The comments on the fields of [`PlanArgs`] and in [`PlanFormat`] are the help text.

use std::path::PathBuf;

use tiptoe_api::event::Event;
use tiptoe_api::plan::Plan;
use tiptoe_api::size;

use crate::cli::options::tuning::TuningArgs;
use crate::cli::output::report::Report;
use crate::host::io::dir::Dir;
use crate::host::planning::{self, TunedPlan};
use crate::reporting::error::{Result, unreadable};
use crate::walg;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// Look at the device under this directory; without it, --instance-type stands for the whole machine
    data_dir: Option<PathBuf>,

    #[arg(long, value_enum, default_value = "text")]
    format: PlanFormat,

    #[command(flatten)]
    tuning: TuningArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum PlanFormat {
    Text,
    Json,
    /// The settings for a wal-g.env
    WalgEnv,
}

/// Runs the command, and returns its exit code.
pub fn run(args: &PlanArgs, report: &Report) -> Result<u8> {
    let TunedPlan { plan, warnings } = plan_for_chosen_machine(args)?;
    for warning in &warnings {
        report.note(format_args!("warning: {}", warning.message));
    }
    match args.format {
        PlanFormat::WalgEnv => report.text(walg::command_line::settings::env_file_for_plan(&plan)),
        PlanFormat::Text if !report.is_json() => print_as_text(&plan, report),
        PlanFormat::Text | PlanFormat::Json => report.json(&Event::Plan(plan)),
    }
    Ok(0)
}

/// Plans for this machine, unless the options name an instance type and no directory.
fn plan_for_chosen_machine(args: &PlanArgs) -> Result<TunedPlan> {
    let tuning = args.tuning.to_tuning();
    if let Some(path) = &args.data_dir {
        let data_dir = Dir::open(path).map_err(|error| unreadable(path, error))?;
        return tuning.plan_for_this_machine(Some(&data_dir));
    }
    match &tuning.instance_type {
        Some(instance_type) => tuning.plan_for(planning::machine_of_instance_type(instance_type)?),
        None => tuning.plan_for_this_machine(None),
    }
}

fn print_as_text(plan: &Plan, report: &Report) {
    for reason in &plan.reasons {
        report.text(reason);
    }
    report.text(format_args!("uploaders {}, downloads {}", plan.uploaders, plan.downloads));
    report.text(format_args!("memory up to {}", size::format(plan.memory_bytes)));
    report.text(format_args!("CPU weight {} against the database's 100", plan.cpu_weight));
}
