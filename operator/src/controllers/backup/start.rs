//! What a Backup with no attempt under way does next. Nothing here talks to the cluster.
//!
//! A target is a database that the policy matches. With one target the Backup gets a Job, or waits in the queue. With
//! several it gets a member Backup for each.

use jiff::SignedDuration;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use tiptoe_crds::backup::{Backup, BackupStatus};
use tiptoe_crds::policy::BackupPolicy;

use super::{clusters, members};
use crate::cluster::names;
use crate::controllers::admission::ReachedLimit;
use crate::controllers::attempt::jobs;
use crate::controllers::lifecycle::{Lifecycle, StatusUpdate};
use crate::reporting::clock;
use crate::reporting::health::Health;
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;
use crate::settings::config::OperatorConfig;
use crate::target::layout::DatabaseLayout;
use crate::target::{SidecarPlacement, Target, Targets};
use crate::workload::backup::BackupJob;

/// A Backup that may start, and what was observed for it.
pub struct BackupStart<'a> {
    pub backup: &'a Backup,
    pub policy: &'a BackupPolicy,
    /// The Backup's Jobs that exist.
    pub own_jobs: &'a [Job],
    pub config: &'a OperatorConfig,
}

/// What to create, and the status to write once it exists.
pub struct StartDecision {
    pub job: Option<Job>,
    pub members: Vec<Backup>,
    pub update: StatusUpdate<BackupStatus>,
}

impl StartDecision {
    fn create_nothing(update: StatusUpdate<BackupStatus>) -> Self {
        Self { job: None, members: Vec::new(), update }
    }
}

/// A target that can be backed up now.
struct ReadyTarget<'a> {
    name: &'a str,
    /// Whether another member of its cluster is left to try.
    has_other_member: bool,
    placement: &'a SidecarPlacement,
    layout: &'a DatabaseLayout,
}

