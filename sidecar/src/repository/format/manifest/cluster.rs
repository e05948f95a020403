//! What a manifest records about the PostgreSQL cluster that was backed up.
//!
//! A backup is *online* if the server was running. It then has two more trees of files (file sets) besides the data:
//! the WAL that makes it consistent, and the control files.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::file_set::FileSet;
use crate::postgres::lsn::{Lsn, WalRange};
use crate::postgres::on_disk::wal::geometry::is_segment_size;
use crate::postgres::on_disk::wal::history::History;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterDetails {
    pub major_version: u32,
    pub page_checksums: bool,
    pub wal_segment_bytes: u64,
    pub tablespaces: Vec<Tablespace>,
    /// Each pair is a tablespace's OID and the length of the files in it. The format stores them as pairs.
    pub tablespace_bytes: Vec<(u32, u64)>,
    /// This is absent if the cluster was stopped.
    pub online: Option<OnlineDetails>,
}

impl ClusterDetails {
    /// Whether its segment size, history and WAL positions are ones that a cluster could have.
    pub(super) fn is_sound(&self) -> bool {
        is_segment_size(self.wal_segment_bytes) && self.online.as_ref().is_none_or(OnlineDetails::is_sound)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tablespace {
    pub oid: u32,
    /// The directory that its link in `pg_tblspc` led to.
    pub location: String,
}

/// What only the backup of a running server has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OnlineDetails {
    /// Whether the server was a standby.
    pub standby: bool,
    pub postmaster_started_at: Timestamp,
    /// The history of the timeline that the backup ends on.
    pub history: History,
    /// The WAL that the backup carries, as one range for each timeline, oldest first.
    pub wal_ranges: Vec<WalRange>,
    /// Where the last record to replay starts. This is absent if the starting checkpoint is all there is.
    pub last_record: Option<Lsn>,
    /// The segments that hold `wal_ranges`.
    pub wal: FileSet,
    /// The files that are known only at the end: the label, `pg_control`, history files and the tablespace map.
    pub control: FileSet,
    /// The configuration files in `control`, which lay outside the data directory or behind a link.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub configuration: Vec<CopiedConfiguration>,
    /// The server's newest WAL summary when the backup ended. This is absent if it had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_summary: Option<SummaryFile>,
}

impl OnlineDetails {
    /// Returns where the WAL that the backup carries ends.
    pub fn end(&self) -> Lsn {
        self.wal_ranges.last().map(|range| range.end).unwrap_or_default()
    }

    fn is_sound(&self) -> bool {
        self.history.is_sound() && self.end() < Lsn::BEYOND_REACH
    }
}

/// Identifies a file in `pg_wal/summaries`, so that a later backup can tell whether its server has had the same WAL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SummaryFile {
    /// The WAL that it covers, which its name gives.
    pub wal: WalRange,
    /// The CRC-32C that ends it.
    pub crc: u32,
    pub modified_at: Timestamp,
}

/// A configuration file or directory that the backup copied from outside the data directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopiedConfiguration {
    /// The absolute path by which the server knew it.
    pub source: String,
    /// Where it is in the backup.
    pub path: String,
}

/// The pages that failed PostgreSQL's checksum when the backup read them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Corruption {
    /// How many there are.
    pub pages: u64,
    /// The first few of them.
    pub examples: Vec<CorruptPage>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CorruptPage {
    pub path: String,
    /// This counts from the start of the relation, as `ctid` and PostgreSQL's messages do.
    pub block: u32,
}
