//! The manifest: small JSON that makes a backup exist. It names all that a restore needs, so no backup depends on
//! another's manifest.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tiptoe_api::event::{BackupSummary, BackupType, Warning};
use tiptoe_api::plan::MAX_CHAIN_BACKUPS;

use super::fingerprint::FingerprintKey;
use super::names::{BackupId, ClusterId};
use super::run_report::{StoredImpact, StoredMethod, StoredPlan, StoredWarning};
use crate::postgres::lsn::{Lsn, WalRange};
use crate::postgres::on_disk::history::History;
use crate::postgres::on_disk::wal;
use crate::repository::backups::index::{Index, Totals};
use crate::repository::backups::run::RunRef;
use crate::repository::backups::succession::Replaced;

/// Files, directories and links in one backup.
pub const MAX_ENTRIES: u64 = if cfg!(test) { 2_000 } else { 20_000_000 };
const MAX_BYTES: u64 = 1 << 60;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub id: BackupId,
    /// Absent for a full backup.
    pub parent: Option<Parent>,
    /// Why it is full or incremental, for people.
    pub type_reason: String,
    pub cluster: ClusterId,
    /// The clusters that came before this one, as the same database.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<Replaced>,
    /// Above that of every backup of the cluster that was listed before it. Unlike a time, no clock can upset it.
    #[serde(default)]
    pub sequence: u64,
    /// Of an online backup, these are by the database's clock, as recovery targets are.
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    pub source_path: String,
    /// Absent for a directory that is not PostgreSQL.
    pub postgres: Option<Postgres>,
    /// One key serves a whole chain.
    pub fingerprint_key: FingerprintKey,
    pub data: FileSet,
    pub read_bytes: u64,
    pub stored_bytes: u64,
    pub resumed_bytes: u64,
    pub plan: StoredPlan,
    pub impact: StoredImpact,
    pub corruption: Corruption,
    pub warnings: Vec<StoredWarning>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parent {
    pub id: BackupId,
    pub method: StoredMethod,
    /// Of the full backup that the chain starts with.
    pub full_started_at: Timestamp,
}

/// A tree of files: one layer for a full backup, and one more for each incremental.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSet {
    /// All that hold its indexes and frames. A child's list starts with its parent's.
    pub runs: Vec<RunRef>,
    /// Oldest first.
    pub layers: Vec<Index>,
}

impl FileSet {
    pub fn totals(&self) -> Totals {
        self.layers.last().map(|index| index.totals).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Postgres {
    pub major_version: u32,
    pub page_checksums: bool,
    pub wal_segment_bytes: u64,
    pub tablespaces: Vec<Tablespace>,
    /// The part of the files that lies in each tablespace, by OID.
    pub tablespace_bytes: Vec<(u32, u64)>,
    /// Absent for a cluster that was stopped.
    pub online: Option<Online>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tablespace {
    pub oid: u32,
    pub location: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Online {
    pub standby: bool,
    pub postmaster_started_at: Timestamp,
    /// Of the timeline that it ends on.
    pub history: History,
    /// The WAL that the backup carries, one range a timeline, oldest first.
    pub wal_ranges: Vec<WalRange>,
    /// Where the last record to replay starts. Absent if the starting checkpoint is all there is.
    pub last_record: Option<Lsn>,
    pub wal: FileSet,
    /// What is known only at the end: the label, `pg_control`, history files and the tablespace map.
    pub control: FileSet,
    /// The configuration files among those that lay outside the data directory, or behind a link.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub configuration: Vec<CopiedConfiguration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopiedConfiguration {
    /// The absolute path by which the server knew the file or directory.
    pub source: String,
    /// Where it is in the backup.
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Corruption {
    pub pages: u64,
    /// The first of them.
    pub examples: Vec<CorruptPage>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CorruptPage {
    pub path: String,
    /// Counted from the start of the relation, as in `ctid` and PostgreSQL's messages.
    pub block: u32,
}

impl Online {
    pub fn end(&self) -> Lsn {
        self.wal_ranges.last().map(|range| range.end).unwrap_or_default()
    }
}

impl Manifest {
    pub fn online(&self) -> Option<&Online> {
        self.postgres.as_ref()?.online.as_ref()
    }

    /// Whether its numbers are ones that a backup could have, so that readers may reckon with them.
    pub fn is_sound(&self) -> bool {
        let has_layers =
            |it: &FileSet| !it.runs.is_empty() && (1..=MAX_CHAIN_BACKUPS).contains(&(it.layers.len() as u64));
        let mut sizes = self.runs().map(|run| run.bytes).chain(self.file_sets().map(|it| it.totals().bytes));
        let is_sound_cluster = |it: &Postgres| {
            let is_sound_online = |online: &Online| online.history.is_sound() && online.end() < Lsn::BEYOND_REACH;
            wal::is_segment_size(it.wal_segment_bytes) && it.online.as_ref().is_none_or(is_sound_online)
        };
        self.file_sets().all(|files| has_layers(files) && files.totals().files <= MAX_ENTRIES)
            && sizes.try_fold(0, u64::checked_add).is_some_and(|total| total <= MAX_BYTES)
            && self.postgres.as_ref().is_none_or(is_sound_cluster)
    }

    /// In the order to restore them.
    pub fn file_sets(&self) -> impl Iterator<Item = &FileSet> {
        std::iter::once(&self.data).chain(self.online().into_iter().flat_map(|online| [&online.wal, &online.control]))
    }

    pub fn runs(&self) -> impl Iterator<Item = &RunRef> {
        self.file_sets().flat_map(|files| &files.runs)
    }

    /// That of its cluster. Plain files have no WAL, and get the usual size.
    pub fn wal_segment_bytes(&self) -> u64 {
        self.postgres.as_ref().map_or(16 << 20, |postgres| postgres.wal_segment_bytes)
    }

    /// Of an online backup: the start of the segment that it ends in, from where on it needs the archive.
    pub fn anchor(&self) -> Option<Lsn> {
        Some(self.online()?.end().segment_start(self.postgres.as_ref()?.wal_segment_bytes))
    }

    pub fn full_started_at(&self) -> Timestamp {
        self.parent.as_ref().map_or(self.started_at, |parent| parent.full_started_at)
    }

    /// The warnings that the backup gave while it ran.
    pub fn warnings(&self) -> Vec<Warning> {
        self.warnings.iter().cloned().map(Warning::from).collect()
    }

    pub fn summary(&self) -> BackupSummary {
        BackupSummary {
            id: self.id.to_string(),
            backup_type: if self.parent.is_some() { BackupType::Incremental } else { BackupType::Full },
            type_reason: self.type_reason.clone(),
            parent: self.parent.as_ref().map(|parent| parent.id.to_string()),
            method: self.parent.as_ref().map(|parent| parent.method.into()),
            cluster: self.cluster.to_string(),
            replaces: self.replaces.iter().map(|replaced| replaced.cluster.to_string()).collect(),
            started_at: self.started_at,
            finished_at: self.finished_at,
            files: self.data.totals().files,
            size_bytes: self.data.totals().bytes,
            read_bytes: self.read_bytes,
            stored_bytes: self.stored_bytes,
            wal_stored_bytes: self.online().map_or(0, |online| online.wal.runs.iter().map(|run| run.bytes).sum()),
            resumed_bytes: self.resumed_bytes,
            corrupt_pages: self.corruption.pages,
            pinned: false,
            damaged: false,
            recoverable: None,
            impact: self.impact.clone().into(),
        }
    }
}
