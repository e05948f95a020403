//! Choosing the backup to restore and the last WAL record to replay on it, for a target on a given timeline.
//!
//! A plan never stops before its backup is consistent, and never crosses a gap in the WAL. A target that cannot be
//! reached exactly is refused, since stopping short of it would lose commits silently.
//!
//! A starting point is a backup together with the WAL that follows it without a break. Backups whose WAL ends at the
//! same place share a recovery window. The planner does no I/O itself: it asks a [`RecoverySource`], which is either
//! tiptoe's archive or wal-g's.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::source::{CandidateBackup, RecoveryObstacle, RecoverySource, SearchOrder, StartingPoint};
use crate::postgres::lsn::Lsn;
use crate::recovery::plan::RecoveryStop;
use crate::recovery::query::RecordQuery;
use crate::recovery::request::RecoveryTarget;
use crate::reporting::error::{Failure, Result};

/// The backup to restore, and where its recovery stops.
pub struct BackupAndStop<B> {
    pub backup: B,
    /// This is `None` if the archive holds no whole record to replay on the backup.
    pub stop: Option<RecoveryStop>,
}

/// Plans a recovery to `target`. With `exclusive`, it stops just before the target's record instead of just after.
pub fn plan_recovery<S: RecoverySource>(
    source: &S,
    target: &RecoveryTarget,
    exclusive: bool,
) -> Result<BackupAndStop<S::Backup>> {
    let planner = RecoveryPlanner { source, candidates: source.candidates(), target, exclusive };
    if planner.candidates.is_empty() {
        return Err(planner.refuse(RecoveryObstacle::NoBackupOnTimeline));
    }
    match target {
        RecoveryTarget::Latest => planner.plan_to_latest(),
        RecoveryTarget::Time(time) => planner.plan_to_time(*time),
        RecoveryTarget::Lsn(lsn) => planner.plan_to_lsn(*lsn),
        RecoveryTarget::Name(name) => planner.plan_to_record(RecordQuery::RestorePoint(name)),
        // Only the low half is in WAL. The high half, which `pg_current_xact_id()` gives too, counts wraparounds.
        RecoveryTarget::Xid(xid) => planner.plan_to_record(RecordQuery::TransactionEnd(*xid as u32)),
    }
}

struct RecoveryPlanner<'a, S: RecoverySource> {
    source: &'a S,
    /// The most wanted backup comes first.
    candidates: Vec<CandidateBackup<S::Backup>>,
    target: &'a RecoveryTarget,
    exclusive: bool,
}

