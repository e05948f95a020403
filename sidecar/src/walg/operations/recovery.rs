//! Choosing one of wal-g's backups and the last WAL record to replay on it, before any of its files is fetched.
//!
//! The choice is the common planner's, and this shows it wal-g's backups and WAL. Unlike one of tiptoe's, such a backup
//! carries no WAL, so even a recovery to its own end needs the archive. And with no notes on what each segment holds,
//! a search must download the WAL, so it starts at the newest backup and goes no further than it has to.

use std::ops::ControlFlow;

use jiff::Timestamp;

use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::postgres::on_disk::wal::record::WalRecord;
use crate::recovery::plan::RecoveryStop;
use crate::recovery::planning::planner::{self, BackupAndStop};
use crate::recovery::planning::source::{
    CandidateBackup, RecoveryObstacle, RecoverySource, SearchOrder, StartingPoint, WalReach,
};
use crate::recovery::planning::timeline::choose_timeline;
use crate::recovery::query::RecordQuery;
use crate::recovery::request::{RecoveryRequest, RecoveryTarget};
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::walg::repository::backup::WalgBackup;
use crate::walg::repository::wal_archive::{UnbrokenWal, WalgWalArchive};

/// One of wal-g's backups, and the WAL to replay on it.
pub struct WalgRecovery<'a> {
    pub archive: &'a WalgWalArchive<'a>,
    pub backup: &'a WalgBackup,
    /// The history of the timeline that the last record lies on.
    pub history: History,
    pub stop: RecoveryStop,
}

/// Plans the recovery that `request` asks for. `backups` are of one cluster, oldest first, and there is at least one.
pub fn plan_recovery<'a>(
    archive: &'a WalgWalArchive<'a>,
    backups: &'a [WalgBackup],
    request: &RecoveryRequest,
) -> Result<WalgRecovery<'a>> {
    let Some(target) = request.effective_target() else {
        return plan_to_end_of_backup(archive, backups.last().expect("there is at least one backup"));
    };
    let has_backup = |history: &History| backups.iter().any(|backup| lies_on(archive, history, backup));
    let history = choose_timeline(archive.histories(), request.timeline_name(), has_backup)?;
    let source = WalgRecoverySource { archive, history, backups };
    let BackupAndStop { backup, stop } = planner::plan_recovery(&source, &target, request.exclusive)?;
    let stop = stop.ok_or_else(|| has_no_wal(backup))?;
    let history = history.span_at(stop.last_record).history;
    Ok(WalgRecovery { archive, backup, history, stop })
}

/// Plans a recovery that stops as soon as the backup is consistent.
pub fn plan_to_end_of_backup<'a>(archive: &'a WalgWalArchive<'a>, backup: &'a WalgBackup) -> Result<WalgRecovery<'a>> {
    let history = archive.history_of(backup);
    let wal_end = archive.unbroken_from(&history, backup.start()).end;
    if wal_end < backup.end() {
        return Err(damaged(format_args!("{} needs the WAL at {wal_end}, which the archive lacks", backup.name)));
    }
    // A backup may end where it starts, and its first record must be replayed even then.
    let limit = backup.end().max(backup.start().plus(1));
    let stop = WalAfterBackup { archive, history: &history, backup, end: wal_end }.stop_before(limit)?;
    Ok(WalgRecovery { archive, backup, history, stop })
}

/// Whether all the WAL that a backup needs is also that of `history`.
fn lies_on(archive: &WalgWalArchive, history: &History, backup: &WalgBackup) -> bool {
    history.includes_wal_of(&archive.history_of(backup), backup.end())
}

fn has_no_wal(backup: &WalgBackup) -> Failure {
    damaged(format_args!("{} has no WAL", backup.name))
}

/// wal-g's backups of one cluster, and the WAL along the timeline to follow.
struct WalgRecoverySource<'a> {
    archive: &'a WalgWalArchive<'a>,
    history: &'a History,
    /// The oldest comes first.
    backups: &'a [WalgBackup],
}

impl<'a> WalgRecoverySource<'a> {
    fn wal_after(&self, from: &StartingPoint<&'a WalgBackup>) -> WalAfterBackup<'a> {
        WalAfterBackup {
            archive: self.archive,
            history: self.history,
            backup: from.candidate.backup,
            end: from.reach.end,
        }
    }
}

impl<'a> RecoverySource for WalgRecoverySource<'a> {
    type Backup = &'a WalgBackup;

    fn search_order(&self) -> SearchOrder {
        SearchOrder::ByBackup
    }

