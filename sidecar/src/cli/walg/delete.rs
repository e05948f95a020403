//! `tiptoe delete retain`, `before` and `garbage`, which prune tiptoe's backups with wal-g's arguments.
//!
//! For each cluster, the arguments come down to a count of the latest backups to keep, and an ordinary prune does the
//! rest. wal-g's own backups are never deleted.

use jiff::Timestamp;
use tiptoe_api::time;

use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::cli::retention::outcome::report_prune;
use crate::reporting::error::{Result, invalid_settings};
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::BackupName;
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

#[derive(clap::Args)]
#[command(name = "delete before")]
pub struct DeleteBeforeArgs {
    /// The first backup to keep, or a time from which on all are kept; FIND_FULL goes back to its full backup
    #[arg(required = true, num_args = 1..=2, value_name = "[FIND_FULL] NAME|TIME")]
    first_kept: Vec<String>,

    /// Delete, instead of saying what would be deleted
    #[arg(long)]
    confirm: bool,
}

#[derive(clap::Args)]
#[command(name = "delete garbage")]
pub struct DeleteGarbageArgs {
    /// Both kinds are always deleted
    #[arg(value_parser = ["ARCHIVES", "BACKUPS"])]
    kind: Option<String>,

    /// Delete, instead of saying what would be deleted
    #[arg(long)]
    confirm: bool,
}

/// Each of these three returns the exit code.
pub fn run_retain(args: &DeleteRetainArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let Some(retain) = RetainCount::parse(&args.count) else {
        let hint = "write N, FULL N or FIND_FULL N, with N above 0";
        return Err(invalid_settings("delete retain cannot be used so", hint));
    };
    let repository = repository.open()?;
    let backups = ListedBackups::list(&repository)?;
    let since = args.after.as_ref().map(|after| backups.resolve_time(after)).transpose()?;
    backups.prune_each_cluster(prune_mode(args.confirm), report, |newest_first| {
        let finished_since = since.map_or(0, |since| count_finished_since(newest_first, since));
        retain.backups_to_keep(newest_first).max(finished_since)
    })
}

pub fn run_before(args: &DeleteBeforeArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let (to_count, first_kept): (fn(usize) -> RetainCount, _) = match &args.first_kept[..] {
        [first_kept] => (RetainCount::Backups, first_kept),
        [modifier, first_kept] if modifier == "FIND_FULL" => (RetainCount::BackToFull, first_kept),
        _ => return Err(invalid_settings("delete before cannot be used so", "write [FIND_FULL] NAME|TIME")),
    };
    let repository = repository.open()?;
    let backups = ListedBackups::list(&repository)?;
    let since = backups.resolve_time(first_kept)?;
    backups.prune_each_cluster(prune_mode(args.confirm), report, |newest_first| {
        match count_finished_since(newest_first, since) {
            // As in wal-g, nothing goes if there is no backup to delete before.
            0 => usize::MAX,
            count => to_count(count).backups_to_keep(newest_first),
        }
    })
}

pub fn run_garbage(args: &DeleteGarbageArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    ListedBackups::list(&repository.open()?)?.prune_each_cluster(prune_mode(args.confirm), report, |_| usize::MAX)
}

fn prune_mode(is_confirmed: bool) -> PruneMode {
    if is_confirmed { PruneMode::Delete } else { PruneMode::DryRun }
}

/// The backups of both tools, listed once.
struct ListedBackups<'a> {
    repository: &'a Repository,
    /// This knows wal-g's backups.
    prefix: SharedPrefix<'a>,
    /// These are tiptoe's, by cluster.
    names: Vec<BackupName>,
}

impl<'a> ListedBackups<'a> {
    fn list(repository: &'a Repository) -> Result<Self> {
        Ok(Self {
            repository,
            prefix: SharedPrefix::open(repository, None)?,
            names: repository.find_backups(None, None)?,
        })
    }

    /// The time that an argument stands for: when the backup of that name finished, whichever tool took it, or else the
    /// time that it spells.
    fn resolve_time(&self, name_or_time: &str) -> Result<Timestamp> {
        let mut names = self.names.clone();
        names.retain(|name| name.id.to_string() == name_or_time);
        if let Some(manifest) = self.repository.all_manifests(&names)?.first() {
            return Ok(manifest.finished_at);
        }
        if let Some(backup) = self.prefix.load_walg_backup_if_present(name_or_time)? {
            return Ok(backup.finished_at);
        }
        let refuse = |hint: String| invalid_settings(format!("{name_or_time} is neither a backup nor a time"), hint);
        time::parse(name_or_time).map_err(|hint| refuse(hint.to_string()))
    }

    /// `backups_to_keep` is given a cluster's backups, newest first, and says how many of the latest to keep.
    fn prune_each_cluster(
        &self,
        mode: PruneMode,
        report: &Report,
        backups_to_keep: impl Fn(&[Manifest]) -> usize,
    ) -> Result<u8> {
        if self.prefix.has_walg_backups() {
            report.note("wal-g's own backups are neither counted nor deleted");
        }
        for names in self.names.chunk_by(|earlier, later| earlier.cluster == later.cluster) {
            let mut newest_first = self.repository.all_manifests(names)?;
            newest_first.reverse();
            let last = u32::try_from(backups_to_keep(&newest_first)).unwrap_or(u32::MAX);
            let selection =
                PruneSelection::Rules(RetentionRules { last: Some(last), minimum: 1, ..RetentionRules::default() });
            let request = PruneRequest { cluster: Some(&names[0].cluster), selection: &selection, mode };
            report_prune(retention::run_prune(self.repository, &request)?, report);
        }
        Ok(0)
    }
}

fn count_finished_since(manifests: &[Manifest], since: Timestamp) -> usize {
    manifests.iter().filter(|manifest| manifest.finished_at >= since).count()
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
