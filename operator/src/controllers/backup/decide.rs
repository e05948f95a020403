//! A Backup's next status, and what to create for it. Nothing here talks to the cluster.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::ContainerStateTerminated;
use kube::ResourceExt;
use tiptoe_api::event::{BackupSummary, Event};
use tiptoe_api::failure::exit_code;
use tiptoe_api::size;
use tiptoe_crds::backup::{Backup, BackupSpec, BackupStatus, Member, Phase, Warning};
use tiptoe_crds::policy::{BackupPolicy, KnownCluster};

use crate::cluster::names;
use crate::controllers::policy::retention;
use crate::controllers::run;
use crate::controllers::run::attempt::{Attempt, Verdict, gave_up_waiting};
use crate::reporting::clock;
use crate::reporting::problem::Problem;
use crate::reporting::status::{self, Health};
use crate::settings::config::Config;
use crate::target::{Target, Targets};
use crate::workload::backup::{self as job, Recipe};

const QUEUED: &str = "Queued";

pub struct Decision {
    pub status: BackupStatus,
    pub health: Health,
    pub job: Option<Job>,
    pub members: Vec<Backup>,
}

/// One Backup at one moment.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub backup: &'a Backup,
    pub start_timeout: SignedDuration,
    pub now: Timestamp,
}

pub fn job_name(backup: &Backup, attempt: i32) -> String {
    names::child(backup, &attempt.to_string())
}

pub fn is_queued(status: &BackupStatus) -> bool {
    status::ready(&status.conditions).is_some_and(|ready| ready.reason == QUEUED)
}

/// It follows from the object, so that every attempt has the same one.
fn backup_id(backup: &Backup) -> String {
    let uid = backup.uid().unwrap_or_default();
    format!("{}-{}", clock::created(backup).strftime("%Y%m%dT%H%M%SZ"), names::short_hash(&uid))
}

/// Empty where any cluster will do: for a first backup, and for a new member of a policy that has several.
pub(super) fn expected_clusters<'a>(known: &'a [KnownCluster], target: Option<&String>) -> Vec<&'a String> {
    // A policy's only match is known without a name, and may be any of the members that it had or will have.
    let is_candidate = |it: &&KnownCluster| {
        target.is_none() || it.target.as_ref() == target || known.iter().all(|other| other.target.is_none())
    };
    let mut ids: Vec<_> = known.iter().filter(is_candidate).map(|it| &it.system_id).collect();
    ids.sort();
    ids.dedup();
    ids
}

/// The clusters of the policy's other targets, which live on whatever is found at `own_target`.
fn neighbouring_clusters<'a>(known: &'a [KnownCluster], targets: &Targets, own_target: &str) -> Vec<&'a String> {
    let others: Vec<_> =
        targets.chosen().into_iter().filter(|target| target.name != own_target && !targets.one_cluster).collect();
    let is_anothers = |cluster: &&KnownCluster| others.iter().any(|other| cluster.target.as_ref() == Some(&other.name));
    let ids: BTreeSet<_> = known.iter().filter(is_anothers).map(|cluster| &cluster.system_id).collect();
    ids.into_iter().collect()
}

