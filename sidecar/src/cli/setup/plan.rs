//! `tiptoe plan`

use std::path::PathBuf;

use tiptoe_api::event::Event;
use tiptoe_api::plan::Machine;
use tiptoe_api::{instance, size};

use crate::cli::options::tuning::{Tuned, TuningArgs};
use crate::cli::output::report::Report;
use crate::host::io::dir::Dir;
use crate::reporting::error::{Result, invalid_settings, unreadable};

#[derive(clap::Args)]
pub struct Args {
    /// Look at the device under this directory; without it, --instance-type stands for the whole machine
    data_dir: Option<PathBuf>,

    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    #[command(flatten)]
    tuning: TuningArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// The settings for a wal-g.env
    WalgEnv,
}

pub fn run(args: &Args, report: &Report) -> Result<u8> {
    let Tuned { plan, warnings } = match (&args.data_dir, &args.tuning.instance_type) {
        (Some(path), _) => {
            args.tuning.for_this_machine(Some(&Dir::open(path).map_err(|error| unreadable(path, error))?))?
        }
        (None, Some(instance_type)) => args.tuning.for_machine(imagined(instance_type)?)?,
        (None, None) => args.tuning.for_this_machine(None)?,
    };
    warnings.iter().for_each(|warning| report.note(format_args!("warning: {}", warning.message)));
    if args.format == Format::WalgEnv {
        report.text(crate::walg::settings::of_plan(&plan));
        return Ok(0);
    }
    if report.is_json() || args.format == Format::Json {
        report.json(&Event::Plan(plan));
        return Ok(0);
    }
    plan.reasons.iter().for_each(|reason| report.text(reason));
    report.text(format_args!("uploaders {}, downloads {}", plan.uploaders, plan.downloads));
    report.text(format_args!("memory up to {}", size::format(plan.memory_bytes)));
    report.text(format_args!("CPU weight {} against the database's 100", plan.cpu_weight));
    Ok(0)
}

fn imagined(instance_type: &str) -> Result<Machine> {
    let instance = instance::lookup(&instance_type.trim().to_ascii_lowercase()).ok_or_else(|| {
        let families = instance::known_families().collect::<Vec<_>>().join(", ");
        let hint = format!("run `tiptoe plan DATA_DIR` on that machine, or name a size of {families}");
        invalid_settings(format!("instance type {instance_type:?} is not known"), hint)
    })?;
    Ok(Machine { vcpus: instance.vcpus, memory_bytes: instance.memory_bytes, ..Machine::default() })
}
