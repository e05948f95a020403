//! `tiptoe backup-list`, with wal-g's arguments and output.

use serde_json::json;

use crate::cli::backups::list;
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::reporting::error::Result;
use crate::walg::coexistence::Neighbour;

#[derive(clap::Args)]
pub struct Args {
    /// Add each backup's times, directory, version and LSNs
    #[arg(long)]
    detail: bool,

    /// With --json, indent it
    #[arg(long)]
    pretty: bool,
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

pub fn run(args: &Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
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