impl Case<'_> {
    fn status(&self) -> BackupStatus {
        self.backup.status.clone().unwrap_or_default()
    }

    fn conclude(&self, mut status: BackupStatus, phase: Phase, health: Health) -> Decision {
        status.phase = phase;
        status.observed_generation = self.backup.metadata.generation;
        status.conditions = health.conditions(&status.conditions, status.observed_generation, self.now);
        if phase.is_final() {
            (status.job_name, status.retry_time, status.completion_time) = (None, None, Some(clock::to_api(self.now)));
        }
        Decision { status, health, job: None, members: Vec::new() }
    }

    pub fn fail(&self, status: BackupStatus, problem: Problem) -> Decision {
        let health = Health::Troubled(Problem { transient: false, ..problem });
        self.conclude(BackupStatus { backup_id: None, ..status }, Phase::Failed, health)
    }

    /// Waits for a transient problem to pass, until the start timeout.
    pub fn blocked(&self, mut status: BackupStatus, problem: Problem) -> Decision {
        // Time in the queue does not count.
        if is_queued(&status) {
            status.retry_time = Some(clock::to_api(self.now));
        }
        let since = status.retry_time.as_ref().map_or(clock::created(self.backup), clock::from_api);
        match problem.transient {
            false => self.fail(status, problem),
            true if self.now.duration_since(since) >= self.start_timeout => {
                self.fail(status, gave_up_waiting(problem, self.start_timeout))
            }
            true => self.conclude(status.clone(), status.phase, Health::Troubled(problem)),
        }
    }

    /// No attempt is under way. `admit` takes the node, and says why the backup must wait.
    pub fn start(
        &self,
        policy: &BackupPolicy,
        targets: Result<Targets, Problem>,
        config: &Config,
        admit: impl Fn(&str) -> Option<String>,
    ) -> Decision {
        let mut status = BackupStatus { policy_generation: policy.metadata.generation, ..self.status() };
        let targets = match targets {
            Ok(targets) => targets,
            Err(problem) => return self.blocked(status, problem),
        };
        let chosen: Vec<&Target> = match &self.backup.spec.target {
            Some(name) => targets.all.iter().filter(|target| target.name == *name).collect(),
            None => targets.chosen(),
        };
        let (placement, layout) = match chosen[..] {
            [Target { placement: Some(placement), layout: Ok(layout), .. }] => (placement, layout),
            [Target { layout: Err(problem), .. }] => return self.blocked(status, problem.clone()),
            [_, _, ..] => return self.fan_out(status, &chosen),
            _ => {
                let cause =
                    format!("the policy matches nothing named {}", self.backup.spec.target.clone().unwrap_or_default());
                return self.blocked(
                    status,
                    Problem::transient("NoMatch", cause, "name one of the targets in the policy's status"),
                );
            }
        };
        if let Some(why) = admit(&placement.node) {
            let (phase, node) = (status.phase, Some(placement.node.clone()));
            return self.conclude(
                BackupStatus { node, ..status },
                phase,
                Health::Working(QUEUED, format!("waiting, since {why}")),
            );
        }
        status.attempts += 1;
        let (name, backup_id) = (job_name(self.backup, status.attempts), backup_id(self.backup));
        let (backup, spec, settings) = (self.backup, &policy.spec, &targets.settings);
        let known = policy.status.as_ref().map_or(&[][..], |status| &status.clusters);
        let known_system_ids = &expected_clusters(known, backup.spec.target.as_ref());
        let neighbour_system_ids = &neighbouring_clusters(known, &targets, &chosen[0].name);
        let job = job::build(
            name.clone(),
            &Recipe {
                backup,
                backup_id: &backup_id,
                known_system_ids,
                neighbour_system_ids,
                spec,
                settings,
                placement,
                layout,
                config,
            },
        );
        status.start_time.get_or_insert(clock::to_api(self.now));
        (status.job_name, status.backup_id, status.node) = (Some(name), Some(backup_id), Some(placement.node.clone()));
        (status.retry_time, status.progress, status.plan) = (None, None, None);
        let (phase, health) = (status.phase, starting(&status));
        Decision { job: Some(job), ..self.conclude(status, phase, health) }
    }

    fn fan_out(&self, mut status: BackupStatus, targets: &[&Target]) -> Decision {
        let member = |target: &&Target| Member {
            target: target.name.clone(),
            backup: names::child(self.backup, &names::short_hash(&target.name)),
            phase: Phase::Pending,
            system_id: None,
        };
        let object = |member: &Member| Backup {
            metadata: names::child_meta(self.backup, member.backup.clone()),
            spec: BackupSpec { target: Some(member.target.clone()), ..self.backup.spec.clone() },
            status: None,
        };
        status.members = targets.iter().map(member).collect();
        (status.backup_id, status.start_time) = (None, Some(clock::to_api(self.now)));
        let (members, health) = (status.members.iter().map(object).collect(), members_running(&status));
        Decision { members, ..self.conclude(status, Phase::Running, health) }
    }

    /// `found` holds those of the members that still exist.
    pub fn gather(&self, found: &[Backup]) -> Decision {
        let (mut status, mut first_failure) = (self.status(), None);
        for member in &mut status.members {
            let backup = found.iter().find(|backup| backup.name_any() == member.backup);
            let unless_done = if member.phase.is_final() { member.phase } else { Phase::Failed };
            member.phase = backup.map_or(unless_done, Backup::phase);
            member.system_id = backup.and_then(|backup| backup.status.clone()?.system_id).or(member.system_id.take());
            if member.phase == Phase::Failed && first_failure.is_none() {
                let ready = backup.and_then(|backup| status::ready(&backup.status.as_ref()?.conditions));
                let (reason, why) =
                    ready.map_or(("MemberDeleted", "its Backup was deleted"), |c| (&c.reason, &c.message));
                first_failure = Some(Problem {
                    reason: reason.into(),
                    message: format!("{}: {why}", member.target),
                    transient: false,
                });
            }
        }
        if !status.members.iter().all(|member| member.phase.is_final()) {
            return self.conclude(status.clone(), Phase::Running, members_running(&status));
        }
        let total = |field: fn(&BackupStatus) -> Option<i64>| {
            Some(found.iter().filter_map(|b| field(b.status.as_ref()?)).sum())
        };
        (status.read_bytes, status.stored_bytes) = (total(|s| s.read_bytes), total(|s| s.stored_bytes));
        status.corrupt_pages = total(|s| s.corrupt_pages).filter(|pages| *pages > 0);
        let statuses = || found.iter().filter_map(|backup| backup.status.as_ref());
        status.warnings = statuses().find_map(retention::risk).cloned().into_iter().collect();
        let done = Health::Ready("Succeeded", format!("backed up {} databases", status.members.len()));
        match first_failure {
            Some(problem) => self.fail(status, problem),
            None => self.conclude(status, Phase::Succeeded, done),
        }
    }

    pub fn follow(&self, attempt: &Attempt) -> Decision {
        let mut status = self.status();
        for event in &attempt.log {
            run::absorb(event, &mut status.progress, &mut status.warnings);
            if let Event::Plan(plan) = event {
                status.plan = status::convert(plan);
            }
        }
        match attempt.judge(self.start_timeout, self.now) {
            Verdict::Starting(obstacle) => {
                let (phase, health) = (status.phase, obstacle.map_or_else(|| starting(&status), Health::Troubled));
                self.conclude(status, phase, health)
            }
            Verdict::Running => {
                let health = Health::Working(
                    "Running",
                    format!("backing up on node {}", status.node.as_deref().unwrap_or_default()),
                );
                self.conclude(status, Phase::Running, health)
            }
            Verdict::Succeeded(Event::Backup(summary)) => {
                // The sidecar reports a stored backup before it prunes.
                let is_killed = |end: &&ContainerStateTerminated| end.exit_code > i32::from(exit_code::CORRUPT_PAGES);
                if let Some(end) = attempt.end().filter(is_killed) {
                    let cause = end.reason.as_deref().unwrap_or("Error");
                    let message = format!("the backup is stored, but the sidecar died while it pruned: {cause}");
                    status.warnings.push(Warning { reason: "PruneFailed".into(), message });
                }
                self.succeed(status, *summary)
            }
            Verdict::Succeeded(_) => self
                .fail(status, Problem::stalled("SidecarCrashed", "it reported no backup", "check the chart's image")),
            Verdict::Failed(problem) => match run::retry(&problem, status.attempts, self.now) {
                Some((due, problem)) => self.conclude(
                    BackupStatus { job_name: None, retry_time: Some(due), ..status },
                    Phase::Running,
                    Health::Troubled(problem),
                ),
                None => self.fail(status, problem),
            },
        }
    }

    fn succeed(&self, mut status: BackupStatus, summary: BackupSummary) -> Decision {
        let (read, stored) = (size::format(summary.read_bytes), size::format(summary.stored_bytes));
        let seconds = summary.finished_at.duration_since(summary.started_at).as_secs_f64();
        let health =
            Health::Ready("Succeeded", format!("backup {}: read {read}, stored {stored}, {seconds:.1} s", summary.id));
        status.progress = run::completed(status.progress, summary.size_bytes);
        (status.read_bytes, status.stored_bytes) = (Some(summary.read_bytes as i64), Some(summary.stored_bytes as i64));
        status.resumed_bytes = Some(summary.resumed_bytes as i64).filter(|bytes| *bytes > 0);
        (status.backup_type, status.type_reason) =
            (Some(summary.backup_type.as_str().into()), Some(summary.type_reason));
        status.corrupt_pages = Some(summary.corrupt_pages as i64).filter(|pages| *pages > 0);
        status.replaced_system_ids = summary.replaces;
        status.impact = status::convert(&summary.impact);
        (status.backup_id, status.system_id) = (Some(summary.id), Some(summary.cluster));
        self.conclude(status, Phase::Succeeded, health)
    }
}

fn starting(status: &BackupStatus) -> Health {
    Health::Working("Starting", format!("waiting for Job {} to start", status.job_name.as_deref().unwrap_or_default()))
}

fn members_running(status: &BackupStatus) -> Health {
    Health::Working("Running", format!("backing up {} databases, each with a Backup of its own", status.members.len()))
}
