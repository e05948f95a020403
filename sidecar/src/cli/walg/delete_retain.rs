//! `tiptoe delete retain`, with wal-g's arguments.

use jiff::Timestamp;
use tiptoe_api::time;

use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::cli::retention::prune;
use crate::reporting::error::{Result, invalid_settings};
use crate::repository::format::manifest::Manifest;
use crate::retention::rules::Rules;
use crate::retention::{self, Selection};
use crate::walg::coexistence::Neighbour;

#[derive(clap::Args)]
#[command(name = "delete retain")]
pub struct Args {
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

pub fn run(args: &Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let misused =
        || invalid_settings("delete retain cannot be used so", "write N, FULL N or FIND_FULL N, with N above 0");
    let (count, modifier) = args.count.split_last().ok_or_else(misused)?;
    let count = count.parse::<usize>().ok().filter(|count| *count > 0).ok_or_else(misused)?;
    let modifier = modifier.first().map(String::as_str);
    if !matches!(modifier, None | Some("FULL" | "FIND_FULL")) {
        return Err(misused());
    }
    let repository = repository.open()?;
    let neighbour = Neighbour::open(&repository, None)?;
    if !neighbour.is_empty() {
        report.note("wal-g's own backups are neither counted nor deleted");
    }
    let names = repository.find(None, None)?;
    for names in names.chunk_by(|a, b| a.cluster == b.cluster) {
        let mut manifests = repository.all_manifests(names)?;
        manifests.reverse();
        let after = args.after.as_deref().map(|after| moment(after, &manifests, &neighbour)).transpose()?;
        let mut fulls = manifests.iter().zip(1..).filter(|(it, _)| it.parent.is_none()).map(|(_, kept)| kept);
        let kept = match modifier {
            None => Some(count),
            Some("FULL") => fulls.nth(count - 1),
            _ => fulls.find(|kept| *kept >= count),
        };
        let since = manifests.iter().filter(|it| after.is_some_and(|after| it.finished_at >= after)).count();
        let last = Some(u32::try_from(kept.unwrap_or(usize::MAX).max(since)).unwrap_or(u32::MAX));
        let rules = Selection::Rules(Rules { last, minimum: 1, ..Rules::default() });
        prune::conclude(retention::prune(&repository, Some(&names[0].cluster), &rules, !args.confirm)?, report);
    }
    Ok(0)
}

fn moment(text: &str, manifests: &[Manifest], neighbour: &Neighbour) -> Result<Timestamp> {
    match manifests.iter().find(|it| it.id.to_string() == text) {
        Some(manifest) => Ok(manifest.finished_at),
        None if neighbour.catalog.has(text) => Ok(neighbour.catalog.backup(text)?.finished_at),
        None => time::parse(text).map_err(|hint| invalid_settings("--after names no backup or time", hint.to_string())),
    }
}
