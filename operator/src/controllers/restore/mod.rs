//! The `Restore` controller. Each Restore stands alone, so one that fails holds up no other.

mod decide;

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::events::EventType;
use kube::runtime::watcher::Config as Watch;
use tiptoe_crds::policy::BackupPolicy;
use tiptoe_crds::restore::Restore;

use self::decide::{Case, Decision};
use super::context::{Context, log_watch_error, on_api_error};
use super::run::{self, POLL, observe};
use crate::cluster::names::{self, RUN_LABEL};
use crate::reporting::problem::Problem;
use crate::reporting::{clock, status};
use crate::{target, workload};

pub async fn controller(context: Arc<Context>, scope: Option<&str>) {
    Controller::new(context.within::<DeserializeGuard<Restore>>(scope), Watch::default())
        .owns(context.within::<PartialObjectMeta<Job>>(scope), Watch::default().labels(RUN_LABEL))
        .with_config(
            kube::runtime::controller::Config::default().concurrency(8).debounce(std::time::Duration::from_millis(500)),
        )
        .run(reconcile, on_api_error, context)
        .for_each(log_watch_error)
        .await;
}

async fn reconcile(cached: Arc<DeserializeGuard<Restore>>, context: Arc<Context>) -> kube::Result<Action> {
    // Read afresh: a stale status could restore a second time, over a database that has since started.
    let Some(restore) = context.api::<Restore>(&*cached).get_opt(&cached.name_any()).await? else {
        return Ok(Action::await_change());
    };
    let (jobs, previous) = (run::jobs_of(&context, &restore).await?, restore.status.clone().unwrap_or_default());
    let Decision { status, health } = match decide(&context, &restore, &jobs).await? {
        Some(decision) => decision,
        None if previous.phase.is_final() => {
            return run::delete_all_but(&context, &jobs, &None).await.map(|()| Action::await_change());
        }
        None => return Ok(Action::requeue(POLL)),
    };
    if status != previous {
        status::write(&context, &restore, &status).await?;
        for warning in status.warnings.iter().filter(|warning| !previous.warnings.contains(warning)) {
            context.publish(&restore, EventType::Warning, &warning.reason, &warning.message).await;
        }
        health.announce(&context, &restore, &previous.conditions).await;
    }
    run::delete_all_but(&context, &jobs, &status.job_name).await.map(|()| Action::requeue(POLL))
}

async fn decide(context: &Context, restore: &Restore, jobs: &[Job]) -> kube::Result<Option<Decision>> {
    let case = Case { restore, now: Timestamp::now() };
    let status = case.status();
    if let Some(cancelled) = run::cancellation(restore).filter(|_| !status.phase.is_final()) {
        return Ok(Some(case.fail(status, cancelled)));
    }
    if status.phase.is_final() || status.retry_time.as_ref().is_some_and(|time| clock::from_api(time) > case.now) {
        return Ok(None);
    }
    if status.job_name.is_some() {
        let job = jobs.iter().find(|job| job.metadata.name == status.job_name).cloned();
        return Ok(Some(case.follow(&observe::attempt(context, job, status.progress.is_none()).await?)));
    }
    let name = names::child(restore, &(status.attempts + 1).to_string());
    let refusal = match build(context, restore, name.clone()).await? {
        Ok(job) => run::create(context, &job).await?,
        Err(problem) => Some(problem),
    };
    Ok(Some(refusal.map_or_else(|| case.started(name), |problem| case.blocked(problem))))
}

async fn build(context: &Context, restore: &Restore, name: String) -> kube::Result<Result<Job, Problem>> {
    let mut policy = None;
    if let Some(wanted) = &restore.spec.policy_ref {
        policy = context.api::<BackupPolicy>(restore).get_opt(&wanted.name).await?;
        if policy.is_none() {
            let cause = format!("there is no BackupPolicy {} in this namespace", wanted.name);
            return Ok(Err(Problem::transient("PolicyNotFound", cause, "create it, or give storage in a new Restore")));
        }
    }
    let account = workload::restore::service_account(restore, policy.as_ref());
    let allowed = target::check_service_account(account, target::opted_in(context, restore, account).await?);
    let is_restricted = context.surroundings.pod_security(restore).is_some_and(|level| level == "restricted");
    Ok(allowed.and_then(|()| workload::restore::build(name, restore, policy.as_ref(), is_restricted, &context.config)))
}
