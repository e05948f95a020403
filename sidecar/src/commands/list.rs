//! `tiptoe list`

use tiptoe_api::event::Event;
use tiptoe_api::size;

use super::report::Report;
use super::repository_args::RepositoryArgs;
use crate::error::Result;
use crate::repository::manifest::Manifest;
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
    if names.is_empty() {
        report.note(format_args!("{} holds no backups", repository.location()));
    } else if report.is_json() {
        manifests.iter().for_each(|manifest| report.json(&Event::Backup(manifest.summary())));
    } else {
        report.text(table(&manifests));
    }
    // One damaged manifest must neither hide the others nor go unnoticed.
    let last = failures.pop();
    failures.iter().for_each(|failure| report.note(format_args!("error: {failure}")));
    last.map_or(Ok(0), Err)
}

fn table(manifests: &[Manifest]) -> String {
    let row = |manifest: &Manifest| {
        [
            manifest.id.to_string(),
            "full".to_owned(),
            manifest.finished_at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            manifest.cluster.to_string(),
            size::format(manifest.data.totals.bytes),
            size::format(manifest.stored_bytes),
            if manifest.corruption.pages > 0 { "corrupt pages" } else { "ok" }.to_owned(),
        ]
    };
    let header = ["ID", "TYPE", "FINISHED", "CLUSTER", "SIZE", "STORED", "STATE"].map(str::to_owned);
    let rows: Vec<_> = std::iter::once(header).chain(manifests.iter().map(row)).collect();
    let widths: [usize; 7] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; 7]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
