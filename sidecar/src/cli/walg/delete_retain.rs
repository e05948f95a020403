//! `tiptoe delete retain`, which prunes tiptoe's backups with wal-g's arguments.
//!
//! For each cluster, the arguments come down to a count of the latest backups to keep, and an ordinary prune does the
//! rest. wal-g's own backups are never deleted.

use jiff::Timestamp;
use tiptoe_api::time;

use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::cli::retention::outcome::report_prune;
use crate::reporting::error::{Result, invalid_settings};
use crate::repository::format::manifest::Manifest;
use crate::retention::{self, PruneMode, PruneRequest, PruneSelection, RetentionRules};
use crate::walg::coexistence::SharedPrefix;

#[derive(clap::Args)]
#[command(name = "delete retain")]
pub struct DeleteRetainArgs {
    /// N backups; FULL N, for N full backups and all since; or FIND_FULL N, for N and back to their full backup
    #[arg(required = true, num_args = 1..=2, value_name = "[FULL|FIND_FULL] N")]
    count: Vec<String>,

    /// Also keep all from this backup or time on
    #[arg(short, long, value_name = "NAME|TIME")]
    after: Option<String>,

    /// Delete, instead of saying what would be deleted
    #[arg(long)]
    confirm: bool,
}

/// Returns the exit code.
pub fn run(args: &DeleteRetainArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let Some(retain) = RetainCount::parse(&args.count) else {
        return Err(invalid_settings(
            "delete retain cannot be used so",
            "write N, FULL N or FIND_FULL N, with N above 0",
        ));
    };
    let repository = repository.open()?;
    let prefix = SharedPrefix::open(&repository, None)?;
    if prefix.has_walg_backups() {
        report.note("wal-g's own backups are neither counted nor deleted");
    }
    let all_names = repository.find_backups(None, None)?;
    for names in all_names.chunk_by(|earlier, later| earlier.cluster == later.cluster) {
        let mut newest_first = repository.all_manifests(names)?;
        newest_first.reverse();
        let mut kept = retain.backups_to_keep(&newest_first);
        if let Some(after) = &args.after {
            let since = resolve_after(after, &newest_first, &prefix)?;
            let finished_since = newest_first.iter().filter(|manifest| manifest.finished_at >= since).count();
            kept = kept.max(finished_since);
        }
        let last = u32::try_from(kept).unwrap_or(u32::MAX);
        let selection =
            PruneSelection::Rules(RetentionRules { last: Some(last), minimum: 1, ..RetentionRules::default() });
        let mode = if args.confirm { PruneMode::Delete } else { PruneMode::DryRun };
        let request = PruneRequest { cluster: Some(&names[0].cluster), selection: &selection, mode };
        report_prune(retention::run_prune(&repository, &request)?, report);
    }
    Ok(0)
}

/// wal-g's three ways to say how many backups to keep. Each count is above 0.
#[derive(Clone, Copy)]
enum RetainCount {
    /// `N` keeps that many backups.
    Backups(usize),
    /// `FULL N` keeps that many full backups, and all since the oldest of them.
    FullBackups(usize),
    /// `FIND_FULL N` keeps that many backups, and more back to a full one.
    BackToFull(usize),
}

impl RetainCount {
    fn parse(words: &[String]) -> Option<Self> {
        let (count, modifiers) = words.split_last()?;
        let count = count.parse::<usize>().ok().filter(|count| *count > 0)?;
        match modifiers.first().map(String::as_str) {
            None => Some(Self::Backups(count)),
            Some("FULL") => Some(Self::FullBackups(count)),
            Some("FIND_FULL") => Some(Self::BackToFull(count)),
            Some(_) => None,
        }
    }

    /// How many of the latest backups to keep. If there are too few full backups, all are kept.
    fn backups_to_keep(self, newest_first: &[Manifest]) -> usize {
        // For each full backup, this gives how many backups there are from the newest back to that one.
        let numbered = newest_first.iter().zip(1..);
        let mut counts_back_to_full =
            numbered.filter(|(manifest, _)| manifest.parent.is_none()).map(|(_, count)| count);
        let kept = match self {
            Self::Backups(count) => Some(count),
            Self::FullBackups(count) => counts_back_to_full.nth(count - 1),
            Self::BackToFull(count) => counts_back_to_full.find(|back_to_full| *back_to_full >= count),
        };
        kept.unwrap_or(usize::MAX)
    }
}

/// The time that `--after` stands for: when the backup of that name finished, whichever tool took it, or else the time
/// that it spells.
fn resolve_after(after: &str, manifests: &[Manifest], prefix: &SharedPrefix) -> Result<Timestamp> {
    if let Some(manifest) = manifests.iter().find(|manifest| manifest.id.to_string() == after) {
        return Ok(manifest.finished_at);
    }
    if let Some(backup) = prefix.load_walg_backup_if_present(after)? {
        return Ok(backup.finished_at);
    }
    time::parse(after).map_err(|hint| invalid_settings("--after names no backup or time", hint.to_string()))
}
