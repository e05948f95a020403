//! `tiptoe list`

use tiptoe_api::event::{BackupSummary, Event};
use tiptoe_api::size;

use super::report::Report;
use super::repository_args::RepositoryArgs;
use crate::error::Result;
use crate::repository::names::ClusterId;

#[derive(clap::Args)]
pub struct Args {
    /// Only the backups of this system identifier
    #[arg(long, value_name = "ID")]
    cluster: Option<ClusterId>,
}

pub fn run(args: &Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let repository = repository.open()?;
    let names = repository.find(args.cluster.as_ref(), None)?;
    let (manifests, mut failures) = repository.manifests(&names);
    let marks = repository.marks()?;
    let summaries: Vec<_> = manifests.iter().map(|manifest| marks.summary(manifest)).collect();
    if names.is_empty() {
        report.note(format_args!("{} holds no backups", repository.location()));
    } else if report.is_json() {
        summaries.into_iter().for_each(|summary| report.json(&Event::Backup(summary.into())));
    } else {
        report.text(table(&summaries));
    }
    // One damaged manifest must neither hide the others nor go unnoticed.
    let last = failures.pop();
    failures.iter().for_each(|(_, failure)| report.note(format_args!("error: {failure}")));
    last.map_or(Ok(0), |(_, failure)| Err(failure))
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
    let rows: Vec<_> = std::iter::once(header).chain(backups.iter().map(row)).collect();
    let widths: [usize; 7] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; 7]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
