//! The options that say what to restore.

use jiff::Timestamp;
use tiptoe_api::time;

use crate::postgres::lsn::Lsn;
use crate::recovery::plan::RecoveryTarget;
use crate::repository::format::names::{BackupId, ClusterId};

#[derive(clap::Args)]
#[command(next_help_heading = "What to restore (by default, the latest point that the repository holds)")]
pub struct TargetArgs {
    /// Start from this backup; with no target, stop at its end
    #[arg(long, value_name = "ID")]
    pub backup: Option<BackupId>,

    /// The system identifier, where the repository holds several clusters
    #[arg(long, value_name = "ID")]
    pub cluster: Option<ClusterId>,

    /// All that was committed by then, such as '2026-03-01 14:30:00+01'
    #[arg(long, value_name = "TIME", group = "target", value_parser = time::parse)]
    target_time: Option<Timestamp>,

    /// Every record that starts there or before
    #[arg(long, value_name = "LSN", group = "target")]
    target_lsn: Option<Lsn>,

    /// Up to the latest pg_create_restore_point() of that name
    #[arg(long, value_name = "NAME", group = "target")]
    target_name: Option<String>,

    /// Up to the end of that transaction
    #[arg(long, value_name = "XID", group = "target")]
    target_xid: Option<u64>,

    /// Leave that transaction, or the record at that LSN, out
    #[arg(long, requires = "target", conflicts_with = "target_time")]
    pub exclusive: bool,

    /// Its number, or its ID where two have the same [default: the highest]
    #[arg(long, value_name = "N", alias = "target-timeline")]
    pub timeline: Option<String>,

    /// The files of one backup, by default the latest, with their own settings and none for recovery
    #[arg(long, conflicts_with_all = ["target", "timeline", "standby"])]
    pub bare: bool,
}

impl TargetArgs {
    pub fn target(&self) -> Option<RecoveryTarget> {
        let Self { target_time, target_lsn, target_name, target_xid, .. } = self;
        let named = target_name.clone().map(RecoveryTarget::Name);
        target_time
            .map(RecoveryTarget::Time)
            .or(target_lsn.map(RecoveryTarget::Lsn))
            .or(target_xid.map(RecoveryTarget::Xid))
            .or(named)
    }

    pub fn timeline(&self) -> Option<&str> {
        self.timeline.as_deref().map(str::trim).filter(|name| *name != "latest")
    }

    /// Whether nothing in particular was asked for.
    pub fn is_default(&self) -> bool {
        self.backup.is_none() && self.cluster.is_none() && self.target().is_none()
    }

    pub fn is_backup_alone(&self) -> bool {
        self.bare || self.backup.is_some() && self.target().is_none() && self.timeline.is_none()
    }

    /// `None` for the end of a backup.
    pub fn aim(&self) -> Option<RecoveryTarget> {
        (!self.is_backup_alone()).then(|| self.target().unwrap_or(RecoveryTarget::Latest))
    }
}
