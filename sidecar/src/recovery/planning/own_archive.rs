//! tiptoe's own backups and WAL archive, as the recovery planner sees them.
//!
//! A route is the WAL that the archive holds along one timeline's history. An online backup carries the WAL that makes
//! it consistent, and needs the archive only from its anchor on, which is the start of the segment that it ends in.

use jiff::Timestamp;

use super::planner::{BackupAndStop, plan_recovery};
use super::source::{CandidateBackup, RecoveryObstacle, RecoverySource, SearchOrder, StartingPoint, WalReach};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::record::WalRecord;
use crate::recovery::plan::PlannedReplay;
use crate::recovery::plan::{Recovery, RecoveryStop};
use crate::recovery::query::RecordQuery;
use crate::recovery::request::RecoveryTarget;
use crate::recovery::search::RouteSearch;
use crate::recovery::window;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::Repository;
use crate::repository::archive::route::Route;
use crate::repository::format::manifest::Manifest;

/// One cluster's backups, and its archived WAL along the timeline to follow.
pub struct OwnArchive<'a> {
    pub repository: &'a Repository,
    pub route: Route,
    /// The backups that may be used, the most wanted last.
    pub manifests: Vec<&'a Manifest>,
}

impl<'a> OwnArchive<'a> {
    /// Plans a recovery to `target`. With `exclusive`, it stops just before the target's record instead of just after.
    pub fn plan(self, target: &RecoveryTarget, exclusive: bool) -> Result<Recovery<'a>> {
        let BackupAndStop { backup: manifest, stop } = plan_recovery(&self, target, exclusive)?;
        let replay = match (stop, manifest.online()) {
            (Some(stop), Some(online)) if stop.last_record >= online.end() => {
                Some(PlannedReplay { route: self.route, stop })
            }
            // The backup's own WAL holds all that is to be replayed.
            _ => None,
        };
        Ok(Recovery { manifest, replay })
    }

    /// Returns `None` for a backup that is offline, or lies on another branch than the route.
    fn candidate(&self, manifest: &'a Manifest) -> Option<CandidateBackup<&'a Manifest>> {
        let end = window::end_on_history(&self.route.history, manifest)?;
        Some(CandidateBackup {
            backup: manifest,
            finished_at: manifest.finished_at,
            start: manifest.archive_needed_from()?,
            end,
        })
    }

    fn search(&self, from: &StartingPoint<&Manifest>) -> RouteSearch<'_> {
        let segment_bytes = from.candidate.backup.wal_segment_bytes();
        RouteSearch::starting_at(self.repository, &self.route, segment_bytes, from.candidate.start)
    }

    fn gap_failure(&self, from: &StartingPoint<&Manifest>) -> Failure {
        let end = from.reach.end;
        let resumes = window::gap_after(&self.route, end).expect("the planner has found a gap there");
        let message = format!(
            "cannot recover to the latest point: WAL is missing from {end} to {resumes}, and no backup follows"
        );
        let id = &from.candidate.backup.id;
        let hint = format!("to accept the loss of all after the gap, pass --target-lsn {end}, or --backup {id}");
        Failure::new(Reason::WalGap, message, hint)
    }

    /// A hint that names the points which can be recovered to.
    fn hint_of_windows(&self) -> String {
        let manifests = self.manifests.iter().copied();
        // A failure to work out the hint must not take the place of the failure that it belongs to.
        let windows = window::windows_on_route(self.repository, &self.route, manifests).unwrap_or_default();
        if windows.is_empty() {
            return "no archived WAL follows a backup here; see `tiptoe list`, and restore a backup with --backup"
                .into();
        }
        let windows: Vec<String> = windows.iter().map(ToString::to_string).collect();
        format!("choose a point from {}; with no target, the latest is taken", windows.join(", or from "))
    }
}

impl<'a> RecoverySource for OwnArchive<'a> {
    type Backup = &'a Manifest;

    fn search_order(&self) -> SearchOrder {
        SearchOrder::ByWindow
    }

    fn candidates(&self) -> Vec<CandidateBackup<Self::Backup>> {
        self.manifests.iter().rev().filter_map(|manifest| self.candidate(manifest)).collect()
    }

    fn reach(&self, candidate: &CandidateBackup<Self::Backup>) -> WalReach {
        let archived_until = self.route.reach(candidate.start);
        let end = archived_until.max(candidate.end);
        WalReach { archived_until, end, has_gap: window::gap_after(&self.route, end).is_some() }
    }

    fn stop_after_last_record(&self, from: &StartingPoint<Self::Backup>, limit: Lsn) -> Result<Option<RecoveryStop>> {
        let record = self.search(from).last_record(limit)?;
        Ok(record.as_ref().map(RecoveryStop::after))
    }

    /// A search by window never comes back to WAL that it has searched, so there is nothing to skip.
    fn find_record(
        &self,
        from: &StartingPoint<Self::Backup>,
        query: RecordQuery,
        _searched_from: Lsn,
    ) -> Result<Option<WalRecord>> {
        let search = self.search(from);
        match query {
            RecordQuery::FirstCommitAfter(_) => search.find_first(from.candidate.end, query),
            RecordQuery::RestorePoint(_) | RecordQuery::UnnotedTransactionEnd(_) => search.find_last(query),
            RecordQuery::TransactionEnd(xid) => match search.find_last(query)? {
                Some(record) => Ok(Some(record)),
                None => search.find_last(RecordQuery::UnnotedTransactionEnd(xid)),
            },
        }
    }

    fn is_complete_until(&self, from: &StartingPoint<Self::Backup>, time: Timestamp) -> Result<bool> {
        let complete_until =
            window::complete_until(self.repository, &self.route, from.candidate.backup, from.reach.end)?;
        Ok(time <= complete_until)
    }

    fn explain(&self, target: &RecoveryTarget, obstacle: RecoveryObstacle<Self::Backup>) -> Failure {
        let timeline = self.route.history.timeline.0;
        let cause = match obstacle {
            RecoveryObstacle::GapBeforeLatest(from) => return self.gap_failure(&from),
            RecoveryObstacle::NoBackupOnTimeline => &format!("no online backup lies on timeline {timeline}"),
            RecoveryObstacle::NoBackupEarlyEnough => "no backup had finished by then",
            RecoveryObstacle::BeyondReach(_) => "the archive is not known to be complete up to then",
            RecoveryObstacle::NotFound => "the archive does not hold it after any backup",
            RecoveryObstacle::OwnWalMissing => unreachable!("every backup of tiptoe's carries its own WAL"),
        };
        Failure::new(Reason::TargetUnreachable, format!("cannot recover to {target}: {cause}"), self.hint_of_windows())
    }
}
