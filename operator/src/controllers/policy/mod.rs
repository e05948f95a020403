//! The `BackupPolicy` controller: it shows the plan, creates Backups and drills when they are due, and keeps shippers running.

mod decide;
mod drill;
pub mod retention;
mod shipping;
#[cfg(test)]
mod shipping_tests;
#[cfg(test)]
mod tests;
mod windows;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{DeleteParams, PostParams};
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::events::EventType;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Config as Watch;
use kube::{Api, ResourceExt};
use tiptoe_crds::backup::Backup;
use tiptoe_crds::policy::{BackupPolicy, PolicyStatus};

use self::decide::Moment;
use super::backup::Backups;
use super::context::{Context, log_watch_error, on_api_error, tolerating};
use super::run;
use crate::cluster::names;
use crate::reporting::status::{self, Health};
use crate::target;

/// Pods and nodes are watched. These problems lie elsewhere, so a policy that has one looks again sooner.
const UNWATCHED: [&str; 3] = ["PodSecurityRefused", "ServiceAccountNotAllowed", "ServiceAccountNotFound"];
const RECHECK_SOON: Duration = Duration::from_secs(15);
const RECHECK: Duration = Duration::from_secs(300);
/// What shippers say cannot be watched either.
const POLL_SHIPPERS: Duration = Duration::from_secs(15);
const POLL_TROUBLED_SHIPPERS: Duration = Duration::from_secs(5);

type Guarded = DeserializeGuard<BackupPolicy>;

pub async fn controller(context: Arc<Context>, scope: Option<&str>, backups: Backups) {
    // Without the Backups, a policy could start a second one beside a running one.
    if backups.wait_until_ready().await.is_err() {
        return;
    }
    let client = &context.client;
    let controller = Controller::new(context.within::<Guarded>(scope), Watch::default());
    let (for_pods, for_nodes) = (controller.store(), controller.store());
    context.metrics.watch(controller.store());
    controller
        .watches(context.within::<DeserializeGuard<Backup>>(scope), Watch::default(), |backup| {
            let backup = backup.0.ok()?;
            Some(ObjectRef::new(&backup.spec.policy_ref.name).within(&backup.namespace()?))
        })
        // Only metadata is watched and none of it is kept, so other people's pods cost no memory.
        .watches(context.within::<PartialObjectMeta<Pod>>(scope), Watch::default(), move |pod| {
            concerned(&for_pods, |policy| {
                policy.metadata.namespace == pod.metadata.namespace
                    && (target::selects(&policy.spec.source.pod_selector, pod.labels())
                        || names::is_owned_by(&pod, policy)
                        || targets(policy).any(|target| Some(&target.name) == pod.metadata.name.as_ref()))
            })
        })
        .watches(Api::<PartialObjectMeta<Node>>::all(client.clone()), Watch::default(), move |node| {
            concerned(&for_nodes, |policy| {
                target::selects(&policy.spec.source.node_selector, node.labels())
                    || targets(policy).any(|target| target.node == node.metadata.name)
            })
        })
        // The pause also lets the store of Backups catch up with the event that set this off.
        .with_config(controller::Config::default().concurrency(16).debounce(Duration::from_millis(300)))
        .run(|policy, context| reconcile(policy, context, backups.clone()), on_api_error, context.clone())
        .for_each(log_watch_error)
        .await;
}

fn targets(policy: &BackupPolicy) -> impl Iterator<Item = &tiptoe_crds::policy::TargetStatus> {
    policy.status.iter().flat_map(|status| &status.targets)
}

fn concerned(policies: &Store<Guarded>, test: impl Fn(&BackupPolicy) -> bool) -> Vec<ObjectRef<Guarded>> {
    policies
        .state()
        .iter()
        .filter(|policy| policy.0.as_ref().is_ok_and(&test))
        .map(|policy| ObjectRef::from_obj(&**policy))
        .collect()
}

