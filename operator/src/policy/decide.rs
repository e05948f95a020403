//! A policy's next status, and which Backups to create and delete. Nothing here talks to the cluster.

use jiff::Timestamp;
use kube::ResourceExt;
use tiptoe_crds::NameRef;
use tiptoe_crds::backup::{Backup, BackupSpec, BackupStatus, Phase};
use tiptoe_crds::policy::{BackupPolicy, KnownCluster, PolicyStatus, TargetStatus};

use super::schedule::Schedule;
use crate::problem::Problem;
use crate::status::{self, Health};
use crate::target::{Target, Targets};
use crate::{clock, names};

/// Of the succeeded Backup objects that the policy made, and as many of the failed.
const HISTORY: usize = 5;

pub struct Decision {
    pub status: PolicyStatus,
    pub health: Health,
    pub create: Option<Backup>,
    pub delete: Vec<String>,
}

/// `backups` are those that refer to the policy, members of another Backup aside.
pub fn decide(
    policy: &BackupPolicy,
    targets: &Result<Targets, Problem>,
    backups: &[&Backup],
    now: Timestamp,
) -> Decision {
    let mut status = policy.status.clone().unwrap_or_default();
    status.observed_generation = policy.metadata.generation;
    status.targets = targets.iter().flat_map(|targets| &targets.all).map(target_status).collect();

    let mut finished: Vec<(&Backup, &BackupStatus)> = backups
        .iter()
        .filter_map(|backup| Some((*backup, backup.status.as_ref().filter(|s| s.phase.is_final())?)))
        .collect();
    finished.sort_by_key(|(backup, status)| (status.completion_time.clone(), clock::created(*backup)));
    if let Some((_, success)) = finished.iter().rfind(|(_, status)| status.phase == Phase::Succeeded)
        && success.completion_time >= status.last_success_time
    {
        (status.last_success_time, status.last_backup_id) =
            (success.completion_time.clone(), success.backup_id.clone());
    }

    finished.iter().for_each(|(backup, outcome)| remember_clusters(&mut status, backup, outcome));

    let schedule = Schedule::parse(&policy.spec);
    let next = schedule.as_ref().map_err(Clone::clone).and_then(|schedule| schedule.next_after(now));
    status.next_schedule_time = next.as_ref().ok().filter(|_| !policy.spec.suspend).copied().map(clock::to_api);
    let chosen = targets.as_ref().map(Targets::chosen).unwrap_or_default();

    // A run that is due while it cannot start stays due, so any number of missed runs becomes one.
    let can_start = next.is_ok()
        && !policy.spec.suspend
        && chosen.iter().any(|target| target.layout.is_ok())
        && backups.iter().all(|backup| backup.phase().is_final());
    let last = finished.last().map(|(_, status)| *status);
    let due = schedule.ok().filter(|_| can_start).and_then(|schedule| due(policy, &schedule, last, now));
    let create = due.map(|suffix| {
        status.last_schedule_time = Some(clock::to_api(now));
        let spec = BackupSpec { policy_ref: NameRef { name: policy.name_any() }, ..BackupSpec::default() };
        Backup { metadata: names::child_meta(policy, names::child(policy, &suffix)), spec, status: None }
    });

    let of_targets =
        chosen.iter().filter_map(|target| target.layout.clone().err()).min_by_key(|problem| problem.transient);
    let problem = next.err().or(targets.clone().err()).or(of_targets);
    let health = match problem.or_else(|| finished.last().and_then(|(backup, status)| trouble_with(backup, status))) {
        Some(problem) => Health::Troubled(problem),
        None if policy.spec.suspend => Health::Ready("Suspended", "scheduled backups are suspended".into()),
        None => Health::Ready("Scheduled", format!("backing up on the schedule {}", policy.spec.schedule)),
    };
    status.conditions = health.conditions(&status.conditions, status.observed_generation, now);

    let beyond_history = |phase| {
        let own =
            finished.iter().rev().filter(move |(b, status)| status.phase == phase && names::is_owned_by(*b, policy));
        own.skip(HISTORY).map(|(backup, _)| backup.name_any())
    };
    Decision {
        status,
        health,
        create,
        delete: beyond_history(Phase::Succeeded).chain(beyond_history(Phase::Failed)).collect(),
    }
}

/// What to name the Backup that is due, if one is. The same run always gets the same name.
fn due(policy: &BackupPolicy, schedule: &Schedule, last: Option<&BackupStatus>, now: Timestamp) -> Option<String> {
    let Some(since) = policy.status.as_ref().and_then(|status| status.last_schedule_time.as_ref()) else {
        return Some("first".into());
    };
    let scheduled = schedule.next_after(clock::from_api(since)).ok().filter(|time| *time <= now);
    // Whoever mends a failing policy wants to see it work, and not wait for tomorrow.
    let mended =
        last.is_some_and(|last| last.phase == Phase::Failed && last.policy_generation < policy.metadata.generation);
    let generation = policy.metadata.generation.unwrap_or_default();
    scheduled.map(|time| time.strftime("%Y%m%d-%H%M").to_string()).or(mended.then(|| format!("edit{generation}")))
}

fn remember_clusters(status: &mut PolicyStatus, backup: &Backup, outcome: &BackupStatus) {
    let members = outcome.members.iter().map(|member| (Some(member.target.clone()), &member.system_id));
    for (target, system_id) in members.chain([(backup.spec.target.clone(), &outcome.system_id)]) {
        if let Some(system_id) = system_id.clone() {
            status.clusters.retain(|known| known.target != target);
            status.clusters.push(KnownCluster { target, system_id });
        }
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
    let ready = status::ready(&status.conditions).filter(|_| status.phase == Phase::Failed)?;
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
