//! `tiptoe show`

use serde::Serialize;
use tiptoe_api::event::{BackupSummary, Event, Warning};
use tiptoe_api::plan::Plan;
use tiptoe_api::size;

use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::postgres::lsn::WalRange;
use crate::reporting::error::Result;
use crate::repository::format::manifest::{CorruptPage, Manifest, Tablespace};
use crate::repository::format::names::{BackupId, ClusterId};
use crate::walg::catalog::Backup;
use crate::walg::coexistence::Neighbour;

#[derive(clap::Args)]
pub struct Args {
    /// [default: the latest]
    id: Option<BackupId>,

    /// The system identifier, where the repository holds several clusters
    #[arg(long, value_name = "ID")]
    cluster: Option<ClusterId>,
}

/// The manifest's own shape belongs to the format, and holds a key; this is what scripts may rely on.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details<'a> {
    #[serde(flatten)]
    summary: Event,
    source_path: &'a str,
    source: &'static str,
    postgres_version: Option<u32>,
    page_checksums: bool,
    tablespaces: &'a [Tablespace],
    wal: &'a [WalRange],
    plan: Plan,
    corrupt_page_examples: &'a [CorruptPage],
    warnings: Vec<Warning>,
}

pub fn run(args: &Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let repository = repository.open()?;
    if let Some(backup) = Neighbour::open(&repository, args.cluster.as_ref())?.select(args.id.as_ref())? {
        show_walgs(&backup, report);
        return Ok(0);
    }
    let manifest = repository.select(args.cluster.as_ref(), args.id.as_ref())?;
    let summary = repository.marks()?.summary(&manifest);
    let postgres = manifest.postgres.as_ref();
    let details = Details {
        summary: Event::Backup(summary.clone().into()),
        source_path: &manifest.source_path,
        source: match (postgres, manifest.online()) {
            (None, _) => "files",
            (_, None) => "stopped",
            (_, Some(online)) if online.standby => "standby",
            _ => "primary",
        },
        postgres_version: postgres.map(|postgres| postgres.major_version),
        page_checksums: postgres.is_some_and(|postgres| postgres.page_checksums),
        tablespaces: postgres.map_or(&[], |postgres| &postgres.tablespaces),
        wal: manifest.online().map_or(&[], |online| &online.wal_ranges),
        plan: manifest.plan.clone().into(),
        corrupt_page_examples: &manifest.corruption.examples,
        warnings: manifest.warnings(),
    };
    if report.is_json() {
        report.json(&details);
    } else {
        rows(&manifest, &summary, &details)
            .iter()
            .for_each(|(name, value)| report.text(format_args!("{name:<12}{value}")));
    }
    Ok(0)
}

fn show_walgs(backup: &Backup, report: &Report) {
    let (summary, major, tablespaces) = (backup.summary(), backup.sentinel.pg_version / 10_000, backup.tablespaces());
    if report.is_json() {
        let mut details = serde_json::json!(Event::Backup(summary.into()));
        (details["sourcePath"], details["postgresVersion"]) = (backup.metadata.data_dir.clone().into(), major.into());
        details["tablespaces"] = serde_json::json!(tablespaces);
        return report.json(&details);
    }
    let mut rows = vec![
        ("id", summary.id),
        ("type", format!("{}: {}", summary.backup_type.as_str(), summary.type_reason)),
        ("cluster", summary.cluster),
        ("source", backup.metadata.data_dir.clone()),
        ("started", format!("{:.0}", summary.started_at)),
        ("finished", format!("{:.0}", summary.finished_at)),
        ("stored", size::format(summary.stored_bytes)),
        ("postgresql", major.to_string()),
        ("wal", format!("{} to {}", backup.start(), backup.end())),
    ];
    rows.extend(summary.parent.map(|parent| ("parent", parent)));
    rows.extend(tablespaces.iter().map(|t| ("tablespace", format!("{} (OID {})", t.location, t.oid))));
    rows.iter().for_each(|(name, value)| report.text(format_args!("{name:<12}{value}")));
}

fn rows(manifest: &Manifest, summary: &BackupSummary, details: &Details) -> Vec<(&'static str, String)> {
    let totals = manifest.data.totals();
    let mut rows = vec![
        ("id", manifest.id.to_string()),
        ("type", format!("{}: {}", summary.backup_type.as_str(), summary.type_reason)),
        ("state", super::list::state(summary)),
        ("cluster", manifest.cluster.to_string()),
        ("source", format!("{} ({})", details.source_path, details.source)),
        ("started", format!("{:.0}", manifest.started_at)),
        ("finished", format!("{:.0}", manifest.finished_at)),
        ("size", format!("{} in {} files", size::format(totals.bytes), totals.files)),
        ("stored", size::format(manifest.stored_bytes)),
    ];
    rows.extend(summary.parent.clone().map(|parent| ("parent", parent)));
    let checksums = if details.page_checksums { "on" } else { "off" };
    rows.extend(details.postgres_version.map(|major| ("postgresql", format!("{major}, page checksums {checksums}"))));
    rows.extend(
        details.wal.iter().map(|wal| ("wal", format!("{} to {} on timeline {}", wal.start, wal.end, wal.timeline.0))),
    );
    rows.extend(details.tablespaces.iter().map(|t| ("tablespace", format!("{} (OID {})", t.location, t.oid))));
    rows.extend(crate::cli::output::impact::lines(&summary.impact).into_iter().map(|line| ("impact", line)));
    rows.extend(details.plan.reasons.iter().map(|reason| ("plan", reason.clone())));
    rows.extend(
        details.corrupt_page_examples.iter().map(|page| ("corrupt", format!("{} block {}", page.path, page.block))),
    );
    rows.extend(details.warnings.iter().map(|warning| ("warning", warning.message.clone())));
    rows
}