async fn reconcile(guarded: Arc<Guarded>, context: Arc<Context>, backups: Backups) -> kube::Result<Action> {
    let policy = match &guarded.0 {
        Ok(policy) => policy,
        Err(invalid) => {
            context.publish(&*guarded, EventType::Warning, "InvalidSpec", &invalid.error).await;
            return Ok(Action::await_change());
        }
    };
    if policy.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    // Read afresh: by a stale status, a drill's Job would be taken for lost or left over.
    let fresh = if policy.spec.drill.is_some() {
        context.api::<BackupPolicy>(policy).get_opt(&policy.name_any()).await?
    } else {
        None
    };
    let policy = fresh.as_ref().unwrap_or(policy);
    let targets = target::find(&context, policy).await?;
    let shipping = shipping::reconcile(&context, policy, &targets).await?;
    let mut next = policy.clone();
    next.status.get_or_insert_default().wal = shipping.status.clone();
    let all = backups.state();
    let own: Vec<&Backup> =
        all.iter().filter_map(|backup| backup.0.as_ref().ok()).filter(|b| belongs_to(b, policy)).collect();
    let (now, spread) = (Timestamp::now(), SignedDuration::from_secs(context.config.start_spread.into()));
    let moment = Moment { now, spread, gaps: &shipping.gaps, shipping_problem: shipping.problem.as_ref() };
    let mut decision = decide::decide(&next, &targets, &own, moment);
    let drill = drill::reconcile(&context, policy, &decision.status, &targets).await?;
    let previous = policy.status.as_ref().map_or(&[][..], |status| &status.conditions);
    decision.status.drill = drill.status.clone();
    add_conditions(&mut decision.status, previous, &shipping, &drill, now);

    let api = context.api::<Backup>(policy);
    if let Some(backup) = &decision.create {
        create(&context, policy, backup).await?;
    }
    for name in &decision.delete {
        tolerating(404, api.delete(name, &DeleteParams::background()).await)?;
    }
    if Some(&decision.status) != policy.status.as_ref() {
        status::write(&context, policy, &decision.status).await?;
        decision.health.announce(&context, policy, previous).await;
        let is_news = |it: &&Condition| {
            !previous.iter().any(|old| (&old.type_, &old.reason, &old.message) == (&it.type_, &it.reason, &it.message))
        };
        for it in decision
            .status
            .conditions
            .iter()
            .filter(|it| [SHIPPING, DRILL, retention::AT_RISK].contains(&&*it.type_))
            .filter(is_news)
        {
            let is_well = it.status == "True" && it.type_ != retention::AT_RISK;
            let type_ = if is_well || it.reason == "Starting" { EventType::Normal } else { EventType::Warning };
            context.publish(policy, type_, &it.reason, &it.message).await;
        }
    }
    run::delete_all_but(&context, &drill.jobs, &drill.status.and_then(|it| it.job_name)).await?;

    let recheck = match (&decision.health, &shipping) {
        (_, shipping::Decision { problem: Some(_), .. }) if targets.is_ok() => POLL_TROUBLED_SHIPPERS,
        (Health::Troubled(problem), _) if UNWATCHED.contains(&&*problem.reason) => RECHECK_SOON,
        (_, shipping::Decision { status: Some(_), .. }) => POLL_SHIPPERS,
        _ => RECHECK,
    };
    let waits = decision
        .wake
        .into_iter()
        .chain(drill.wake)
        .map(|at| at.duration_since(Timestamp::now()).try_into().unwrap_or_default());
    Ok(Action::requeue(waits.fold(recheck, Duration::min)))
}

const SHIPPING: &str = "WalShipping";
const DRILL: &str = "DrillPassed";

fn add_conditions(
    status: &mut PolicyStatus,
    previous: &[Condition],
    shipping: &shipping::Decision,
    drill: &drill::Decision,
    now: Timestamp,
) {
    let mut add = |type_, is_true, reason: &str, message: &str| {
        status.conditions.push(status::condition(
            previous,
            (type_, is_true),
            (reason, message),
            status.observed_generation,
            now,
        ));
    };
    match (&shipping.status, &shipping.problem) {
        (None, _) => {}
        (_, Some(problem)) => add(SHIPPING, false, &problem.reason, &problem.message),
        (_, None) => add(SHIPPING, true, "Shipping", "every database's WAL is being stored"),
    }
    match (&drill.problem, drill.status.as_ref().and_then(|it| it.last_result.as_ref())) {
        (Some(problem), _) => add(DRILL, false, &problem.reason, &problem.message),
        (None, Some(result)) => add(DRILL, result.passed, &result.reason, &result.message),
        (None, None) => {}
    }
}

fn belongs_to(backup: &Backup, policy: &BackupPolicy) -> bool {
    backup.metadata.namespace == policy.metadata.namespace
        && Some(&backup.spec.policy_ref.name) == policy.metadata.name.as_ref()
        && backup.owner_references().iter().all(|owner| owner.kind != "Backup")
}

async fn create(context: &Context, policy: &BackupPolicy, backup: &Backup) -> kube::Result<()> {
    let (api, parameters) = (context.api::<Backup>(policy), PostParams::default());
    let created = match tolerating(409, api.create(&parameters, backup).await)? {
        Some(created) => created,
        None if names::is_owned_by(&api.get_metadata(&backup.name_any()).await?, policy) => return Ok(()),
        // Someone else took the name, which must not cost a backup.
        None => {
            let mut renamed = backup.clone();
            renamed.metadata.generate_name = renamed.metadata.name.take().map(|name| format!("{name}-"));
            api.create(&parameters, &renamed).await?
        }
    };
    context
        .publish(policy, EventType::Normal, "BackupCreated", &format!("created Backup {}", created.name_any()))
        .await;
    Ok(())
}
