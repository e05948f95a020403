//! The `Backup` controller: one Job an attempt, its result recorded before the Job is deleted.

mod attempt;
mod decide;
mod observe;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::events::EventType;
use kube::runtime::reflector::Store;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use tiptoe_crds::backup::{Backup, BackupStatus};
use tiptoe_crds::policy::BackupPolicy;

use self::decide::{Case, Decision};
use crate::context::{Context, on_api_error, status_code, tolerating};
use crate::names::BACKUP_LABEL;
use crate::problem::Problem;
use crate::settings::{DEFAULT_START_TIMEOUT, Settings};
use crate::{clock, status, target};

/// Progress comes from a log, which cannot be watched.
const POLL: Duration = Duration::from_secs(3);

/// A guard, so that one malformed object cannot stop the watch.
pub type Backups = Store<DeserializeGuard<Backup>>;

pub fn controller(context: Arc<Context>) -> (Backups, impl Future<Output = ()>) {
    let client = &context.client;
    let controller = Controller::new(Api::<DeserializeGuard<Backup>>::all(client.clone()), watcher::Config::default())
        .owns(Api::<PartialObjectMeta<Job>>::all(client.clone()), watcher::Config::default().labels(BACKUP_LABEL))
        .with_config(controller::Config::default().concurrency(16).debounce(Duration::from_millis(500)))
        .shutdown_on_signal();
    (controller.store(), controller.run(reconcile, on_api_error, context).for_each(crate::context::log_watch_error))
}

async fn reconcile(cached: Arc<DeserializeGuard<Backup>>, context: Arc<Context>) -> kube::Result<Action> {
    // Read afresh: acting on a stale status could start a Job for an attempt that has ended.
    let Some(backup) = context.api::<Backup>(&*cached).get_opt(&cached.name_any()).await? else {
        return Ok(Action::await_change());
    };
    let jobs = context.api::<Job>(&backup);
    let selector = format!("{BACKUP_LABEL}={}", backup.uid().unwrap_or_default());
    let existing = jobs.list(&ListParams::default().labels(&selector)).await?.items;

    let mut status = backup.status.clone().unwrap_or_default();
    if let Some(decision) = decide(&context, &backup, &status, &existing).await? {
        status = apply(&context, &backup, decision).await?;
    }
    // A finished pod blocks deleting the database's PVC, so it goes as soon as its result is recorded.
    for job in existing.iter().filter(|job| job.metadata.name != status.job_name) {
        tolerating(404, jobs.delete(&job.name_any(), &DeleteParams::background()).await)?;
    }
    Ok(if status.phase.is_final() { Action::await_change() } else { Action::requeue(POLL) })
}

async fn decide(
    context: &Context,
    backup: &Backup,
    status: &BackupStatus,
    jobs: &[Job],
) -> kube::Result<Option<Decision>> {
    let now = Timestamp::now();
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
        case.start(&policy, target::find(context, &policy).await?, &context.config)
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
        && let Err(error) = tolerating(409, context.api(backup).create(&PostParams::default(), job).await)
    {
        let (cause, hint) =
            (format!("the cluster refuses the Job: {error}"), "check podLabels, quotas and admission rules");
        let problem = match status_code(&error) {
            Some(400 | 422) => Problem::stalled("JobRefused", cause, hint),
            Some(403) => Problem::transient("JobRefused", cause, hint),
            _ => return Err(error),
        };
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
