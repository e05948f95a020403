//! `tiptoe prune`, which deletes the backups and the WAL that no retention rule keeps, and what failed backups left.

use super::outcome::report_prune;
use super::rules;
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::reporting::error::Result;
use crate::repository::format::names::ClusterId;
use crate::retention::{self, PruneMode, PruneRequest, PruneSelection};

#[derive(clap::Args)]
pub struct PruneArgs {
    /// Only this system identifier [default: each cluster, counted alone]
    #[arg(long, value_name = "ID")]
    cluster: Option<ClusterId>,

    /// Say what would be deleted
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    retention: rules::RetentionArgs,
}

/// Prunes the repository, and returns the exit code.
pub fn run(args: &PruneArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let request = PruneRequest {
        cluster: args.cluster.as_ref(),
        selection: &PruneSelection::Rules(args.retention.rules()),
        mode: if args.dry_run { PruneMode::DryRun } else { PruneMode::Delete },
    };
    let outcome = retention::run_prune(&repository.open()?, &request)?;
    report_prune(outcome, report);
    Ok(0)
}
