//! `tiptoe prune` and `tiptoe delete`

use std::time::Duration;

use clap::value_parser;
use serde_json::json;
use tiptoe_api::event::{Event, PruneSummary};
use tiptoe_api::{duration, size};

use crate::cli::BackupNameArgs;
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::reporting::error::Result;
use crate::reporting::observer::Observer;
use crate::repository::format::names::{BackupName, ClusterId};
use crate::retention::rules::Rules;
use crate::retention::{self, Pruned, Selection, Verdict};

#[derive(clap::Args)]
pub struct Args {
    /// Only this system identifier [default: each cluster, counted alone]
    #[arg(long, value_name = "ID")]
    cluster: Option<ClusterId>,

    /// Say what would be deleted
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    retention: RetentionArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Retention (a backup stays if any rule keeps it; with no rule, all stay)")]
pub struct RetentionArgs {
    /// The latest N backups
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keep_last: Option<u32>,

    /// The backups of the last 14d, say, and the one before them
    #[arg(long, value_name = "TIME", value_parser = duration::parse_retention)]
    keep_within: Option<Duration>,

    /// The last good backup of each of the latest N days that have one, in UTC
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keep_daily: Option<u32>,

    /// The same for weeks, which start on Monday
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keep_weekly: Option<u32>,

    /// The same for months
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keep_monthly: Option<u32>,

    /// Keep WAL only to recover to the last 3d, say [default: from the oldest backup that is not just pinned, weekly or monthly]
    #[arg(long, value_name = "TIME", value_parser = duration::parse_retention)]
    keep_wal_within: Option<Duration>,

    /// Good backups that stay whatever the rules say
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    keep_minimum: u32,
}

impl RetentionArgs {
    pub fn rules(&self) -> Rules {
        Rules {
            last: self.keep_last,
            within: self.keep_within,
            daily: self.keep_daily,
            weekly: self.keep_weekly,
            monthly: self.keep_monthly,
            wal_within: self.keep_wal_within,
            minimum: self.keep_minimum,
        }
    }
}

pub fn run(args: &Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let selection = Selection::Rules(args.retention.rules());
    Ok(conclude(retention::prune(&repository.open()?, args.cluster.as_ref(), &selection, args.dry_run)?, report))
}

pub fn delete(name: &BackupNameArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let repository = repository.open()?;
    let BackupName { cluster, id } = repository.find_of_one_cluster(name.cluster.as_ref(), Some(&name.id))?.remove(0);
    Ok(conclude(retention::prune(&repository, Some(&cluster), &Selection::Backup(id), false)?, report))
}

pub fn conclude(Pruned { verdicts, summary, warnings }: Pruned, report: &Report) -> u8 {
    warnings.into_iter().for_each(|warning| report.warn(warning));
    for Verdict { cluster, id, reasons } in verdicts {
        let text =
            if reasons.is_empty() { format!("expire  {id}") } else { format!("keep    {id}  {}", reasons.join(", ")) };
        let json = json!({"event": "retention", "id": id, "cluster": cluster, "keep": !reasons.is_empty(), "reasons": reasons});
        report.either(text, &json);
    }
    report.result(&Event::Prune(summary.clone()), &describe(&summary));
    0
}

pub fn describe(PruneSummary { kept, expired, deleted_objects, deleted_bytes, dry_run }: &PruneSummary) -> String {
    let (verb, bytes) = (if *dry_run { "would delete" } else { "deleted" }, size::format(*deleted_bytes));
    format!("backups kept: {kept}, expired: {expired}; {verb} {bytes} in {deleted_objects} objects")
}
