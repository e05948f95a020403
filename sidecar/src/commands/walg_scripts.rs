//! `tiptoe backup-list` and `tiptoe delete retain`, with wal-g's arguments and output.

use jiff::Timestamp;
use serde_json::json;
use tiptoe_api::time;

use super::report::Report;
use super::repository_args::RepositoryArgs;
use super::walg::Neighbour;
use super::{list, prune};
use crate::error::{Result, invalid_settings};
use crate::repository::manifest::Manifest;
use crate::retention::rules::Rules;
use crate::retention::{self, Selection};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Add each backup's times, directory, version and LSNs
    #[arg(long)]
    detail: bool,

    /// With --json, indent it
    #[arg(long)]
    pretty: bool,
}

#[derive(clap::Args)]
#[command(name = "delete retain")]
pub struct RetainArgs {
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

const COLUMNS: [&str; 12] = [
    "backup_name",
    "modified",
    "wal_file_name",
    "storage_name",
    "start_time",
    "finish_time",
    "hostname",
    "data_dir",
    "pg_version",
    "start_lsn",
    "finish_lsn",
    "is_permanent",
];

pub fn list(args: &ListArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let repository = repository.open()?;
    let ((theirs, failures), marks) = (Neighbour::open(&repository, None)?.backups(), repository.marks()?);
    failures.into_iter().next().map_or(Ok(()), |(_, failure)| Err(failure))?;
    let mut backups = Vec::new();
    for it in theirs {
        let segment = it.first_segment().to_owned();
        backups.push((it.summary(), segment, it.start(), it.end(), it.sentinel.pg_version, it.metadata.data_dir));
    }
    for it in repository.all_manifests(&repository.find(None, None)?)? {
        let Some((online, postgres)) = it.online().zip(it.postgres.as_ref()) else { continue };
        let Some(first) = online.wal_ranges.first() else { continue };
        let segment = first.start.segment_name(first.timeline, postgres.wal_segment_bytes);
        let version = postgres.major_version * 10_000;
        backups.push((marks.summary(&it), segment, first.start, online.end(), version, it.source_path.clone()));
    }
    backups.sort_by_key(|(summary, ..)| summary.finished_at);
    let columns = &COLUMNS[..if args.detail { COLUMNS.len() } else { 4 }];
    let (mut rows, mut objects) = (vec![columns.iter().map(ToString::to_string).collect::<Vec<_>>()], Vec::new());
    for (it, segment, start, end, version, dir) in backups {
        let [started, finished] = [it.started_at, it.finished_at].map(|time| format!("{time:.0}"));
        let values = json!([
            it.id, finished, segment, "default", started, finished, "-", dir, version, start.0, end.0, it.pinned
        ]);
        let cells = columns.iter().zip(values.as_array().expect("it is one"));
        let text = |(name, value): (&&str, &serde_json::Value)| match *name {
            "start_lsn" => start.to_string(),
            "finish_lsn" => end.to_string(),
            _ => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
        };
        rows.push(cells.clone().map(text).collect());
        let field = |(name, value): (&&str, &serde_json::Value)| (name.replace("modified", "time"), value.clone());
        let more = [
            ("system_identifier", json!(it.cluster.parse::<u64>().ok())),
            ("uncompressed_size", json!(it.size_bytes)),
            ("compressed_size", json!(it.stored_bytes)),
        ];
        let more = more.into_iter().filter(|_| args.detail).map(|(name, value)| (name.to_owned(), value));
        objects.push(cells.map(field).chain(more).collect::<serde_json::Map<_, _>>());
    }
    match (report.is_json(), args.pretty) {
        (true, true) => report.text(format_args!("{:#}", json!(objects))),
        (true, false) => report.json(&objects),
        _ if objects.is_empty() => report.note("No backups found"),
        _ => report.text(list::align(&rows)),
    }
    Ok(0)
}

pub fn retain(args: &RetainArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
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
    for names in names.chunk_by(|a, b| a.0 == b.0) {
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
        prune::conclude(retention::prune(&repository, Some(&names[0].0), &rules, !args.confirm)?, report);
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
