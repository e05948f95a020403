//! Asking the API server for what there is to see of one attempt: its Job's pod, and the cluster's warnings about it.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event as ClusterEvent, Pod};
use kube::api::ListParams;
use kube::{Resource, ResourceExt};

use super::judge::Attempt;
use crate::cluster::{names, pods};
use crate::controllers::context::ControllerContext;
use crate::reporting::clock;

/// `job` is `None` where the attempt's Job has been deleted.
pub async fn observe_attempt(context: &ControllerContext, job: Option<&Job>) -> kube::Result<Attempt> {
    let Some(job) = job else { return Ok(Attempt::default()) };
    let pod = find_newest_pod(context, job).await?;
    let cluster_events = match &pod {
        Some(pod) if pods::has_started(pod) => Vec::new(),
        Some(pod) => list_warnings_about(context, pod).await?,
        None => list_warnings_about(context, job).await?,
    };
    Ok(Attempt { job: Some(job.clone()), pod, cluster_events, interruption: None })
}

async fn find_newest_pod(context: &ControllerContext, job: &Job) -> kube::Result<Option<Pod>> {
    let selector = format!("batch.kubernetes.io/controller-uid={}", job.uid().unwrap_or_default());
    let mut parameters = ListParams::default().labels(&selector);
    // The API server's cache is far cheaper to ask, but a Job that has ended must not be judged by a stale pod.
    let is_active = job.status.as_ref().is_some_and(|status| status.active > Some(0) && status.conditions.is_none());
    if is_active {
        parameters = parameters.match_any();
    }
    let listed = context.api_beside::<Pod>(job).list(&parameters).await?;
    Ok(listed.into_iter().filter(|pod| names::is_owned_by(pod, job)).max_by_key(clock::created_at))
}

async fn list_warnings_about(context: &ControllerContext, object: &impl Resource) -> kube::Result<Vec<ClusterEvent>> {
    let selector = format!("involvedObject.uid={},type=Warning", object.uid().unwrap_or_default());
    let listed = context.api_beside::<ClusterEvent>(object).list(&ListParams::default().fields(&selector)).await?;
    Ok(listed.items)
}
