//! The `BackupPolicy` controller: it shows the plan, and creates Backups when they are due.

mod decide;
mod schedule;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, PostParams};
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::events::EventType;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Config as Watch;
use kube::{Api, ResourceExt};
use tiptoe_crds::backup::Backup;
use tiptoe_crds::policy::BackupPolicy;

use crate::backup::Backups;
use crate::context::{Context, log_watch_error, on_api_error, tolerating};
use crate::status::{self, Health};
use crate::{clock, names, target};

/// Namespaces and service accounts are not watched, so a troubled policy looks again sooner.
const RECHECK_TROUBLED: Duration = Duration::from_secs(15);
const RECHECK: Duration = Duration::from_secs(300);

type Guarded = DeserializeGuard<BackupPolicy>;

pub async fn controller(context: Arc<Context>, backups: Backups) {
    // Without the Backups, a policy could start a second one beside a running one.
    if backups.wait_until_ready().await.is_err() {
        return;
    }
    let client = &context.client;
    let controller = Controller::new(Api::<Guarded>::all(client.clone()), Watch::default());
    let (for_pods, for_nodes) = (controller.store(), controller.store());
    controller
        .watches(Api::<DeserializeGuard<Backup>>::all(client.clone()), Watch::default(), |backup| {
            let backup = backup.0.ok()?;
            Some(ObjectRef::new(&backup.spec.policy_ref.name).within(&backup.namespace()?))
        })
        // Only metadata is watched and none of it is kept, so other people's pods cost no memory.
        .watches(Api::<PartialObjectMeta<Pod>>::all(client.clone()), Watch::default(), move |pod| {
            concerned(&for_pods, |policy| {
                policy.metadata.namespace == pod.metadata.namespace
                    && (target::selects(&policy.spec.source.pod_selector, pod.labels())
                        || targets(policy).any(|target| target.name == pod.name_any()))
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
        .shutdown_on_signal()
        .run(|policy, context| reconcile(policy, context, backups.clone()), on_api_error, context)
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
    let targets = target::find(&context, policy).await?;
    let all = backups.state();
    let own: Vec<&Backup> =
        all.iter().filter_map(|backup| backup.0.as_ref().ok()).filter(|b| belongs_to(b, policy)).collect();
    let decision = decide::decide(policy, &targets, &own, Timestamp::now());

    let api = context.api::<Backup>(policy);
    if let Some(backup) = &decision.create {
        create(&context, policy, backup).await?;
    }
    for name in &decision.delete {
        tolerating(404, api.delete(name, &DeleteParams::background()).await)?;
    }
    if Some(&decision.status) != policy.status.as_ref() {
        status::write(&context, policy, &decision.status).await?;
        decision
            .health
            .announce(&context, policy, policy.status.as_ref().map_or(&[], |status| &status.conditions))
            .await;
    }

    let recheck = if matches!(decision.health, Health::Troubled(_)) { RECHECK_TROUBLED } else { RECHECK };
    let next = decision.status.next_schedule_time.as_ref().map(clock::from_api);
    let until_next = next.map(|next| Duration::try_from(next.duration_since(Timestamp::now())).unwrap_or_default());
    Ok(Action::requeue(until_next.unwrap_or(recheck).min(recheck)))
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
