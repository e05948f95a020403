//! Gathering what there is to see of one attempt.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event as ClusterEvent, Pod};
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};
use tiptoe_api::event::Event;

use super::attempt::Attempt;
use crate::controllers::context::Context;
use crate::reporting::clock;

/// `from_the_start` also reads the head of the log, where the plan and the first warnings are.
pub async fn attempt(context: &Context, job: Option<Job>, from_the_start: bool) -> kube::Result<Attempt> {
    let Some(job) = job else { return Ok(Attempt::default()) };
    let (pods, job_uid) = (context.api::<Pod>(&job), job.uid().unwrap_or_default());
    let its_pods = ListParams::default().labels(&format!("batch.kubernetes.io/controller-uid={job_uid}"));
    // The API server's cache is far cheaper to ask, but a Job that has ended must not be judged by a stale pod.
    let is_active = job.status.as_ref().is_some_and(|it| it.active > Some(0) && it.conditions.is_none());
    let listed = pods.list(&if is_active { its_pods.match_any() } else { its_pods }).await?;
    let pod = listed.into_iter().filter(|pod| crate::cluster::names::is_owned_by(pod, &job)).max_by_key(clock::created);
    let (pod_name, subject) =
        pod.as_ref().map_or((String::new(), job_uid), |pod| (pod.name_any(), pod.uid().unwrap_or_default()));
    let events = context.api::<ClusterEvent>(&job);

    let mut attempt = Attempt { job: Some(job), pod, ..Attempt::default() };
    if !attempt.has_started() {
        let about_it = ListParams::default().fields(&format!("involvedObject.uid={subject},type=Warning"));
        attempt.cluster_events = events.list(&about_it).await?.items;
        return Ok(attempt);
    }
    if from_the_start {
        attempt.log = log(&pods, &pod_name, LogParams { limit_bytes: Some(64 << 10), ..LogParams::default() }).await;
    }
    attempt.log.extend(log(&pods, &pod_name, LogParams { tail_lines: Some(30), ..LogParams::default() }).await);
    Ok(attempt)
}

/// Only progress is at stake, so a kubelet that does not answer costs a few seconds and no error.
pub async fn log(pods: &Api<Pod>, name: &str, parameters: LogParams) -> Vec<Event> {
    let parameters = LogParams { container: Some("tiptoe".into()), ..parameters };
    match tokio::time::timeout(std::time::Duration::from_secs(10), pods.logs(name, &parameters)).await {
        Ok(Ok(text)) => text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect(),
        _ => {
            tracing::debug!(pod = name, "cannot read the log");
            Vec::new()
        }
    }
}
