//! A policy's next status, and which Backups to create and delete. Nothing here talks to the cluster.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use tiptoe_crds::NameRef;
use tiptoe_crds::backup::{Backup, BackupSpec, BackupStatus, Phase, Warning};
use tiptoe_crds::policy::{BackupPolicy, Figures, KnownCluster, PolicyStatus, TargetStatus};

use super::retention;
use crate::cluster::names;
use crate::reporting::clock;
use crate::reporting::problem::Problem;
use crate::reporting::status::{self, Health};
use crate::settings::schedule::Schedule;
use crate::target::{Target, Targets};

/// Of the succeeded Backup objects that the policy made, and as many of the failed.
const HISTORY: i32 = 5;
/// Until a first backup has worked, what kept it from starting may simply not have been applied yet.
const RETRY_FIRST_BACKUP: SignedDuration = SignedDuration::from_mins(5);

pub struct Decision {
    pub status: PolicyStatus,
    pub health: Health,
    pub create: Option<Backup>,
    pub delete: Vec<String>,
    /// When the next scheduled backup starts.
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub now: Timestamp,
    pub spread: SignedDuration,
    /// The gaps in WAL that no backup follows, each with when that was last checked.
    pub gaps: &'a [(String, Timestamp)],
    /// What is wrong with WAL shipping, if it is on.
    pub shipping_problem: Option<&'a Problem>,
}

/// `backups` are those that refer to the policy, members of another Backup aside.
pub fn decide(
    policy: &BackupPolicy,
    targets: &Result<Targets, Problem>,
    backups: &[&Backup],
    Moment { now, spread, gaps, shipping_problem }: Moment,
) -> Decision {
    let mut status = policy.status.clone().unwrap_or_default();
    status.observed_generation = policy.metadata.generation;
    status.targets = targets.iter().flat_map(|targets| &targets.all).map(target_status).collect();

    let mut finished: Vec<(&Backup, &BackupStatus)> = backups
        .iter()
        .filter_map(|backup| Some((*backup, backup.status.as_ref().filter(|s| s.phase.is_final())?)))
        .collect();
    finished.sort_by_key(|(backup, status)| (status.completion_time.clone(), clock::created(*backup)));
    let mut retention_risk = status.conditions.iter().find(|condition| condition.type_ == retention::AT_RISK).cloned();
    if let Some((_, success)) = finished.iter().rfind(|(_, status)| status.phase == Phase::Succeeded)
        && success.completion_time >= status.last_success_time
    {
        (status.last_success_time, status.last_backup_id) =
            (success.completion_time.clone(), success.backup_id.clone());
        status.last_success = Some(figures(success));
        retention_risk = retention::risk(success).map(|Warning { reason, message }| {
            status::condition(
                &status.conditions,
                (retention::AT_RISK, true),
                (reason, message),
                status.observed_generation,
                now,
            )
        });
    }
    count_failures(&mut status, &finished);

    finished.iter().for_each(|(backup, outcome)| remember_clusters(&mut status, backup, outcome));

    let schedule = Schedule::parse(&policy.spec.schedule, &policy.spec);
    let next = schedule.as_ref().map_err(Clone::clone).and_then(|schedule| schedule.next_after(now));
    status.next_schedule_time = next.as_ref().ok().filter(|_| !policy.spec.suspend).copied().map(clock::to_api);
    let chosen = targets.as_ref().map(Targets::chosen).unwrap_or_default();

    // A run that is due while it cannot start stays due, so any number of missed runs becomes one.
    let can_start = next.is_ok()
        && !policy.spec.suspend
        && chosen.iter().any(|target| target.layout.is_ok())
        && backups.iter().all(|backup| backup.phase().is_final());
    let last = finished.last().map(|(_, status)| *status);
    let run_after = |last: &_| schedule.as_ref().ok()?.run_after(clock::from_api(last), spread, &policy.uid()?);
    let scheduled = status.last_schedule_time.as_ref().and_then(run_after);
    let due = can_start
        .then(|| due(policy, &status, scheduled, last, now).or_else(|| answer_gaps(&mut status, gaps)))
        .flatten();
    let create = due.map(|suffix| {
        status.last_schedule_time = Some(clock::to_api(now));
        let spec = BackupSpec { policy_ref: NameRef { name: policy.name_any() }, ..BackupSpec::default() };
        Backup { metadata: names::child_meta(policy, names::child(policy, &suffix)), spec, status: None }
    });

    let of_targets =
        chosen.iter().filter_map(|target| target.layout.clone().err()).min_by_key(|problem| problem.transient);
    let problem = next.err().or(targets.clone().err()).or(of_targets);
    let problem = problem.or_else(|| finished.last().and_then(|(backup, status)| trouble_with(backup, status)));
    let health = match problem.or_else(|| shipping_problem.cloned()) {
        Some(problem) => Health::Troubled(problem),
        None if policy.spec.suspend => Health::Ready("Suspended", "scheduled backups are suspended".into()),
        None => Health::Ready("Scheduled", format!("backing up on the schedule {}", policy.spec.schedule)),
    };
    status.conditions = health.conditions(&status.conditions, status.observed_generation, now);
    status.conditions.extend(retention_risk);

    let beyond_history = |phase| {
        let own =
            finished.iter().rev().filter(move |(b, status)| status.phase == phase && names::is_owned_by(*b, policy));
        own.skip(policy.spec.history_limit.unwrap_or(HISTORY) as usize).map(|(backup, _)| backup.name_any())
    };
    Decision {
        wake: status
            .last_schedule_time
            .as_ref()
            .and_then(run_after)
            .map(|(_, start)| start)
            .filter(|start| *start > now),
        status,
        health,
        create,
        delete: beyond_history(Phase::Succeeded).chain(beyond_history(Phase::Failed)).collect(),
    }
}

