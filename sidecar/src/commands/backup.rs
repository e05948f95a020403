//! `tiptoe backup`

use std::path::PathBuf;

use jiff::Timestamp;
use tiptoe_api::event::{Event, Warning};
use tiptoe_api::failure::exit_code;
use tiptoe_api::plan::CPU_WEIGHT;
use tiptoe_api::size;

use super::report::Report;
use super::repository_args::RepositoryArgs;
use super::source_args::SourceArgs;
use super::tuning_args::{Tuned, TuningArgs};
use crate::backup::governor::Budget;
use crate::backup::pace::Pace;
use crate::backup::source::Source;
use crate::backup::{self, Request};
use crate::disk::cpu_hold::CpuHold;
use crate::disk::cpu_share::{CgroupNames, CpuShare};
use crate::error::{Result, invalid_settings};
use crate::observer::Observer;
use crate::postgres::session::Checkpoint;
use crate::repository::codec::Codec;
use crate::repository::manifest::Manifest;
use crate::repository::names::{BackupId, ClusterId};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    /// Every backup is a full one
    #[arg(long = "type", value_name = "TYPE", default_value = "auto", value_parser = ["auto", "full"])]
    backup_type: String,

    /// How to get the checkpoint that a backup starts from
    #[arg(long, value_enum, default_value = "spread")]
    checkpoint: Checkpoint,

    #[arg(long, value_enum, default_value = "lz4")]
    compression: Codec,

    /// Choose the ID; if that backup exists already, report it and read nothing
    #[arg(long)]
    id: Option<BackupId>,

    /// Refuse any other system identifier; may be repeated
    #[arg(long, value_name = "ID")]
    expect_cluster: Vec<ClusterId>,

    /// A path where the server has a volume that is not mounted here; may be repeated
    #[arg(long, value_name = "PATH")]
    unmounted: Vec<PathBuf>,

    #[command(flatten)]
    tuning: TuningArgs,

    /// Set the CPU weight of the enclosing cgroup whose name contains TEXT
    #[arg(long, value_name = "TEXT")]
    own_cgroup: Option<String>,

    /// Take a quarter of the weight of the sibling cgroup whose name contains TEXT
    #[arg(long, value_name = "TEXT", requires = "own_cgroup")]
    database_cgroup: Option<String>,
}

impl Args {
    pub fn claim_cpu(&self) -> CpuShare {
        let names = CgroupNames { own: self.own_cgroup.clone(), database: self.database_cgroup.clone() };
        CpuShare::claim(&names, CPU_WEIGHT)
    }
}

pub fn run(args: Args, cpu: &CpuShare, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let repository = repository.open()?;
    let opened = Source::open(&args.source.address()?);
    // This is how a retry learns the result of an attempt that finished but could not report it,
    // even if the database has gone since. Another source's backup of that name does not count.
    let cluster = opened.as_ref().ok().map(|(source, _)| source.cluster_id());
    if let Some(id) = &args.id
        && let Some((cluster, id)) = repository.find(cluster.as_ref(), Some(id))?.pop()
    {
        let manifest = repository.manifest(&cluster, &id)?;
        if opened.is_ok_and(|(source, _)| source.dir.path().to_string_lossy() != manifest.source_path) {
            return Err(invalid_settings(
                format!("backup {id} exists, and is of {}", manifest.source_path),
                "choose another ID",
            ));
        }
        report.warn(Warning::new("AlreadyStored", format!("backup {id} is already stored, so nothing was read")));
        return Ok(conclude(&manifest, report));
    }

    let (source, session) = opened?;
    source.expect_cluster(&args.expect_cluster)?;
    let left_out = source.account_for_unmounted(&args.unmounted)?;
    let Tuned { mut plan, warnings } = args.tuning.for_this_machine(Some(&source.dir))?;
    plan.reasons.push(cpu.explanation.clone());
    let tuning = &args.tuning;
    let request = Request {
        id: args.id.unwrap_or_else(|| BackupId::generate(Timestamp::now())),
        checkpoint: args.checkpoint,
        codec: args.compression,
        io_mode: tuning.io_mode(),
        pace: Pace::new(CpuHold::start(plan.cpu_weight), tuning.max_read_rate),
        max_upload_bytes_per_second: tuning.max_upload_rate,
        cpu,
        budget: Budget { latency_percent: tuning.latency_budget, floor_percent: tuning.floor },
        plan,
        warnings: [warnings, left_out].concat(),
    };
    Ok(conclude(&backup::take(&source, session, &repository, &request, report)?, report))
}

fn conclude(manifest: &Manifest, report: &Report) -> u8 {
    let summary = manifest.summary();
    let text = format!(
        "backup {}: read {} in {} files, stored {}, {:.1} s",
        summary.id,
        size::format(summary.read_bytes),
        summary.files,
        size::format(summary.stored_bytes),
        summary.finished_at.duration_since(summary.started_at).as_secs_f64(),
    );
    let text = [vec![text], super::impact::lines(&summary.impact)].concat().join("\n  ");
    report.result(&Event::Backup(summary), &text);
    if manifest.corruption.pages > 0 { exit_code::CORRUPT_PAGES } else { 0 }
}