enum TargetChoice<'a> {
    One(ReadyTarget<'a>),
    Several(Vec<&'a Target>),
}

impl BackupStart<'_> {
    /// `admit` is given the node that the Job would run on, and either lets it in or says which limit is reached.
    pub fn decide(
        &self,
        mut lifecycle: Lifecycle<BackupStatus>,
        targets: Result<Targets, Problem>,
        admit: impl FnOnce(&str) -> Result<(), ReachedLimit>,
    ) -> StartDecision {
        lifecycle.status.policy_generation = self.policy.metadata.generation;
        let targets = match targets {
            Ok(targets) => targets,
            Err(problem) => return StartDecision::create_nothing(lifecycle.block(problem)),
        };
        let target = match self.choose(&targets, &lifecycle.status.passed_over) {
            Ok(TargetChoice::One(target)) => target,
            Ok(TargetChoice::Several(chosen)) => return self.start_members(lifecycle, &chosen),
            Err(problem) => return StartDecision::create_nothing(lifecycle.block(problem)),
        };

        lifecycle.status.node = Some(target.placement.node.clone());
        let job_name = jobs::name_for_attempt(self.backup, lifecycle.status.attempts + 1);
        // A Job that is there already was let in by a leader that died before it could say so.
        let job_exists = jobs::find(self.own_jobs, &job_name).is_some();
        if let Err(limit) = admit(&target.placement.node)
            && !job_exists
        {
            return StartDecision::create_nothing(wait_in_queue(lifecycle, &limit, targets.settings.queue_timeout));
        }

        let job = self.build_job(job_name.clone(), &targets, &target);
        lifecycle.status.backup_id = Some(backup_id(self.backup));
        lifecycle.status.plan = None;
        lifecycle.status.target = Some(target.name.to_owned());
        lifecycle.status.target_uid.clone_from(&target.layout.pod_uid);
        lifecycle.status.queue_deadline = None;
        StartDecision { job: Some(job), members: Vec::new(), update: lifecycle.start_attempt(job_name) }
    }

    /// Takes the target that the Backup names, or else all that the policy backs up.
    fn choose<'a>(&self, targets: &'a Targets, passed_over: &[String]) -> Result<TargetChoice<'a>, Problem> {
        let members = if self.backup.spec.target.is_none() { members_to_try(targets, passed_over) } else { Vec::new() };
        let chosen: Vec<&Target> = match &self.backup.spec.target {
            Some(name) => targets.all.iter().filter(|target| target.name == *name).collect(),
            None if members.is_empty() => targets.chosen(),
            None => vec![members[0]],
        };
        if chosen.len() > 1 {
            return Ok(TargetChoice::Several(chosen));
        }
        let target = *chosen.first().ok_or_else(|| self.no_match())?;
        let layout = target.layout.as_ref().map_err(Problem::clone)?;
        let placement = target.placement.as_ref().ok_or_else(|| self.no_match())?;
        Ok(TargetChoice::One(ReadyTarget {
            name: &target.name,
            has_other_member: members.len() > 1,
            placement,
            layout,
        }))
    }

    fn no_match(&self) -> Problem {
        let name = self.backup.spec.target.as_deref().unwrap_or_default();
        let cause = format!("the policy matches nothing named {name}");
        Problem::transient(StatusReason::NoMatch, cause, "name one of the targets in the policy's status")
    }

    fn start_members(&self, lifecycle: Lifecycle<BackupStatus>, targets: &[&Target]) -> StartDecision {
        let update = members::start(lifecycle, self.backup, targets);
        let members = update.status.members.iter().map(|member| members::build_backup(self.backup, member)).collect();
        StartDecision { job: None, members, update }
    }

    fn build_job(&self, job_name: String, targets: &Targets, target: &ReadyTarget) -> Job {
        let known = self.policy.status.as_ref().map(|status| status.clusters.as_slice()).unwrap_or_default();
        let job = BackupJob {
            backup: self.backup,
            backup_id: &backup_id(self.backup),
            known_system_ids: &clusters::expected_system_ids(known, self.backup.spec.target.as_deref()),
            other_system_ids: &clusters::system_ids_of_other_targets(known, targets, target.name),
            has_other_member: target.has_other_member,
            policy_spec: &self.policy.spec,
            settings: &targets.settings,
            placement: target.placement,
            layout: target.layout,
            config: self.config,
        };
        job.build(job_name)
    }
}

/// Of one cluster's members, gives those that are ready and have not proved to be too far behind.
fn members_to_try<'a>(targets: &'a Targets, passed_over: &[String]) -> Vec<&'a Target> {
    let ready_members = targets.all.iter().filter(|target| targets.one_cluster && target.layout.is_ok());
    ready_members.filter(|target| !passed_over.contains(&target.name)).collect()
}

/// The deadline is set when the wait begins.
fn wait_in_queue(
    mut lifecycle: Lifecycle<BackupStatus>,
    limit: &ReachedLimit,
    timeout: SignedDuration,
) -> StatusUpdate<BackupStatus> {
    let deadline = lifecycle.status.queue_deadline.get_or_insert(clock::to_api(lifecycle.now + timeout));
    if clock::from_api(deadline) <= lifecycle.now {
        let cause = format!("it has waited too long for its turn, since {limit}");
        let hint = "raise the chart's limits on backups, spread the schedules out, or raise queueTimeout";
        return lifecycle.fail(Problem::stalled(StatusReason::QueueTimedOut, cause, hint));
    }
    lifecycle.stay(Health::Working { reason: StatusReason::Queued, message: format!("waiting, since {limit}") })
}

/// The backup's ID in the repository. It follows from the object, so that every attempt has the same one.
fn backup_id(backup: &Backup) -> String {
    let created_at = clock::created_at(backup);
    let uid_hash = names::short_hash(&backup.uid().unwrap_or_default());
    format!("{}-{uid_hash}", created_at.strftime("%Y%m%dT%H%M%SZ"))
}
