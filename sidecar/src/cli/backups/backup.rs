//! `tiptoe backup`

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use tiptoe_api::event::{BackupSummary, Event, Warning};
use tiptoe_api::failure::exit_code;
use tiptoe_api::plan::CPU_WEIGHT;
use tiptoe_api::{duration, size};

use crate::backup::basis::parent::Wanted;
use crate::backup::governor::Budget;
use crate::backup::governor::pace::Pace;
use crate::backup::{self, Request};
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::options::source::SourceArgs;
use crate::cli::options::tuning::{Tuned, TuningArgs};
use crate::cli::output::report::{Report, Secured};
use crate::cli::retention::prune::{self, RetentionArgs};
use crate::host::cpu::hold::CpuHold;
use crate::host::cpu::share::{CgroupNames, CpuShare};
use crate::postgres::client::session::Checkpoint;
use crate::reporting::error::{Result, invalid_settings};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::succession::Acknowledgement;
use crate::repository::format::codec::Codec;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, BackupName, ClusterId};
use crate::retention::{self, Selection, expiry};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    #[arg(long = "type", value_name = "TYPE", value_enum, default_value = "auto")]
    wanted: Wanted,

    /// How often --type auto takes a full backup
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = duration::parse)]
    full_every: Duration,

    /// Take a full backup after this many incrementals in a row
    #[arg(long, env = "TIPTOE_MAX_INCREMENTALS", value_name = "N")]
    max_incrementals: Option<u32>,

    /// How to get the checkpoint that a backup starts from
    #[arg(long, value_enum, default_value = "spread")]
    checkpoint: Checkpoint,

    #[arg(long, env = "TIPTOE_COMPRESSION", value_enum, default_value = "lz4")]
    compression: Codec,

    /// Choose the ID; if that backup exists already, report it and read nothing
    #[arg(long)]
    id: Option<BackupId>,

    /// Keep it from being pruned or deleted
    #[arg(long)]
    pin: bool,

    /// Refuse any other system identifier; may be repeated. If a later one is found, it has replaced the first
    #[arg(long, value_name = "ID")]
    expect_cluster: Vec<ClusterId>,

    /// A cluster in the repository that lives on elsewhere, and so is never taken for replaced; may be repeated
    #[arg(long, value_name = "ID")]
    beside_cluster: Vec<ClusterId>,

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

    #[command(flatten)]
    retention: RetentionArgs,
}

impl Args {
    pub fn claim_cpu(&self) -> CpuShare {
        let names = CgroupNames { own: self.own_cgroup.clone(), database: self.database_cgroup.clone() };
        CpuShare::claim(&names, CPU_WEIGHT)
    }
}

pub fn run(args: Args, cpu: &CpuShare, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let repository = repository.open()?;
    let opened = Source::open_for_backup(&args.source.address()?);
    // This is how a retry learns the result of an attempt that finished but could not report it,
    // even if the database has gone since. Another source's backup of that name does not count.
    let cluster = opened.as_ref().ok().map(|(source, _)| source.cluster_id());
    if let Some(id) = &args.id
        && let Some(BackupName { cluster, id }) = repository.find(cluster.as_ref(), Some(id))?.pop()
        && let Some(manifest) = repository.manifest(&cluster, &id)?
    {
        if opened.is_ok_and(|(source, _)| source.dir.path().to_string_lossy() != manifest.source_path) {
            return Err(invalid_settings(
                format!("backup {id} exists, and is of {}", manifest.source_path),
                "choose another ID",
            ));
        }
        report.warn(Warning::new("AlreadyStored", format!("backup {id} is already stored, so nothing was read")));
        return conclude(&manifest, &repository, &args, report);
    }

    let (source, session) = opened?;
    source.expect_cluster(&args.expect_cluster)?;
    let left_out = source.account_for_unmounted(&args.unmounted)?;
    let Tuned { mut plan, warnings } = args.tuning.for_this_machine(Some(&source.dir))?;
    plan.reasons.push(cpu.explanation.clone());
    let tuning = &args.tuning;
    let mut request = Request {
        id: args.id.clone().unwrap_or_else(|| BackupId::generate(Timestamp::now())),
        wanted: args.wanted,
        acknowledgement: Acknowledgement { expected: args.expect_cluster.clone(), beside: args.beside_cluster.clone() },
        full_every: args.full_every,
        max_incrementals: args.max_incrementals,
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
    let manifest = match backup::take(&source, session, &repository, &request, report) {
        Err(failure) if failure.reason.is_damage() && request.wanted != Wanted::Full => {
            report.warn(Warning::new("FullInstead", format!("starting again as a full backup: {}", failure.message)));
            let (again, session) = Source::open_for_backup(&args.source.address()?)?;
            again.expect_cluster(&[source.cluster_id()])?;
            request.wanted = Wanted::Full;
            backup::take(&again, session, &repository, &request, report)?
        }
        outcome => outcome?,
    };
    conclude(&manifest, &repository, &args, report)
}

/// The backup is stored, so nothing that goes wrong here fails it.
fn apply_retention(manifest: &Manifest, repository: &Repository, args: &Args, report: &Report) {
    let rules = args.retention.rules();
    // Most credentials may not read the bucket's rules, which `check` says.
    if let Ok(Some(warning)) = expiry::check(repository, &rules, args.full_every) {
        report.warn(warning);
    }
    if !rules.are_set() && rules.wal_within.is_none() {
        return;
    }
    match retention::prune(repository, Some(&manifest.cluster), &Selection::Rules(rules), false) {
        Ok(pruned) => report.either(prune::describe(&pruned.summary), &Event::Prune(pruned.summary)),
        Err(failure) => report.warn(Warning::new("PruneFailed", format!("{}; {}", failure.message, failure.hint))),
    }
}

fn conclude(manifest: &Manifest, repository: &Repository, args: &Args, report: &Report) -> Result<u8> {
    if args.pin {
        repository.set_pinned(&manifest.cluster, &manifest.id, true)?;
    }
    let summary = BackupSummary { pinned: args.pin, ..manifest.summary() };
    let text = format!(
        "backup {}: read {} in {} files, stored {}, {:.1} s",
        summary.id,
        size::format(summary.read_bytes),
        summary.files,
        size::format(summary.stored_bytes),
        summary.finished_at.duration_since(summary.started_at).as_secs_f64(),
    );
    let mut lines = vec![text, format!("{}: {}", summary.backup_type.as_str(), summary.type_reason)];
    let resumed = Some(summary.resumed_bytes).filter(|bytes| *bytes > 0);
    lines.extend(resumed.map(|bytes| format!("resumed: {} came from an earlier attempt", size::format(bytes))));
    let text = [lines, crate::cli::output::impact::lines(&summary.impact)].concat().join("\n  ");
    let exit_code = if manifest.corruption.pages > 0 { exit_code::CORRUPT_PAGES } else { 0 };
    let event = Event::Backup(summary.into());
    report.secure(Secured { event: event.clone(), text: text.clone(), exit_code });
    apply_retention(manifest, repository, args, report);
    report.result(&event, &text);
    Ok(exit_code)
}
