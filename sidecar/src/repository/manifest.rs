//! The manifest: small JSON that makes a backup exist. It ends in a checksum of its own text.

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tiptoe_api::event::{BackupSummary, BackupType, Impact, Warning};
use tiptoe_api::plan::Plan;

use super::fingerprint::FingerprintKey;
use super::index::Index;
use super::names::{BackupId, ClusterId, RunId};
use crate::postgres::lsn::{Lsn, WalRange};

const CHECKSUM_FIELD: &str = "\"checksum\": \"";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    pub id: BackupId,
    #[serde(rename = "type")]
    pub backup_type: BackupType,
    pub cluster: ClusterId,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    pub source_path: String,
    /// Absent for a directory that is not PostgreSQL.
    pub postgres: Option<Postgres>,
    /// The runs whose packs the indexes refer to. The first is this backup's own, and holds its indexes.
    pub runs: Vec<RunId>,
    pub fingerprint_key: FingerprintKey,
    pub data: Index,
    pub read_bytes: u64,
    pub stored_bytes: u64,
    pub plan: Plan,
    pub impact: Impact,
    pub corruption: Corruption,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Postgres {
    pub major_version: u32,
    pub page_checksums: bool,
    pub wal_segment_bytes: u64,
    pub tablespaces: Vec<Tablespace>,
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
    /// The WAL that the backup carries, one range a timeline, oldest first.
    pub wal_ranges: Vec<WalRange>,
    /// Where the last record to replay starts. Absent if the starting checkpoint is all there is.
    pub last_record: Option<Lsn>,
    pub wal: Index,
    pub wal_stored_bytes: u64,
    /// What is known only at the end: the label, `pg_control`, history files and the tablespace map.
    pub control: Index,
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

impl Manifest {
    pub fn online(&self) -> Option<&Online> {
        self.postgres.as_ref()?.online.as_ref()
    }

    /// In the order to restore them.
    pub fn indexes(&self) -> impl Iterator<Item = &Index> {
        std::iter::once(&self.data).chain(self.online().into_iter().flat_map(|online| [&online.wal, &online.control]))
    }

    pub fn summary(&self) -> BackupSummary {
        BackupSummary {
            id: self.id.to_string(),
            backup_type: self.backup_type,
            cluster: self.cluster.to_string(),
            started_at: self.started_at,
            finished_at: self.finished_at,
            files: self.data.totals.files,
            read_bytes: self.read_bytes,
            stored_bytes: self.stored_bytes,
            wal_stored_bytes: self.online().map_or(0, |online| online.wal_stored_bytes),
            corrupt_pages: self.corruption.pages,
            impact: self.impact.clone(),
        }
    }

    pub(super) fn encode(&self) -> String {
        let json = serde_json::to_string_pretty(self).expect("a manifest is plain data");
        let head = format!("{},\n  ", json.strip_suffix("\n}").expect("an object ends so"));
        format!("{head}{}", checksum_line(&head))
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, String> {
        let text = std::str::from_utf8(bytes).map_err(|error| error.to_string())?;
        let (head, tail) = text.split_at(text.rfind(CHECKSUM_FIELD).ok_or("it has no checksum")?);
        if tail != checksum_line(head) {
            return Err("it does not match its checksum".into());
        }
        serde_json::from_str(text).map_err(|error| error.to_string())
    }
}

fn checksum_line(head: &str) -> String {
    format!("{CHECKSUM_FIELD}{}\"\n}}\n", hex::encode(digest(&SHA256, head.as_bytes())))
}
