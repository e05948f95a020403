//! What the recovery planner needs to know of a set of backups and of the WAL archive that follows them.
//!
//! There are two such sources, tiptoe's own and wal-g's. They differ for three reasons:
//!
//! - A backup of tiptoe's carries the WAL that makes it consistent. One of wal-g's needs the archive even for that.
//! - tiptoe stores notes on what each part of its WAL holds, so a search downloads little. wal-g's WAL can only be
//!   searched by downloading all of it.
//! - tiptoe records that a primary was idle. In wal-g's archive, only a later commit proves that a time was reached.

use jiff::Timestamp;

use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::record::WalRecord;
use crate::recovery::plan::RecoveryStop;
use crate::recovery::query::RecordQuery;
use crate::recovery::request::RecoveryTarget;
use crate::reporting::error::{Failure, Result};

/// Backups, and the archived WAL along one timeline's history.
pub trait RecoverySource {
    /// What the source knows a backup by.
    type Backup: Copy;

    fn search_order(&self) -> SearchOrder;

    /// The backups that lie on the timeline, the most wanted first.
    fn candidates(&self) -> Vec<CandidateBackup<Self::Backup>>;

    /// How far WAL goes on after a backup.
    fn reach(&self, candidate: &CandidateBackup<Self::Backup>) -> WalReach;

    /// The stop after the last whole record that starts at `limit` or before, in the WAL that `from` reaches.
    fn stop_after_last_record(&self, from: &StartingPoint<Self::Backup>, limit: Lsn) -> Result<Option<RecoveryStop>>;

    /// Finds a record in the WAL that `from` reaches. A commit counts for a time only from the backup's end on. The WAL
    /// from `searched_from` on need not be searched again.
    fn find_record(
        &self,
        from: &StartingPoint<Self::Backup>,
        query: RecordQuery,
        searched_from: Lsn,
    ) -> Result<Option<WalRecord>>;

    /// Whether all that was committed by `time` is known to lie in the WAL that `from` reaches.
    fn is_complete_until(&self, from: &StartingPoint<Self::Backup>, time: Timestamp) -> Result<bool>;

    /// Tells the user why `target` cannot be reached, and what to do instead.
    fn explain(&self, target: &RecoveryTarget, obstacle: RecoveryObstacle<Self::Backup>) -> Failure;
}

/// The order in which backups are considered, which follows from what a search costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchOrder {
    /// Searching is cheap. So the recovery window that reaches furthest comes first and is searched as a whole, and
    /// then the most wanted of its backups that ends early enough is taken.
    ByWindow,
    /// Searching downloads WAL. So the most wanted backup comes first, and only the WAL after it is searched.
    ByBackup,
}

/// A backup that lies on the timeline to follow.
#[derive(Clone, Copy, Debug)]
pub struct CandidateBackup<B> {
    pub backup: B,
    pub finished_at: Timestamp,
    /// From here on, a recovery from this backup needs the archive.
    pub start: Lsn,
    /// Here the backup becomes consistent, so no recovery from it can stop earlier.
    pub end: Lsn,
}

/// How far WAL goes on after a backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WalReach {
    /// From the backup's `start` up to here, the archive holds WAL without a break.
    pub archived_until: Lsn,
    /// How far the backup can be recovered. That is further only if the backup carries WAL that the archive lacks.
    pub end: Lsn,
    /// Whether WAL is known to have gone on after `end`, which makes `end` the start of a gap.
    pub has_gap: bool,
}

/// A backup together with the WAL that can be replayed on it.
#[derive(Clone, Copy, Debug)]
pub struct StartingPoint<B> {
    pub candidate: CandidateBackup<B>,
    pub reach: WalReach,
}

/// Why a target cannot be reached.
#[derive(Clone, Copy, Debug)]
pub enum RecoveryObstacle<B> {
    NoBackupOnTimeline,
    /// The target lies before the end of every backup that could lead to it.
    NoBackupEarlyEnough,
    /// The archive lacks the WAL that a backup needs to become consistent.
    OwnWalMissing,
    /// The latest point was asked for, but it lies beyond a gap that follows the best backup.
    GapBeforeLatest(StartingPoint<B>),
    /// The WAL after the best backup ends before the target, or is not known to reach it.
    BeyondReach(WalReach),
    /// The WAL after the backups was searched, and does not hold the target.
    NotFound,
}