    fn candidates(&self) -> Vec<CandidateBackup<Self::Backup>> {
        let mut candidates = Vec::new();
        for backup in self.backups.iter().rev() {
            if lies_on(self.archive, self.history, backup) {
                let finished_at = backup.finished_at;
                candidates.push(CandidateBackup { backup, finished_at, start: backup.start(), end: backup.end() });
            }
        }
        candidates
    }

    fn reach(&self, candidate: &CandidateBackup<Self::Backup>) -> WalReach {
        let UnbrokenWal { end, has_gap } = self.archive.unbroken_from(self.history, candidate.start);
        WalReach { archived_until: end, end, has_gap }
    }

    fn stop_after_last_record(&self, from: &StartingPoint<Self::Backup>, limit: Lsn) -> Result<Option<RecoveryStop>> {
        let just_after_limit = limit.plus(1).min(from.reach.end);
        self.wal_after(from).stop_before(just_after_limit).map(Some)
    }

    fn find_record(
        &self,
        from: &StartingPoint<Self::Backup>,
        query: RecordQuery,
        searched_from: Lsn,
    ) -> Result<Option<WalRecord>> {
        self.wal_after(from).find_record(query, searched_from)
    }

    /// wal-g does not record that a primary was idle, so without a later commit, some WAL may not be archived yet.
    fn is_complete_until(&self, _: &StartingPoint<Self::Backup>, _: Timestamp) -> Result<bool> {
        Ok(false)
    }

    fn explain(&self, target: &RecoveryTarget, obstacle: RecoveryObstacle<Self::Backup>) -> Failure {
        let cause = match obstacle {
            RecoveryObstacle::GapBeforeLatest(from) => return gap_failure(target, from.reach.end),
            RecoveryObstacle::BeyondReach(reach) if reach.has_gap => return gap_failure(target, reach.end),
            RecoveryObstacle::NoBackupOnTimeline | RecoveryObstacle::NoBackupEarlyEnough => {
                "no backup had finished by then"
            }
            RecoveryObstacle::OwnWalMissing => "the archive lacks the backup's own WAL",
            RecoveryObstacle::BeyondReach(_) | RecoveryObstacle::NotFound => {
                "the archive does not hold it, or any commit after it"
            }
        };
        let hint = "see `tiptoe list`; with no target, the latest point is taken";
        Failure::new(Reason::TargetUnreachable, format!("cannot recover to {target}: {cause}"), hint)
    }
}

fn gap_failure(target: &RecoveryTarget, gap_start: Lsn) -> Failure {
    let message = format!("cannot recover to {target}: WAL is missing at {gap_start}");
    let hint = format!("to accept the loss of all after the gap, pass --target-lsn {gap_start}");
    Failure::new(Reason::WalGap, message, hint)
}

/// The WAL from a backup's start up to `end`, which the archive holds without a break.
struct WalAfterBackup<'a> {
    archive: &'a WalgWalArchive<'a>,
    history: &'a History,
    backup: &'a WalgBackup,
    end: Lsn,
}

impl WalAfterBackup<'_> {
    /// The stop after the last whole record that starts before `limit`.
    fn stop_before(&self, limit: Lsn) -> Result<RecoveryStop> {
        // A record may span any number of segments, so the scan starts ever earlier until it has seen a whole one.
        let mut margin_bytes = 1;
        loop {
            let from = Lsn(limit.min(self.end).0.saturating_sub(margin_bytes)).max(self.backup.start());
            let mut stop = None;
            self.archive.scan(self.history, from..self.end, |record| {
                if record.start < limit {
                    stop = Some(RecoveryStop::after(&record));
                }
                if record.end >= limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            if let Some(stop) = stop {
                return Ok(stop);
            }
            if from == self.backup.start() {
                return Err(has_no_wal(self.backup));
            }
            margin_bytes = (2 * margin_bytes).max(self.archive.segment_bytes());
        }
    }

    /// Looks for `query` among the records that start from the backup's end on, and before `limit`.
    fn find_record(&self, query: RecordQuery, limit: Lsn) -> Result<Option<WalRecord>> {
        let start = self.backup.end();
        // Of several restore points with one name, the latest counts. For the other queries, the first match does.
        let after_match = match query {
            RecordQuery::RestorePoint(_) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        };
        let mut found = None;
        self.archive.scan(self.history, start..self.end, |record| {
            if record.start < start {
                return ControlFlow::Continue(());
            }
            if record.start >= limit {
                return ControlFlow::Break(());
            }
            if !query.matches(&record) {
                return ControlFlow::Continue(());
            }
            found = Some(record);
            after_match
        })?;
        Ok(found)
    }
}
