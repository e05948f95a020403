//! Watching policies, and the Backups, pods and nodes whose changes concern one.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::controller::{self, Controller};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use tiptoe_crds::backup::Backup;
use tiptoe_crds::policy::{BackupPolicy, TargetStatus};

use super::reconcile::{GuardedPolicy, PolicyReconciler, reconcile};
use crate::cluster::names;
use crate::cluster::selectors::selects;
use crate::controllers::admission::BackupStore;
use crate::controllers::context::{ControllerContext, WatchScope, log_watch_error, retry_after_api_error};

const CONCURRENCY: u16 = 16;
/// This pause also lets the store of Backups catch up with the change that set a reconcile off.
const DEBOUNCE: Duration = Duration::from_millis(300);

/// Reconciles the policies in `scope` until the process ends. `backups` holds the Backups in the same scope.
pub async fn run(context: Arc<ControllerContext>, scope: WatchScope<'_>, backups: BackupStore) {
    // Without the Backups, a policy could start a second one beside a running one.
    if backups.wait_until_ready().await.is_err() {
        return;
    }
    let controller = Controller::new(context.api_within::<GuardedPolicy>(scope), watcher::Config::default());
    context.metrics.add_policy_store(controller.store());
    let policies_for_pods = controller.store();
    let policies_for_nodes = controller.store();

    let backup_api = context.api_within::<DeserializeGuard<Backup>>(scope);
    // Only metadata is watched and none of it is kept, so other people's pods cost no memory.
    let pod_api = context.api_within::<PartialObjectMeta<Pod>>(scope);
    let node_api = Api::<PartialObjectMeta<Node>>::all(context.client.clone());
    controller
        .watches(backup_api, watcher::Config::default(), policy_of_backup)
        .watches(pod_api, watcher::Config::default(), move |pod| {
            policies_where(&policies_for_pods, |policy| is_concerned_by_pod(policy, &pod))
        })
        .watches(node_api, watcher::Config::default(), move |node| {
            policies_where(&policies_for_nodes, |policy| is_concerned_by_node(policy, &node))
        })
        .with_config(controller::Config::default().concurrency(CONCURRENCY).debounce(DEBOUNCE))
        .run(reconcile, retry_after_api_error, Arc::new(PolicyReconciler::new(context, backups)))
        .for_each(log_watch_error)
        .await;
}

fn policy_of_backup(guarded: DeserializeGuard<Backup>) -> Option<ObjectRef<GuardedPolicy>> {
    let backup = guarded.0.ok()?;
    Some(ObjectRef::new(&backup.spec.policy_ref.name).within(&backup.namespace()?))
}

fn policies_where(
    policies: &Store<GuardedPolicy>,
    is_concerned: impl Fn(&BackupPolicy) -> bool,
) -> Vec<ObjectRef<GuardedPolicy>> {
    let stored = policies.state();
    let concerned = stored.iter().filter(|guarded| guarded.0.as_ref().is_ok_and(&is_concerned));
    concerned.map(|guarded| ObjectRef::from_obj(&**guarded)).collect()
}

/// A pod concerns a policy that selects it, that owns it, or that still lists it as a target.
fn is_concerned_by_pod(policy: &BackupPolicy, pod: &PartialObjectMeta<Pod>) -> bool {
    if policy.metadata.namespace != pod.metadata.namespace {
        return false;
    }
    selects(&policy.spec.source.pod_selector, pod.labels())
        || names::is_owned_by(pod, policy)
        || listed_targets(policy).iter().any(|target| Some(&target.name) == pod.metadata.name.as_ref())
}

/// A node concerns a policy that selects it, or that has a target on it.
fn is_concerned_by_node(policy: &BackupPolicy, node: &PartialObjectMeta<Node>) -> bool {
    selects(&policy.spec.source.node_selector, node.labels())
        || listed_targets(policy).iter().any(|target| target.node == node.metadata.name)
}

/// The databases that the policy matched when its status was last written.
fn listed_targets(policy: &BackupPolicy) -> &[TargetStatus] {
    policy.status.as_ref().map(|status| status.targets.as_slice()).unwrap_or_default()
}
