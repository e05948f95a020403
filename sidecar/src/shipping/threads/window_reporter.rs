//! The thread that keeps the status's survey up to date: the recovery windows, which are the stretches of time that can
//! be restored to, and whether a backup is needed.
//!
//! Listing the whole archive is costly. So it is done once a day, and when the timeline or the gaps have changed. In
//! between, only the archive's two ends are looked at. A "hole" is WAL that the archive lacks before the position that
//! is being shipped. If this server still has it, the upload loop is asked to fill it.

use std::time::{Duration, Instant};

use tiptoe_api::wal::Survey;

use super::merger;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::{Archive, ArchiveListing, ListedWal};
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::BackupName;
use crate::shipping::shipper::Shipper;
use crate::shipping::state::ShippedWal;
use crate::shipping::survey::{restorable_backups, survey_archive};
use crate::shipping::upload::wal_files::WalFiles;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PAUSE_WHILE_RESTORABLE: Duration = Duration::from_secs(300);
/// While a backup is needed or the survey fails, the pause grows from the first of these to the second.
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(2);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);
/// An expiry rule may take a backup's data long before its manifest, so even unchanged backups are checked again.
const RECHECK_BACKUPS_INTERVAL: Duration = Duration::from_secs(3600);
const RELIST_ARCHIVE_INTERVAL: Duration = Duration::from_secs(86_400);
/// One failed survey is no reason to wake anyone, so the status shows a problem only after this many in a row.
const FAILURES_TO_REPORT: u32 = 3;

/// Surveys the archive for as long as the cluster, its timeline and the count of gaps stay the same.
struct WindowReporter<'a> {
    shipper: &'a Shipper,
    archive: Archive<'a>,
    history: &'a History,
    /// The shipper's count of gaps when this reporter began.
    gaps: u64,
    last_survey: Option<CachedSurvey>,
    /// The nearest end of a backup that lies beyond what is stored. Its window opens when the archive gets there.
    awaited_backup_end: Option<Lsn>,
    /// The start of the last hole that the upload loop was asked to fill. No hole is asked for twice in a row.
    requested_hole: Option<Lsn>,
}

/// A survey, with what it was worked out from.
struct CachedSurvey {
    survey: Survey,
    surveyed_at: Instant,
    backups: Vec<BackupName>,
    listing: ArchiveListing,
    /// When the whole archive was last listed.
    listed_at: Instant,
}

/// Why a survey is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SurveyCause {
    Scheduled,
    /// The archive has reached the end of a backup, so the last survey is out of date.
    BackupEndReached,
}

enum SurveyOutcome {
    Surveyed(Survey),
    /// The archive has a hole that this server can fill, so the survey waits for that.
    FillingHole,
}

pub fn run(shipper: &Shipper, repository: &Repository) {
    loop {
        std::thread::sleep(POLL_INTERVAL);
        let gaps = shipper.lock_state().gaps;
        let Some(shipped) = shipper.shipped_wal() else { continue };
        let mut reporter = WindowReporter {
            shipper,
            archive: Archive { repository, cluster: &shipped.cluster },
            history: &shipped.history,
            gaps,
            last_survey: None,
            awaited_backup_end: None,
            requested_hole: None,
        };
        reporter.report_until_outdated();
    }
}