/// What to name the Backup that is due, if one is. The same run always gets the same name.
fn due(
    policy: &BackupPolicy,
    status: &PolicyStatus,
    scheduled: Option<(Timestamp, Timestamp)>,
    last: Option<&BackupStatus>,
    now: Timestamp,
) -> Option<String> {
    if status.last_schedule_time.is_none() {
        return Some("first".into());
    }
    let scheduled = scheduled.filter(|(_, start)| *start <= now).map(|(time, _)| time);
    let never_began =
        last.filter(|last| status.last_success_time.is_none() && last.progress.is_none() && !is_cancelled(last));
    let again = never_began
        .and_then(|last| last.completion_time.as_ref().map(clock::from_api))
        .map(|ended| ended + RETRY_FIRST_BACKUP);
    let scheduled = scheduled.or(again.filter(|time| *time <= now));
    // Whoever mends a failing policy wants to see it work, and not wait for tomorrow.
    let mended =
        last.is_some_and(|last| last.phase == Phase::Failed && last.policy_generation < policy.metadata.generation);
    let generation = policy.metadata.generation.unwrap_or_default();
    scheduled.map(|time| time.strftime("%Y%m%d-%H%M").to_string()).or(mended.then(|| format!("edit{generation}")))
}

/// One backup answers all gaps, and each gap gets only one.
fn answer_gaps(status: &mut PolicyStatus, gaps: &[(String, Timestamp)]) -> Option<String> {
    let last_success =
        status.last_success_time.as_ref().map(|time| clock::from_api(time) + SignedDuration::from_secs(1));
    let wal = status.wal.as_mut()?;
    let (new, _) =
        gaps.iter().find(|(gap, checked)| Some(*checked) > last_success && !wal.gaps_answered.contains(gap))?;
    wal.gaps_answered = gaps.iter().map(|(gap, _)| gap.clone()).collect();
    Some(format!("gap-{}", names::short_hash(new)))
}

fn figures(success: &BackupStatus) -> Figures {
    let [start, end] = [&success.start_time, &success.completion_time].map(|time| time.as_ref().map(clock::from_api));
    Figures {
        seconds: start.zip(end).map_or(0, |(start, end)| end.duration_since(start).as_secs()),
        read_bytes: success.read_bytes.unwrap_or(0),
        stored_bytes: success.stored_bytes.unwrap_or(0),
        impact: success.impact.clone(),
    }
}

fn is_cancelled(status: &BackupStatus) -> bool {
    status::ready(&status.conditions).is_some_and(|ready| ready.reason == "Cancelled")
}

fn count_failures(status: &mut PolicyStatus, finished: &[(&Backup, &BackupStatus)]) {
    let failed = finished.iter().filter(|(_, it)| it.phase == Phase::Failed && !is_cancelled(it));
    let marks = failed.filter_map(|(backup, it)| {
        Some(format!("{} {}", clock::from_api(it.completion_time.as_ref()?), backup.name_any()))
    });
    let new: Vec<_> = marks.filter(|mark| Some(mark) > status.last_failure.as_ref()).collect();
    status.failures += new.len() as i64;
    status.last_failure = new.into_iter().max().or(status.last_failure.take());
}

fn remember_clusters(status: &mut PolicyStatus, backup: &Backup, outcome: &BackupStatus) {
    let members = outcome.members.iter().map(|member| (Some(member.target.clone()), &member.system_id));
    for (target, system_id) in members.chain([(backup.spec.target.clone(), &outcome.system_id)]) {
        if let Some(system_id) = system_id.clone() {
            status.clusters.retain(|known| known.target != target);
            status.clusters.push(KnownCluster { target, system_id });
        }
    }
    let replaced = status.clusters.iter_mut().filter(|known| outcome.replaced_system_ids.contains(&known.system_id));
    for (known, successor) in replaced.zip(outcome.system_id.iter().cycle()) {
        known.system_id.clone_from(successor);
    }
    status.clusters.sort_by(|a, b| a.target.cmp(&b.target));
}

fn trouble_with(backup: &Backup, status: &BackupStatus) -> Option<Problem> {
    let name = backup.name_any();
    if let Some(pages) = status.corrupt_pages {
        let cause = format!("Backup {name} found pages that fail their checksum in the database: {pages}");
        return Some(Problem::stalled(
            "CorruptPages",
            cause,
            "its warnings name them; keep older backups, and check the storage",
        ));
    }
    let ready = status::ready(&status.conditions).filter(|_| status.phase == Phase::Failed && !is_cancelled(status))?;
    Some(Problem {
        reason: ready.reason.clone(),
        message: format!("Backup {name} failed: {}", ready.message),
        transient: false,
    })
}

fn target_status(target: &Target) -> TargetStatus {
    TargetStatus {
        name: target.name.clone(),
        node: target.placement.as_ref().map(|placement| placement.node.clone()),
        plan: target.placement.as_ref().and_then(|placement| status::convert(&placement.plan)),
        problem: target.layout.as_ref().err().map(|problem| problem.message.clone()),
    }
}
