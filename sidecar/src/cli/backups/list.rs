//! `tiptoe list`

use std::collections::BTreeSet;

use tiptoe_api::event::{BackupSummary, Event};
use tiptoe_api::size;
use tiptoe_api::wal::Window;

use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::recovery::window;
use crate::reporting::error::Result;
use crate::repository::archive::Archive;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::ClusterId;
use crate::walg::coexistence::Neighbour;

#[derive(clap::Args)]
pub struct Args {
    /// Only the backups of this system identifier
    #[arg(long, value_name = "ID")]
    cluster: Option<ClusterId>,
}

pub fn run(args: &Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let repository = repository.open()?;
    let names = repository.find(args.cluster.as_ref(), None)?;
    let (manifests, unreadable) = repository.manifests(&names);
    let mut failures: Vec<_> = unreadable.into_iter().map(|(_, failure)| failure).collect();
    let health = repository.backup_health(args.cluster.as_ref())?;
    let summarize =
        |manifest| BackupSummary { damaged: !health.is_restorable(manifest), ..health.marks.summary(manifest) };
    let mut summaries: Vec<_> = manifests.iter().map(summarize).collect();
    let mut windows = Vec::new();
    for cluster in manifests.iter().filter(|it| it.online().is_some()).map(|it| &it.cluster).collect::<BTreeSet<_>>() {
        match add_windows(Archive { repository: &repository, cluster }, &manifests, &mut summaries) {
            Ok(found) => windows.extend(found),
            Err(failure) => failures.push(failure),
        }
    }
    let (theirs, unreadable) = Neighbour::open(&repository, args.cluster.as_ref())?.backups();
    failures.extend(unreadable.into_iter().map(|(_, failure)| failure));
    for summary in theirs.iter().map(|backup| backup.summary()) {
        summaries.insert(summaries.partition_point(|other| other.finished_at <= summary.finished_at), summary);
    }
    if summaries.is_empty() && failures.is_empty() {
        report.note(format_args!("{} holds no backups", repository.location()));
    } else if report.is_json() {
        summaries.into_iter().for_each(|summary| report.json(&Event::Backup(summary.into())));
    } else {
        report.text(table(&summaries));
        windows.iter().for_each(|window| report.text(format_args!("recoverable: {window}")));
    }
    // One damaged manifest must neither hide the others nor go unnoticed.
    let last = failures.pop();
    failures.iter().for_each(|failure| report.note(format_args!("error: {failure}")));
    last.map_or(Ok(0), Err)
}

/// Gives each backup its window on the highest timeline that it leads to, and returns each timeline's windows.
fn add_windows(archive: Archive, manifests: &[Manifest], summaries: &mut [BackupSummary]) -> Result<Vec<Window>> {
    let (listing, mut windows) = (window::list(archive, manifests)?, Vec::new());
    let is_own = |manifest: &&Manifest| manifest.cluster == *archive.cluster;
    let usable = manifests.iter().zip(&*summaries).filter(|(it, summary)| is_own(it) && !summary.damaged);
    let usable: Vec<_> = usable.map(|(manifest, _)| manifest).collect();
    for route in window::branches(&listing).into_iter().map(|history| listing.route(history)) {
        let found = window::of_route(archive.repository, &route, usable.iter().copied())?;
        for (manifest, summary) in manifests
            .iter()
            .zip(&mut *summaries)
            .filter(|(it, summary)| is_own(it) && !summary.damaged && summary.recoverable.is_none())
        {
            let Some((online, end)) = manifest.online().zip(window::reach(&route, manifest)) else { continue };
            let (from, from_lsn) = (manifest.finished_at, online.end().to_string());
            let shared = found.iter().find(|window| window.until_lsn == end.to_string());
            summary.recoverable = shared.map(|it| Window { from, from_lsn, until: it.until.max(from), ..it.clone() });
        }
        windows.extend(found);
    }
    Ok(windows)
}

pub fn state(backup: &BackupSummary) -> String {
    let health = match backup {
        BackupSummary { damaged: true, .. } => "damaged",
        BackupSummary { corrupt_pages: 1.., .. } => "corrupt pages",
        _ => "ok",
    };
    format!("{health}{}", if backup.pinned { ", pinned" } else { "" })
}

fn table(backups: &[BackupSummary]) -> String {
    let row = |backup: &BackupSummary| {
        [
            backup.id.clone(),
            backup.backup_type.as_str().to_owned(),
            backup.finished_at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            backup.cluster.clone(),
            size::format(backup.size_bytes),
            size::format(backup.stored_bytes),
            state(backup),
        ]
    };
    let header = ["ID", "TYPE", "FINISHED", "CLUSTER", "SIZE", "STORED", "STATE"].map(str::to_owned);
    align(&std::iter::once(header).chain(backups.iter().map(row)).map(Vec::from).collect::<Vec<_>>())
}

/// All rows have the same number of cells.
pub fn align(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