impl WindowReporter<'_> {
    /// Returns when there is another cluster, timeline or gap.
    fn report_until_outdated(&mut self) {
        let mut schedule = SurveySchedule::new(Instant::now());
        while let Some(shipped) = self.shipped_wal_unless_outdated() {
            let cause = match self.awaited_backup_end.take_if(|end| *end <= shipped.position) {
                Some(_) => SurveyCause::BackupEndReached,
                None => SurveyCause::Scheduled,
            };
            let is_due = cause == SurveyCause::BackupEndReached || Instant::now() >= schedule.due_at;
            if !is_due || self.shipper.lock_state().hole_to_fill.is_some() {
                std::thread::sleep(POLL_INTERVAL);
                continue;
            }
            let outcome = self.survey(&shipped, cause);
            schedule.note_outcome(&outcome, Instant::now());
            self.publish(outcome, &schedule);
        }
    }

    fn shipped_wal_unless_outdated(&self) -> Option<ShippedWal> {
        let state = self.shipper.lock_state();
        let shipped = state.shipped.as_ref()?;
        let is_same_history = shipped.cluster == *self.archive.cluster && *shipped.history == *self.history;
        (is_same_history && state.gaps == self.gaps).then(|| shipped.clone())
    }

    fn publish(&self, outcome: Result<SurveyOutcome>, schedule: &SurveySchedule) {
        let mut state = self.shipper.lock_state();
        state.survey_problem = None;
        match outcome {
            // A gap that has come meanwhile voids the survey.
            Ok(SurveyOutcome::Surveyed(survey)) if state.gaps == self.gaps => state.survey = Some(survey),
            Ok(_) => {}
            Err(failure) => {
                tracing::warn!("cannot tell what can be restored: {failure}");
                if schedule.keeps_failing() {
                    state.survey_problem = Some(failure);
                }
            }
        }
    }

    fn survey(&mut self, shipped: &ShippedWal, cause: SurveyCause) -> Result<SurveyOutcome> {
        let repository = self.archive.repository;
        // The survey is dated before the backups are listed, so that it never claims to know of a later one.
        let time = repository.now();
        let backups = repository.find_backups(Some(self.archive.cluster), None)?;
        if let Some(survey) = self.last_survey_if_still_true(&backups, cause)? {
            return Ok(SurveyOutcome::Surveyed(Survey { time, ..survey }));
        }

        // The last survey is taken out, so that the next begins afresh if any of this fails.
        let last_survey = self.last_survey.take();
        let manifests = restorable_backups(repository, &backups)?;
        // If a backup was needed, all is listed again, since another shipper may have filled the gap.
        let (listing, listed_at) = match last_survey.filter(|last| last.survey.needs_backup.is_none()) {
            Some(CachedSurvey { mut listing, listed_at, .. }) => {
                self.archive.add_new_pieces(&mut listing, self.history, shipped.segment_bytes)?;
                (listing, listed_at)
            }
            None => (self.list_whole_archive(&manifests, shipped)?, Instant::now()),
        };
        if let Some(hole) = self.fillable_hole(&listing, shipped) {
            self.requested_hole = Some(hole);
            self.shipper.lock_state().hole_to_fill = Some(hole);
            return Ok(SurveyOutcome::FillingHole);
        }

        let survey =
            Survey { time, ..survey_archive(repository, &listing, &manifests, self.history, shipped.position)? };
        let backup_ends = manifests.iter().filter_map(|manifest| Some(manifest.online()?.end()));
        self.awaited_backup_end = backup_ends.filter(|end| *end > shipped.position).min();
        let surveyed_at = Instant::now();
        self.last_survey = Some(CachedSurvey { survey: survey.clone(), surveyed_at, backups, listing, listed_at });
        Ok(SurveyOutcome::Surveyed(survey))
    }

    /// The last survey, if it is recent and neither `backups` nor the archive's old end have changed since. This also
    /// drops from the cached listing what has been deleted, and all of it once it is a day old.
    fn last_survey_if_still_true(&mut self, backups: &[BackupName], cause: SurveyCause) -> Result<Option<Survey>> {
        self.last_survey.take_if(|last| last.listed_at.elapsed() >= RELIST_ARCHIVE_INTERVAL);
        let Some(last) = &mut self.last_survey else { return Ok(None) };
        let has_lost_wal = self.archive.forget_deleted_wal(&mut last.listing)? == ListedWal::PartlyDeleted;
        let is_recent = last.surveyed_at.elapsed() < RECHECK_BACKUPS_INTERVAL;
        let is_still_true = !has_lost_wal && cause == SurveyCause::Scheduled && is_recent && last.backups == backups;
        Ok(is_still_true.then(|| last.survey.clone()))
    }

    /// This also hands the merger the small pieces that a shipper left undeleted when it died.
    fn list_whole_archive(&self, manifests: &[Manifest], shipped: &ShippedWal) -> Result<ArchiveListing> {
        let backup_histories = manifests.iter().filter_map(|manifest| Some(&manifest.online()?.history));
        let listing = self.archive.list(backup_histories.chain([self.history]))?;
        merger::enqueue(self.shipper, listing.mergeable(shipped.segment_bytes));
        Ok(listing)
    }

    /// The start of the last hole, if this server has that WAL and has not just tried to store it. Another shipper may
    /// have left out what this server still has.
    fn fillable_hole(&self, listing: &ArchiveListing, shipped: &ShippedWal) -> Option<Lsn> {
        let hole = listing.route(self.history).last_hole_before(shipped.position)?;
        let server = self.shipper.server_position()?;
        let has_wal = server.wal_directory.has_segment(self.history, hole.start.segment_start(shipped.segment_bytes));
        (has_wal && self.requested_hole != Some(hole.start)).then_some(hole.start)
    }
}

