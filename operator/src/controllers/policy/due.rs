//! Whether a policy's next backup is due, and why. Nothing here talks to the cluster.
//!
//! A Backup is named after what triggered it, so the same trigger always gives the same name.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use tiptoe_crds::backup::{BackupStatus, Phase};
use tiptoe_crds::policy::{BackupPolicy, PolicyStatus};

use super::history::is_cancelled;
use super::shipping::WalGap;
use crate::cluster::names;
use crate::reporting::clock;
use crate::reporting::problem::Problem;
use crate::settings::config::OperatorConfig;
use crate::settings::schedule::{Schedule, ScheduledRun};

/// Until a first backup has worked, what kept it from starting may simply not have been applied yet.
const FIRST_BACKUP_RETRY_DELAY: SignedDuration = SignedDuration::from_mins(5);

/// Why a backup is due.
pub enum BackupTrigger {
    /// The policy has never started one.
    First,
    /// This time has come: one on the schedule, or that for trying a first backup again.
    Time(Timestamp),
    /// The policy was edited after its last backup failed.
    Edit { generation: i64 },
    /// No backup leads to the WAL that is being shipped.
    Gap { name: String },
}

impl BackupTrigger {
    pub fn name_suffix(&self) -> String {
        match self {
            Self::First => "first".into(),
            Self::Time(time) => time.strftime("%Y%m%d-%H%M").to_string(),
            Self::Edit { generation } => format!("edit{generation}"),
            Self::Gap { name } => format!("gap-{}", names::short_hash(name)),
        }
    }
}

/// A policy's schedule, at one time.
pub struct BackupTiming<'a> {
    policy: &'a BackupPolicy,
    schedule: Result<Schedule, Problem>,
    /// Each policy starts late by its own share of this, so that a fleet's backups do not all start at once.
    start_spread: SignedDuration,
    now: Timestamp,
}

impl<'a> BackupTiming<'a> {
    pub fn new(policy: &'a BackupPolicy, config: &OperatorConfig, now: Timestamp) -> Self {
        let schedule = Schedule::parse(&policy.spec.schedule, &policy.spec);
        Self { policy, schedule, start_spread: SignedDuration::from_secs(config.start_spread.into()), now }
    }

    /// An error says what is wrong with the schedule.
    pub fn next_time_on_schedule(&self) -> Result<Timestamp, Problem> {
        self.schedule.as_ref().map_err(Problem::clone)?.next_after(self.now)
    }

    /// When the next scheduled backup starts, unless it is due already.
    pub fn next_start(&self, status: &PolicyStatus) -> Option<Timestamp> {
        let starts_at = self.scheduled_after_last_start(status)?.starts_at;
        (starts_at > self.now).then_some(starts_at)
    }

    /// Why a backup is due, gaps in WAL aside. `last_outcome` is that of the last Backup that has ended.
    pub fn trigger(&self, status: &PolicyStatus, last_outcome: Option<&BackupStatus>) -> Option<BackupTrigger> {
        if status.last_schedule_time.is_none() {
            return Some(BackupTrigger::First);
        }
        if let Some(scheduled) = self.scheduled_after_last_start(status)
            && scheduled.starts_at <= self.now
        {
            return Some(BackupTrigger::Time(scheduled.scheduled_at));
        }
        let last_outcome = last_outcome?;
        if let Some(retry_time) = first_backup_retry_time(status, last_outcome)
            && retry_time <= self.now
        {
            return Some(BackupTrigger::Time(retry_time));
        }
        // Whoever mends a failing policy wants to see it work, and not wait for tomorrow.
        let generation = self.policy.metadata.generation;
        if last_outcome.phase == Phase::Failed && last_outcome.policy_generation < generation {
            return Some(BackupTrigger::Edit { generation: generation.unwrap_or_default() });
        }
        None
    }

    fn scheduled_after_last_start(&self, status: &PolicyStatus) -> Option<ScheduledRun> {
        let last_start = clock::from_api(status.last_schedule_time.as_ref()?);
        let schedule = self.schedule.as_ref().ok()?;
        schedule.next_run_after(last_start, self.start_spread, &self.policy.uid()?)
    }
}

/// When to try again, if no backup has ever succeeded and the last one failed before it copied anything.
fn first_backup_retry_time(status: &PolicyStatus, last_outcome: &BackupStatus) -> Option<Timestamp> {
    let never_began = last_outcome.progress.is_none() && !is_cancelled(last_outcome);
    if status.last_success_time.is_some() || !never_began {
        return None;
    }
    Some(clock::from_api(last_outcome.completion_time.as_ref()?) + FIRST_BACKUP_RETRY_DELAY)
}

/// Asks for a backup if one of the gaps has had none, and marks them all as answered in `status`.
///
/// One backup answers all gaps, and each gap gets only one.
pub fn answer_gaps(status: &mut PolicyStatus, gaps: &[WalGap]) -> Option<BackupTrigger> {
    // A gap that was seen before the last success may be closed by now. Status rounds that time down to the second.
    let last_success =
        status.last_success_time.as_ref().map(|time| clock::from_api(time) + SignedDuration::from_secs(1));
    let wal = status.wal.as_mut()?;
    let mut still_open = gaps.iter().filter(|gap| last_success.is_none_or(|success| gap.checked_at > success));
    let unanswered = still_open.find(|gap| !wal.gaps_answered.contains(&gap.name))?;
    wal.gaps_answered = gaps.iter().map(|gap| gap.name.clone()).collect();
    Some(BackupTrigger::Gap { name: unanswered.name.clone() })
}
