//! Watching Backups, and creating what a Backup needs: a Job, or a member Backup for each of several databases.

use std::sync::Arc;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::core::DeserializeGuard;
use kube::runtime::controller::{Action, Controller};
use tiptoe_crds::backup::{Backup, BackupStatus, Member};
use tiptoe_crds::policy::BackupPolicy;

use super::members;
use super::start::{BackupStart, StartDecision};
use crate::cluster::{pods, requests};
use crate::controllers::admission::BackupStore;
use crate::controllers::attempt::jobs;
use crate::controllers::context::{ControllerContext, WatchScope, log_watch_error, retry_after_api_error};
use crate::controllers::discovery;
use crate::controllers::lifecycle::{self, JobOwner, Lifecycle, StatusUpdate};
use crate::reporting::clock;
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;
use crate::settings::config::OperatorConfig;
use crate::settings::{DEFAULT_START_TIMEOUT, PolicySettings};

pub struct BackupController {
    controller: Controller<DeserializeGuard<Backup>>,
    context: Arc<ControllerContext>,
}

impl BackupController {
    /// From now on the limits on running backups count those in `scope`. Nothing is watched until [`Self::run`].
    pub fn new(context: Arc<ControllerContext>, scope: WatchScope) -> Self {
        let controller = lifecycle::new_controller::<Backup>(&context, scope);
        context.admission.add_store(controller.store());
        Self { controller, context }
    }

    pub fn store(&self) -> BackupStore {
        self.controller.store()
    }

    /// Reconciles Backups until the process ends.
    pub async fn run(self) {
        self.controller.run(reconcile, retry_after_api_error, self.context).for_each(log_watch_error).await;
    }
}

async fn reconcile(cached: Arc<DeserializeGuard<Backup>>, context: Arc<ControllerContext>) -> kube::Result<Action> {
    context.admission.wait_until_ready().await;
    if cached.0.as_ref().is_ok_and(|backup| must_stay_queued(&context, backup)) {
        return Ok(Action::requeue(jobs::POLL_INTERVAL));
    }
    lifecycle::reconcile(&context, &cached).await
}

/// A thousand Backups may be waiting, so this is answered without asking the API server.
fn must_stay_queued(context: &ControllerContext, backup: &Backup) -> bool {
    let Some(status) = &backup.status else { return false };
    let Some(node) = &status.node else { return false };
    let is_in_time =
        status.queue_deadline.as_ref().is_some_and(|deadline| clock::from_api(deadline) > Timestamp::now());
    lifecycle::is_queued(&status.conditions)
        && is_in_time
        && !lifecycle::is_cancel_requested(backup)
        && context.admission.reached_limit(backup, node, &context.config).is_some()
}

impl JobOwner for Backup {
    const CONCURRENCY: u16 = 16;

    async fn start(
        &self,
        context: &ControllerContext,
        mut lifecycle: Lifecycle<BackupStatus>,
        own_jobs: &[Job],
    ) -> kube::Result<StatusUpdate<BackupStatus>> {
        if !lifecycle.status.members.is_empty() {
            let found = fetch_members(context, self, &lifecycle.status.members).await?;
            return Ok(members::follow(lifecycle, &found));
        }
        let Some(policy) = fetch_policy(context, self).await? else {
            return Ok(lifecycle.block(policy_not_found(&self.spec.policy_ref.name)));
        };
        lifecycle.start_timeout = start_timeout(&policy, &context.config);
        let targets = discovery::find_targets(context, &policy).await?;
        let start = BackupStart { backup: self, policy: &policy, own_jobs, config: &context.config };
        let decision = start.decide(lifecycle, targets, |node| context.admission.admit(self, node, &context.config));
        apply(context, self, decision).await
    }

    async fn fetch_start_timeout(&self, context: &ControllerContext) -> kube::Result<SignedDuration> {
        match fetch_policy(context, self).await? {
            Some(policy) => Ok(start_timeout(&policy, &context.config)),
            None => Ok(DEFAULT_START_TIMEOUT),
        }
    }

    /// A sidecar that waits for its store would keep the database's volume on this node for minutes.
    async fn find_interruption(&self, context: &ControllerContext) -> kube::Result<Option<Problem>> {
        let Some(BackupStatus { target: Some(name), target_uid: uid @ Some(_), .. }) = &self.status else {
            return Ok(None);
        };
        // The operator's role lets it list pods, and not get them.
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let found = context.api_beside::<Pod>(self).list(&named).await?;
        if found.iter().any(|pod| pod.metadata.uid == *uid && !pods::has_ended(pod)) {
            return Ok(None);
        }
        let cause = format!("the database's pod {name} is gone");
        Ok(Some(Problem::transient(StatusReason::SourceNotReady, cause, "the next attempt looks for it anew")))
    }

    /// Deletes the member Backups that have not ended.
    async fn stop_dependents(&self, context: &ControllerContext) -> kube::Result<()> {
        let Some(status) = &self.status else { return Ok(()) };
        let backups = context.api_beside::<Backup>(self);
        for member in &status.members {
            if !member.phase.is_final() {
                requests::delete_if_present(&backups, &member.backup, &DeleteParams::background()).await?;
            }
        }
        Ok(())
    }
}

/// Creates what was decided, and returns the status to write. That is another if the cluster refuses the Job.
async fn apply(
    context: &ControllerContext,
    backup: &Backup,
    decision: StartDecision,
) -> kube::Result<StatusUpdate<BackupStatus>> {
    for member in &decision.members {
        requests::create_if_absent(&context.api_beside(backup), member).await?;
    }
    if let Some(job) = &decision.job
        && let Some(refusal) = jobs::create(context, job).await?
    {
        let mut not_started = Lifecycle::new(backup, Timestamp::now());
        not_started.status.policy_generation = decision.update.status.policy_generation;
        return Ok(not_started.block(refusal));
    }
    Ok(decision.update)
}

async fn fetch_policy(context: &ControllerContext, backup: &Backup) -> kube::Result<Option<BackupPolicy>> {
    context.api_beside::<BackupPolicy>(backup).get_opt(&backup.spec.policy_ref.name).await
}

/// Gives the Backups of those members that still exist.
async fn fetch_members(context: &ControllerContext, parent: &Backup, members: &[Member]) -> kube::Result<Vec<Backup>> {
    let backups = context.api_beside::<Backup>(parent);
    let mut found = Vec::new();
    for member in members {
        if let Some(backup) = backups.get_opt(&member.backup).await? {
            found.push(backup);
        }
    }
    Ok(found)
}

/// A policy with a mistake in it has the default.
fn start_timeout(policy: &BackupPolicy, config: &OperatorConfig) -> SignedDuration {
    PolicySettings::resolve(&policy.spec, config).map_or(DEFAULT_START_TIMEOUT, |settings| settings.start_timeout)
}

fn policy_not_found(name: &str) -> Problem {
    let cause = format!("there is no BackupPolicy {name} in this namespace");
    Problem::transient(StatusReason::PolicyNotFound, cause, "create it, or name another in a new Backup")
}