/// Decides when the next survey is due, and when failures are worth reporting.
struct SurveySchedule {
    due_at: Instant,
    /// The pause after the next survey, unless that finds the shipped WAL restorable.
    retry_pause: Duration,
    failures_in_a_row: u32,
}

impl SurveySchedule {
    fn new(now: Instant) -> Self {
        Self { due_at: now, retry_pause: FIRST_RETRY_PAUSE, failures_in_a_row: 0 }
    }

    fn note_outcome(&mut self, outcome: &Result<SurveyOutcome>, now: Instant) {
        let is_restorable = matches!(outcome, Ok(SurveyOutcome::Surveyed(survey)) if survey.needs_backup.is_none());
        if is_restorable {
            self.due_at = now + PAUSE_WHILE_RESTORABLE;
            self.retry_pause = FIRST_RETRY_PAUSE;
        } else {
            self.due_at = now + self.retry_pause;
            self.retry_pause = (2 * self.retry_pause).min(MAX_RETRY_PAUSE);
        }
        self.failures_in_a_row = if outcome.is_ok() { 0 } else { self.failures_in_a_row + 1 };
    }

    fn keeps_failing(&self) -> bool {
        self.failures_in_a_row >= FAILURES_TO_REPORT
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reporting::error::damaged;

    fn surveyed(needs_backup: Option<&str>) -> Result<SurveyOutcome> {
        let time = jiff::Timestamp::UNIX_EPOCH;
        let needs_backup = needs_backup.map(String::from);
        Ok(SurveyOutcome::Surveyed(Survey { time, cluster: "1".into(), windows: Vec::new(), needs_backup }))
    }

    #[test]
    fn surveys_come_sooner_while_something_is_wrong_and_only_repeated_failures_show() {
        let now = Instant::now();
        let mut schedule = SurveySchedule::new(now);
        for (what, outcome, pause_seconds, keeps_failing) in [
            ("a backup is needed", surveyed(Some("a gap")), 2, false),
            ("a hole is being filled", Ok(SurveyOutcome::FillingHole), 4, false),
            ("one failure", Err(damaged("a piece")), 8, false),
            ("two failures", Err(damaged("a piece")), 16, false),
            ("three failures", Err(damaged("a piece")), 30, true),
            ("all is well", surveyed(None), 300, false),
            ("a new failure", Err(damaged("a piece")), 2, false),
        ] {
            schedule.note_outcome(&outcome, now);
            assert_eq!(schedule.due_at - now, Duration::from_secs(pause_seconds), "{what}");
            assert_eq!(schedule.keeps_failing(), keeps_failing, "{what}");
        }
    }
}
