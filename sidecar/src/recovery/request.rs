//! What the user asks a restore to bring back: which backup, of which cluster, and up to which point of its WAL.

use std::fmt;

use jiff::Timestamp;

use crate::postgres::lsn::Lsn;
use crate::repository::format::names::{BackupId, ClusterId};

/// What to restore. The default asks for the latest point that the repository holds.
#[derive(Clone, Debug, Default)]
pub struct RecoveryRequest {
    /// The backup to start from.
    pub backup: Option<BackupId>,
    /// The cluster to restore, where the repository holds several.
    pub cluster: Option<ClusterId>,
    /// The point to recover to, if the user named one.
    pub target: Option<RecoveryTarget>,
    /// Whether recovery stops just before the target's record, instead of just after it.
    pub exclusive: bool,
    /// The timeline to follow, if the user named one.
    pub timeline: Option<RequestedTimeline>,
    /// Whether only a backup's files are wanted, with no settings for recovery.
    pub bare: bool,
}

/// The point at which recovery is to stop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecoveryTarget {
    /// The end of the archived WAL.
    Latest,
    /// All that was committed by that time.
    Time(Timestamp),
    /// Every record that starts at that position or before.
    Lsn(Lsn),
    /// The latest restore point of that name.
    Name(String),
    /// The commit or abort of that transaction.
    Xid(u64),
}

/// The timeline that the user asks a recovery to follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RequestedTimeline {
    /// The highest one. That is also the default, but asking for it asks for archived WAL to be replayed.
    Latest,
    /// A timeline's number, or its ID where two have the same number.
    Named(String),
}

impl RecoveryRequest {
    /// Whether the user named no backup, no cluster and no target.
    pub fn is_default(&self) -> bool {
        self.backup.is_none() && self.cluster.is_none() && self.target.is_none()
    }

    /// Whether the user named a target or a timeline, either of which only the archive's WAL can lead to.
    pub fn names_point_in_wal(&self) -> bool {
        self.target.is_some() || self.timeline.is_some()
    }

    /// Whether the restore is to stop at the end of a backup, whatever the archive holds after it.
    pub fn is_backup_alone(&self) -> bool {
        let names_only_backup = self.backup.is_some() && !self.names_point_in_wal();
        self.bare || names_only_backup
    }

    /// The target with its default filled in, or `None` if the restore is to stop at the end of a backup.
    pub fn effective_target(&self) -> Option<RecoveryTarget> {
        if self.is_backup_alone() {
            return None;
        }
        Some(self.target.clone().unwrap_or(RecoveryTarget::Latest))
    }

    /// The number or ID of the timeline to follow, or `None` for the highest.
    pub fn timeline_name(&self) -> Option<&str> {
        match &self.timeline {
            Some(RequestedTimeline::Named(name)) => Some(name),
            Some(RequestedTimeline::Latest) | None => None,
        }
    }
}

impl fmt::Display for RecoveryTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => write!(f, "the latest point"),
            Self::Time(time) => write!(f, "{time}"),
            Self::Lsn(lsn) => write!(f, "LSN {lsn}"),
            Self::Name(name) => write!(f, "restore point {name:?}"),
            Self::Xid(xid) => write!(f, "transaction {xid}"),
        }
    }
}
