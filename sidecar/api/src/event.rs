//! What `tiptoe --json` prints: one object a line, the last of them a result or an error.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::plan::Plan;
use crate::wal::{Shipping, Window};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Event {
    Plan(Plan),
    Progress(Progress),
    Warning(Warning),
    Backup(Box<BackupSummary>),
    Restore(RestoreSummary),
    Prune(PruneSummary),
    Window(Window),
    Shipping(Shipping),
    Error(Failure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub stage: Stage,
    pub done_bytes: u64,
    /// An estimate while a backup runs, since the files change; 0 until it is known.
    pub total_bytes: u64,
    pub bytes_per_second: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Waiting for the checkpoint that a backup starts from.
    Checkpoint,
    Copying,
    Finishing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    /// A stable CamelCase name, such as `DirectIoUnavailable`.
    pub reason: String,
    pub message: String,
}

impl Warning {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BackupType {
    Full,
    Incremental,
}

impl BackupType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Incremental => "incremental",
        }
    }
}

/// How an incremental found the pages that changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Method {
    /// It read every page, and compared fingerprints.
    Scan,
    /// It read only what PostgreSQL's WAL summaries name.
    Summaries,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupSummary {
    pub id: String,
    #[serde(rename = "type")]
    pub backup_type: BackupType,
    /// Why it has that type and method, for people.
    pub type_reason: String,
    /// The backup that an incremental was compared with. It restores even after that one has expired.
    pub parent: Option<String>,
    pub method: Option<Method>,
    /// PostgreSQL's system identifier, or `files` for a directory that is not PostgreSQL.
    pub cluster: String,
    /// The clusters whose place this one has taken, as by `pg_upgrade`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    pub files: u64,
    /// Of the files that it restores, WAL aside.
    pub size_bytes: u64,
    /// Bytes read from the source, WAL aside.
    pub read_bytes: u64,
    /// Bytes added to the repository, WAL and indexes included.
    pub stored_bytes: u64,
    /// The part of `stored_bytes` that is WAL.
    pub wal_stored_bytes: u64,
    /// Stored bytes that were taken over from attempts that died.
    pub resumed_bytes: u64,
    /// Pages that failed their checksum in the database itself.
    pub corrupt_pages: u64,
    pub pinned: bool,
    /// Whether `verify` or a restore has found damage that affects it, or in `list`, objects of it are missing.
    pub damaged: bool,
    /// In `list`: the window that archived WAL opens from this backup on.
    pub recoverable: Option<Window>,
    pub impact: Impact,
}

/// What a backup cost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Impact {
    /// While reading files, so without the wait for a checkpoint.
    pub bytes_per_second: u64,
    pub cpu_millis: u64,
    pub peak_memory_bytes: u64,
    /// Of the files backed up. The kernel tells only their owner and root.
    pub cached_bytes_before: Option<u64>,
    pub cached_bytes_after: Option<u64>,
    /// With no reader at work: at the start, and in the governor's pauses.
    pub probe_before: Option<Latency>,
    pub probe_during: Option<Latency>,
    /// How long the average reader held back for the database's sake.
    pub yielded_millis: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    pub samples: u64,
    pub p50_micros: u64,
    pub p99_micros: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoreSummary {
    pub id: String,
    pub cluster: String,
    pub files: u64,
    pub written_bytes: u64,
    /// From the repository, indexes aside.
    pub fetched_bytes: u64,
    /// Of an online backup: the start of the last WAL record that PostgreSQL will replay, and its timeline.
    pub recovers_to: Option<String>,
    pub timeline: Option<u32>,
    /// Nothing was written or fetched; the figures say what would be.
    pub dry_run: bool,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PruneSummary {
    pub kept: u64,
    pub expired: u64,
    pub deleted_objects: u64,
    pub deleted_bytes: u64,
    /// Nothing was deleted; the figures say what would be.
    pub dry_run: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Reason;

    #[test]
    fn an_error_from_a_later_release_still_parses() {
        let line = r#"{"event":"error","reason":"Novel","message":"m","hint":"h","extra":1}"#;
        let expected = Event::Error(Failure::new(Reason::Unknown, "m", "h"));
        assert_eq!(serde_json::from_str::<Event>(line).unwrap(), expected);
    }
}
