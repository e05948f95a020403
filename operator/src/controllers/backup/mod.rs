//! The `Backup` controller: one Job an attempt, its result recorded before the Job is deleted.

mod decide;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::events::EventType;
use kube::runtime::reflector::Store;
use kube::runtime::watcher;
use tiptoe_crds::backup::{Backup, BackupStatus};
use tiptoe_crds::policy::BackupPolicy;

use self::decide::{Case, Decision};
use super::context::{Context, on_api_error, tolerating};
use super::run::{self, POLL, observe};
use crate::cluster::names::RUN_LABEL;
use crate::reporting::problem::Problem;
use crate::reporting::{clock, status};
use crate::settings::{DEFAULT_START_TIMEOUT, Settings};
use crate::target;

/// A guard, so that one malformed object cannot stop the watch.
pub type Backups = Store<DeserializeGuard<Backup>>;

pub fn controller(context: Arc<Context>, scope: Option<&str>) -> (Backups, impl Future<Output = ()> + use<>) {
    let controller = Controller::new(context.within::<DeserializeGuard<Backup>>(scope), watcher::Config::default())
        .owns(context.within::<PartialObjectMeta<Job>>(scope), watcher::Config::default().labels(RUN_LABEL))
        .with_config(controller::Config::default().concurrency(16).debounce(std::time::Duration::from_millis(500)));
    context.admission.watch(controller.store());
    (
        controller.store(),
        controller.run(reconcile, on_api_error, context).for_each(crate::controllers::context::log_watch_error),
    )
}

/// A thousand may be waiting, so these are told without asking the API server.
fn is_still_queued(context: &Context, backup: &Backup) -> bool {
    let status =
        backup.status.as_ref().filter(|status| decide::is_queued(status) && run::cancellation(backup).is_none());
    status.and_then(|it| context.admission.ask(backup, it.node.as_ref()?, None, &context.config)).is_some()
}

async fn reconcile(cached: Arc<DeserializeGuard<Backup>>, context: Arc<Context>) -> kube::Result<Action> {
    context.admission.wait_until_ready().await;
    if cached.0.as_ref().is_ok_and(|backup| is_still_queued(&context, backup)) {
        return Ok(Action::requeue(POLL));
    }
    // Read afresh: acting on a stale status could start a Job for an attempt that has ended.
    let Some(backup) = context.api::<Backup>(&*cached).get_opt(&cached.name_any()).await? else {
        return Ok(Action::await_change());
    };
    let existing = run::jobs_of(&context, &backup).await?;

    let mut status = backup.status.clone().unwrap_or_default();
    if let Some(decision) = decide(&context, &backup, &status, &existing).await? {
        status = apply(&context, &backup, decision).await?;
    }
    run::delete_all_but(&context, &existing, &status.job_name).await?;
    Ok(if status.phase.is_final() { Action::await_change() } else { Action::requeue(POLL) })
}

async fn decide(
    context: &Context,
    backup: &Backup,
    status: &BackupStatus,
    jobs: &[Job],
) -> kube::Result<Option<Decision>> {
    let now = Timestamp::now();
    if let Some(cancelled) = run::cancellation(backup).filter(|_| !status.phase.is_final()) {
        for member in status.members.iter().filter(|member| !member.phase.is_final()) {
            tolerating(404, context.api::<Backup>(backup).delete(&member.backup, &DeleteParams::background()).await)?;
        }
        return Ok(Some(Case { backup, start_timeout: DEFAULT_START_TIMEOUT, now }.fail(status.clone(), cancelled)));
    }
    if status.phase.is_final() || status.retry_time.as_ref().is_some_and(|time| clock::from_api(time) > now) {
        return Ok(None);
    }
    let policy_name = &backup.spec.policy_ref.name;
    let policy = context.api::<BackupPolicy>(backup).get_opt(policy_name).await?;
    let settings = policy.as_ref().and_then(|policy| Settings::resolve(&policy.spec, &context.config).ok());
    let case = Case { backup, start_timeout: settings.map_or(DEFAULT_START_TIMEOUT, |s| s.start_timeout), now };

    Ok(Some(if status.job_name.is_some() {
        let job = jobs.iter().find(|job| job.metadata.name == status.job_name).cloned();
        case.follow(&observe::attempt(context, job, status.progress.is_none()).await?)
    } else if !status.members.is_empty() {
        let mut found = Vec::new();
        for member in &status.members {
            found.extend(context.api::<Backup>(backup).get_opt(&member.backup).await?);
        }
        case.gather(&found)
    } else if let Some(policy) = policy {
        let targets = target::find(context, &policy).await?;
        // A Job that is there already was let in by a leader that died before it could say so.
        let is_there = jobs.iter().any(|job| job.name_any() == decide::job_name(backup, status.attempts + 1));
        let admit = |node: &str| {
            context.admission.ask(backup, node, Some(status.attempts + 1), &context.config).filter(|_| !is_there)
        };
        case.start(&policy, targets, &context.config, admit)
    } else {
        let cause = format!("there is no BackupPolicy {policy_name} in this namespace");
        case.blocked(
            status.clone(),
            Problem::transient("PolicyNotFound", cause, "create it, or name another in a new Backup"),
        )
    }))
}

/// Creates before it records, so a crash in between only repeats a creation, which conflicts harmlessly.
async fn apply(context: &Context, backup: &Backup, mut decision: Decision) -> kube::Result<BackupStatus> {
    let previous = backup.status.clone().unwrap_or_default();
    for member in &decision.members {
        tolerating(409, context.api(backup).create(&PostParams::default(), member).await)?;
    }
    if let Some(job) = &decision.job
        && let Some(problem) = run::create(context, job).await?
    {
        let status = BackupStatus { policy_generation: decision.status.policy_generation, ..previous.clone() };
        decision =
            Case { backup, start_timeout: DEFAULT_START_TIMEOUT, now: Timestamp::now() }.blocked(status, problem);
    }

    if Some(&decision.status) != backup.status.as_ref() {
        status::write(context, backup, &decision.status).await?;
        for warning in decision.status.warnings.iter().filter(|warning| !previous.warnings.contains(warning)) {
            context.publish(backup, EventType::Warning, &warning.reason, &warning.message).await;
        }
        decision.health.announce(context, backup, &previous.conditions).await;
    }
    Ok(decision.status)
}
