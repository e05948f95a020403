//! What a caller asks of a backup.

use std::time::Duration;

use tiptoe_api::event::Warning;
use tiptoe_api::plan::{IoMode, Plan};

use super::governor::GovernorBudget;
use super::governor::pace::ReaderPace;
use crate::host::cpu::share::CpuShare;
use crate::host::io::reader::ReadMethod;
use crate::postgres::client::session::CheckpointPace;
use crate::repository::backups::succession::ClusterAcknowledgement;
use crate::repository::format::encoding::codec::Codec;
use crate::repository::format::names::BackupId;

/// Whether the user asks for a full backup or an incremental, which stores only what differs from an earlier backup,
/// its parent. The variants' comments are the help text of `--type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RequestedBackupType {
    /// Incremental, but full when one is due or there is no sound parent.
    Auto,
    Full,
    /// Full only when there is no sound parent.
    Incremental,
}

/// The settings of one backup, and the means by which it holds back for the database.
pub struct BackupRequest<'a> {
    pub id: BackupId,
    pub requested_type: RequestedBackupType,
    /// What the user has said about other clusters, which decides whether this one is recorded as replacing them.
    pub acknowledgement: ClusterAcknowledgement,
    /// How often [`RequestedBackupType::Auto`] takes a full backup.
    pub full_every: Duration,
    /// After this many incrementals in a row, the next backup is full.
    pub max_incrementals: Option<u32>,
    pub checkpoint: CheckpointPace,
    pub codec: Codec,
    /// Whether to use the page transform, where the repository's format allows it.
    pub transforms_pages: bool,
    /// Whether to verify pages' checksums, where the cluster has them.
    pub verifies_pages: bool,
    /// The read size, threads and memory that suit this machine.
    pub plan: Plan,
    /// Whether the plan's part size is the user's own.
    pub is_part_size_chosen: bool,
    /// The mode that the user asked for, whereas the plan's is the one that can be had.
    pub io_mode: IoMode,
    /// The readers wait here before each read.
    pub pace: ReaderPace,
    pub max_upload_bytes_per_second: Option<u64>,
    /// This process's share of the CPU, which is lowered further while the database is busy.
    pub cpu_share: &'a CpuShare,
    /// How much the backup may slow a busy database down.
    pub slowdown_budget: GovernorBudget,
    /// The warnings that came up while this request was made. They go into the manifest too.
    pub warnings: Vec<Warning>,
}

impl BackupRequest<'_> {
    /// How to open the source's files. If O_DIRECT is wanted and cannot be had, reads still spare the page cache.
    pub(super) fn read_method(&self) -> ReadMethod {
        if self.io_mode == IoMode::Buffered {
            ReadMethod::Buffered
        } else if self.plan.io_mode == IoMode::Buffered {
            ReadMethod::Sparing
        } else {
            ReadMethod::Direct
        }
    }

    /// The most backups that a chain, which is a full backup and the incrementals that build on it, may have.
    pub(super) fn max_chain_backups(&self) -> u64 {
        let plan_limit = self.plan.max_chain_backups();
        match self.max_incrementals {
            Some(incrementals) => plan_limit.min(u64::from(incrementals) + 1),
            None => plan_limit,
        }
    }
}
