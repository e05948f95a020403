//! Observing a policy's shippers, the pods that store its databases' WAL, and creating and deleting them as decided.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use tiptoe_crds::policy::BackupPolicy;

use super::decide::{ShippingDecision, ShippingInputs, is_shipping_enabled};
use super::replacement::SHORT_GRACE_SECONDS;
use super::reports::ReportReader;
use crate::cluster::names::{self, SHIPPER_LABEL};
use crate::cluster::requests;
use crate::controllers::context::ControllerContext;
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;
use crate::target::Targets;

/// Returns the decision that it has applied, for the caller to write to the policy's status.
pub async fn reconcile(
    context: &ControllerContext,
    reports: &ReportReader,
    policy: &BackupPolicy,
    targets: &Result<Targets, Problem>,
) -> kube::Result<ShippingDecision> {
    let may_have_shippers = policy.status.as_ref().is_some_and(|status| status.wal.is_some());
    if !is_shipping_enabled(policy) && !may_have_shippers {
        return Ok(ShippingDecision::default());
    }
    let api = context.api_beside::<Pod>(policy);
    let pods = list_shipper_pods(&api, policy).await?;
    let shippers = reports.read_all(&api, pods).await;

    let earlier_figures = context.metrics.wal_figures(policy);
    let inputs = ShippingInputs {
        policy,
        targets,
        shippers: &shippers,
        earlier_figures: earlier_figures.as_ref(),
        config: &context.config,
        now: Timestamp::now(),
    };
    let mut decision = inputs.decide();

    for pod in &decision.pods_to_create {
        if let Some(refusal) = requests::create_or_explain(&api, pod, StatusReason::PodRefused).await? {
            decision.problem = Some(refusal);
        }
    }
    for name in &decision.pods_to_hurry {
        requests::delete_if_present(&api, name, &DeleteParams::default().grace_period(SHORT_GRACE_SECONDS)).await?;
    }
    for name in &decision.pods_to_delete {
        requests::delete_if_present(&api, name, &DeleteParams::default()).await?;
    }
    context.metrics.set_wal_figures(policy, decision.figures.clone());
    Ok(decision)
}

async fn list_shipper_pods(api: &Api<Pod>, policy: &BackupPolicy) -> kube::Result<Vec<Pod>> {
    let selector = format!("{SHIPPER_LABEL}={}", policy.uid().unwrap_or_default());
    let listed = api.list(&ListParams::default().labels(&selector).match_any()).await?;
    Ok(listed.into_iter().filter(|pod| names::is_owned_by(pod, policy)).collect())
}
