//! `tiptoe backup-list`, which lists wal-g's backups and tiptoe's online ones with wal-g's arguments and output.
//!
//! Scripts parse this output, so the columns and the JSON's fields are wal-g's, even where tiptoe has nothing to put in
//! them.

use jiff::Timestamp;
use serde_json::{Value, json};
use tiptoe_api::event::BackupSummary;

use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::backup_table::align_columns;
use crate::cli::output::report::Report;
use crate::postgres::lsn::Lsn;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::repository::leases::marks::Marks;
use crate::walg::coexistence::SharedPrefix;
use crate::walg::repository::backup::WalgBackup;

const HEADER: [&str; 12] = [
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
/// Without `--detail`, only this many of the columns are printed.
const BRIEF_COLUMNS: usize = 4;
/// This is what wal-g calls its storage when it has only one.
const STORAGE_NAME: &str = "default";
const UNKNOWN_HOSTNAME: &str = "-";

#[derive(clap::Args)]
pub struct BackupListArgs {
    /// Add each backup's times, directory, version and LSNs
    #[arg(long)]
    detail: bool,

    /// With --json, indent it
    #[arg(long)]
    pretty: bool,
}

/// Returns the exit code.
pub fn run(args: &BackupListArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let backups = load_entries(&repository.open()?)?;
    if report.is_json() {
        let to_json = if args.detail { BackupListEntry::detailed_json } else { BackupListEntry::brief_json };
        let array: Value = backups.iter().map(to_json).collect();
        if args.pretty {
            report.text(format_args!("{array:#}"));
        } else {
            report.json(&array);
        }
    } else if backups.is_empty() {
        report.note("No backups found");
    } else {
        let columns = if args.detail { HEADER.len() } else { BRIEF_COLUMNS };
        let rows: Vec<_> = backups.iter().map(|backup| backup.cells()[..columns].to_vec()).collect();
        report.text(align_columns(&HEADER[..columns], &rows));
    }
    Ok(0)
}

/// Loads the backups of both tools, oldest first. Fails if any of wal-g's cannot be read.
fn load_entries(repository: &Repository) -> Result<Vec<BackupListEntry>> {
    let walgs = SharedPrefix::open(repository, None)?.load_walg_backups();
    let marks = repository.marks()?;
    if let Some(unreadable) = walgs.unreadable.into_iter().next() {
        return Err(unreadable.failure);
    }
    let mut entries: Vec<_> = walgs.backups.iter().map(BackupListEntry::from_walg_backup).collect();
    let manifests = repository.all_manifests(&repository.find_backups(None, None)?)?;
    entries.extend(manifests.iter().filter_map(|manifest| BackupListEntry::from_manifest(manifest, &marks)));
    entries.sort_by_key(|entry| entry.summary.finished_at);
    Ok(entries)
}

/// What wal-g would list of a backup, whichever tool took it.
struct BackupListEntry {
    summary: BackupSummary,
    /// The name of the WAL segment that the backup starts in.
    first_segment: String,
    start: Lsn,
    end: Lsn,
    /// PostgreSQL's version in the form of `server_version_num`.
    pg_version: u32,
    data_dir: String,
}

impl BackupListEntry {
    fn from_walg_backup(backup: &WalgBackup) -> Self {
        Self {
            summary: backup.summary(),
            first_segment: backup.first_segment().to_owned(),
            start: backup.start(),
            end: backup.end(),
            pg_version: backup.sentinel.pg_version,
            data_dir: backup.metadata.data_dir.clone(),
        }
    }

    /// Returns `None` for a backup that is not of a running server, since wal-g has no such kind.
    fn from_manifest(manifest: &Manifest, marks: &Marks) -> Option<Self> {
        let postgres = manifest.postgres.as_ref()?;
        let online = postgres.online.as_ref()?;
        let first_range = online.wal_ranges.first()?;
        Some(Self {
            summary: marks.summary(manifest),
            first_segment: first_range.start.segment_name(first_range.timeline, postgres.wal_segment_bytes),
            start: first_range.start,
            end: online.end(),
            pg_version: postgres.major_version * 10_000,
            data_dir: manifest.source_path.clone(),
        })
    }

    /// The entry's text for each column of [`HEADER`].
    fn cells(&self) -> [String; HEADER.len()] {
        [
            self.summary.id.clone(),
            in_whole_seconds(self.summary.finished_at),
            self.first_segment.clone(),
            STORAGE_NAME.to_owned(),
            in_whole_seconds(self.summary.started_at),
            in_whole_seconds(self.summary.finished_at),
            UNKNOWN_HOSTNAME.to_owned(),
            self.data_dir.clone(),
            self.pg_version.to_string(),
            self.start.to_string(),
            self.end.to_string(),
            self.summary.pinned.to_string(),
        ]
    }

    fn brief_json(&self) -> Value {
        json!({
            "backup_name": self.summary.id,
            "time": in_whole_seconds(self.summary.finished_at),
            "wal_file_name": self.first_segment,
            "storage_name": STORAGE_NAME,
        })
    }

    fn detailed_json(&self) -> Value {
        let mut object = self.brief_json();
        object["start_time"] = json!(in_whole_seconds(self.summary.started_at));
        object["finish_time"] = json!(in_whole_seconds(self.summary.finished_at));
        object["hostname"] = json!(UNKNOWN_HOSTNAME);
        object["data_dir"] = json!(self.data_dir);
        object["pg_version"] = json!(self.pg_version);
        object["start_lsn"] = json!(self.start.0);
        object["finish_lsn"] = json!(self.end.0);
        object["is_permanent"] = json!(self.summary.pinned);
        object["system_identifier"] = json!(self.summary.cluster.parse::<u64>().ok());
        object["uncompressed_size"] = json!(self.summary.size_bytes);
        object["compressed_size"] = json!(self.summary.stored_bytes);
        object
    }
}

fn in_whole_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}
