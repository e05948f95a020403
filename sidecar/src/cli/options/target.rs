//! The options that say what to restore: which backup, of which cluster, and up to which point of its WAL.

use jiff::Timestamp;
use tiptoe_api::time;

use crate::postgres::lsn::Lsn;
use crate::recovery::request::{RecoveryRequest, RecoveryTarget, RequestedTimeline};
use crate::repository::format::names::{BackupId, ClusterId};

#[derive(clap::Args)]
#[command(next_help_heading = "What to restore (by default, the latest point that the repository holds)")]
pub struct TargetArgs {
    /// Start from this backup; with no target, stop at its end
    #[arg(long, value_name = "ID")]
    backup: Option<BackupId>,

    /// The system identifier, where the repository holds several clusters
    #[arg(long, value_name = "ID")]
    pub cluster: Option<ClusterId>,

    /// All that was committed by then, such as '2026-03-01 14:30:00+01' or '2 hours ago'
    #[arg(long, value_name = "TIME", group = "target", value_parser = parse_time)]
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
    exclusive: bool,

    /// Its number, or its ID where two have the same [default: the highest]
    #[arg(long, value_name = "N", alias = "target-timeline")]
    timeline: Option<String>,
}

/// Parses the value of an option that takes a time.
pub fn parse_time(text: &str) -> Result<Timestamp, time::InvalidTime> {
    time::parse_relative_to(text, Timestamp::now())
}

impl TargetArgs {
    /// What these options ask for, in the form that the code below the command line takes.
    pub fn to_request(&self) -> RecoveryRequest {
        RecoveryRequest {
            backup: self.backup.clone(),
            cluster: self.cluster.clone(),
            target: self.target(),
            exclusive: self.exclusive,
            timeline: self.timeline(),
            bare: false,
        }
    }

    /// The options of the group "target" exclude each other, so at most one of them is set.
    fn target(&self) -> Option<RecoveryTarget> {
        if let Some(time) = self.target_time {
            return Some(RecoveryTarget::Time(time));
        }
        if let Some(lsn) = self.target_lsn {
            return Some(RecoveryTarget::Lsn(lsn));
        }
        if let Some(xid) = self.target_xid {
            return Some(RecoveryTarget::Xid(xid));
        }
        self.target_name.clone().map(RecoveryTarget::Name)
    }

    fn timeline(&self) -> Option<RequestedTimeline> {
        match self.timeline.as_deref()?.trim() {
            "latest" => Some(RequestedTimeline::Latest),
            name => Some(RequestedTimeline::Named(name.to_owned())),
        }
    }
}