impl<S: RecoverySource> RecoveryPlanner<'_, S> {
    fn plan_to_latest(&self) -> Result<BackupAndStop<S::Backup>> {
        let from = self.best_starting_point(|_| true)?;
        if from.reach.has_gap {
            return Err(self.refuse(RecoveryObstacle::GapBeforeLatest(from)));
        }
        self.plan_to_end_of_wal(&from)
    }

    /// Stops before the first commit that is later than `time`. If there is none, all the WAL is replayed, provided
    /// that no commit up to `time` can be missing from it.
    fn plan_to_time(&self, time: Timestamp) -> Result<BackupAndStop<S::Backup>> {
        let from = self.best_starting_point(|candidate| candidate.finished_at <= time)?;
        if let Some(commit) = self.source.find_record(&from, RecordQuery::FirstCommitAfter(time), Lsn::MAX)? {
            return Ok(BackupAndStop { backup: from.candidate.backup, stop: Some(RecoveryStop::before(&commit)) });
        }
        if !self.source.is_complete_until(&from, time)? {
            return Err(self.refuse(RecoveryObstacle::BeyondReach(from.reach)));
        }
        self.plan_to_end_of_wal(&from)
    }

    fn plan_to_lsn(&self, lsn: Lsn) -> Result<BackupAndStop<S::Backup>> {
        match self.source.search_order() {
            SearchOrder::ByWindow => self.search_each_window(|from| self.find_stop_at_lsn(from, lsn)),
            SearchOrder::ByBackup => {
                let from = self.best_starting_point(|candidate| candidate.end <= lsn)?;
                match self.find_stop_at_lsn(&from, lsn)? {
                    Some(stop) => Ok(BackupAndStop { backup: from.candidate.backup, stop: Some(stop) }),
                    None => Err(self.refuse(RecoveryObstacle::BeyondReach(from.reach))),
                }
            }
        }
    }

    /// Plans a recovery to a restore point or a transaction, which could lie after any of the backups.
    fn plan_to_record(&self, query: RecordQuery) -> Result<BackupAndStop<S::Backup>> {
        match self.source.search_order() {
            SearchOrder::ByWindow => self.search_each_window(|from| self.find_stop_at_record(from, query, Lsn::MAX)),
            SearchOrder::ByBackup => self.search_after_each_backup(query),
        }
    }

    fn plan_to_end_of_wal(&self, from: &StartingPoint<S::Backup>) -> Result<BackupAndStop<S::Backup>> {
        let stop = self.source.stop_after_last_record(from, Lsn::MAX)?;
        Ok(BackupAndStop { backup: from.candidate.backup, stop })
    }

    /// Chooses among the backups that pass `is_early_enough`, for a target whose place is known without a search.
    fn best_starting_point(
        &self,
        is_early_enough: impl Fn(&CandidateBackup<S::Backup>) -> bool,
    ) -> Result<StartingPoint<S::Backup>> {
        let early_enough: Vec<_> = self.candidates.iter().filter(|candidate| is_early_enough(candidate)).collect();
        if early_enough.is_empty() {
            return Err(self.refuse(RecoveryObstacle::NoBackupEarlyEnough));
        }
        let mut usable = early_enough.into_iter().filter_map(|candidate| self.starting_point(candidate));
        let best = match self.source.search_order() {
            // Of several that reach equally far, `min_by_key` takes the first, which is the most wanted.
            SearchOrder::ByWindow => usable.min_by_key(|from| Reverse(from.reach.end)),
            SearchOrder::ByBackup => usable.next(),
        };
        best.ok_or_else(|| self.refuse(RecoveryObstacle::OwnWalMissing))
    }

    /// Searches the latest window first, and each from its earliest backup on. Once `find_stop` has found the target,
    /// the most wanted backup of that window that is consistent by then is taken.
    fn search_each_window(
        &self,
        find_stop: impl Fn(&StartingPoint<S::Backup>) -> Result<Option<RecoveryStop>>,
    ) -> Result<BackupAndStop<S::Backup>> {
        let usable: Vec<_> = self.candidates.iter().filter_map(|candidate| self.starting_point(candidate)).collect();
        let mut window_starts = usable.clone();
        window_starts.sort_by_key(|from| (Reverse(from.reach.end), from.candidate.end));
        window_starts.dedup_by_key(|from| from.reach.end);

        for window_start in &window_starts {
            let Some(stop) = find_stop(window_start)? else { continue };
            let mut in_window = usable.iter().filter(|from| from.reach.end == window_start.reach.end);
            return match in_window.find(|from| from.candidate.end <= stop.end) {
                Some(from) => Ok(BackupAndStop { backup: from.candidate.backup, stop: Some(stop) }),
                None => Err(self.refuse(RecoveryObstacle::NoBackupEarlyEnough)),
            };
        }
        Err(self.refuse(RecoveryObstacle::NotFound))
    }

    /// Searches the WAL after the most wanted backup, then that between the next backup and this one, and so on.
    fn search_after_each_backup(&self, query: RecordQuery) -> Result<BackupAndStop<S::Backup>> {
        let mut searched_from = Lsn::MAX;
        // The user is told what stood in the way of the last backup that was tried.
        let mut obstacle = RecoveryObstacle::NotFound;
        for candidate in &self.candidates {
            let Some(from) = self.starting_point(candidate) else {
                obstacle = RecoveryObstacle::OwnWalMissing;
                continue;
            };
            if let Some(stop) = self.find_stop_at_record(&from, query, searched_from)? {
                return Ok(BackupAndStop { backup: candidate.backup, stop: Some(stop) });
            }
            searched_from = candidate.end;
            obstacle = RecoveryObstacle::NotFound;
        }
        Err(self.refuse(obstacle))
    }

    /// Returns `None` if the WAL that would make the backup consistent is missing.
    fn starting_point(&self, candidate: &CandidateBackup<S::Backup>) -> Option<StartingPoint<S::Backup>> {
        let reach = self.source.reach(candidate);
        if reach.end < candidate.end {
            return None;
        }
        Some(StartingPoint { candidate: *candidate, reach })
    }

    /// Returns `None` if `lsn` lies outside the archived WAL that `from` reaches.
    fn find_stop_at_lsn(&self, from: &StartingPoint<S::Backup>, lsn: Lsn) -> Result<Option<RecoveryStop>> {
        let archived = from.candidate.start..=from.reach.archived_until;
        if !archived.contains(&lsn) {
            return Ok(None);
        }
        let latest_record_start = if self.exclusive { Lsn(lsn.0.saturating_sub(1)) } else { lsn };
        self.source.stop_after_last_record(from, latest_record_start)
    }

    fn find_stop_at_record(
        &self,
        from: &StartingPoint<S::Backup>,
        query: RecordQuery,
        searched_from: Lsn,
    ) -> Result<Option<RecoveryStop>> {
        let Some(record) = self.source.find_record(from, query, searched_from)? else { return Ok(None) };
        let stop = if self.exclusive { RecoveryStop::before(&record) } else { RecoveryStop::after(&record) };
        Ok(Some(stop))
    }

    fn refuse(&self, obstacle: RecoveryObstacle<S::Backup>) -> Failure {
        self.source.explain(self.target, obstacle)
    }
}
