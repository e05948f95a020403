//! Saying what keeps a pod from being created or from starting, with a remedy. Nothing here talks to the cluster.

use k8s_openapi::api::core::v1::{Event as ClusterEvent, Pod, PodCondition};

use crate::cluster::pods;
use crate::cluster::wording::{self, ContainerStartError};
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;
use crate::target::pod_security_problem;

/// Why a Job has no pod, going by the cluster's warnings about the Job.
pub fn to_creating_pod(job_events: &[ClusterEvent]) -> Option<Problem> {
    let refusal = latest_message(job_events, wording::is_pod_creation_failure)?;
    let cause = format!("the cluster refuses the pod: {refusal}");
    if wording::is_pod_security_refusal(refusal) {
        return Some(pod_security_problem(&cause));
    }
    let hint = "set resources to suit the namespace's quota and LimitRange, and check its admission rules";
    Some(Problem::transient(StatusReason::PodRefused, cause, hint))
}

/// Why a pod's container has not started, going by its status and the cluster's warnings about it.
pub fn to_starting(pod: &Pod, pod_events: &[ClusterEvent]) -> Option<Problem> {
    if let Some(condition) = pods::scheduling_failure(pod) {
        return unschedulable(pod, condition);
    }
    container_start_problem(pod).or_else(|| mount_problem(pod_events))
}

fn unschedulable(pod: &Pod, condition: &PodCondition) -> Option<Problem> {
    let container = pods::main_container_spec(pod)?;
    let requests = container.resources.as_ref()?.requests.as_ref()?;
    let requests: Vec<_> = requests.iter().map(|(resource, quantity)| format!("{resource} {}", quantity.0)).collect();
    let why = wording::without_preemption_remarks(condition.message.as_deref()?);
    let cause = format!("the pod ({}) cannot be scheduled: {why}", requests.join(", "));
    let hint = "free what is short on its node, or create the claim; a ReadWriteOncePod volume cannot be shared, \
                so use ReadWriteOnce";
    Some(Problem::transient(StatusReason::Unschedulable, cause, hint))
}

fn container_start_problem(pod: &Pod) -> Option<Problem> {
    let waiting = pods::current_state(pod)?.waiting.as_ref()?;
    let cause = format!("the pod cannot start: {}", waiting.message.as_deref().unwrap_or_default());
    let problem = match wording::container_start_error(waiting)? {
        ContainerStartError::Configuration => {
            let hint = "create the Secret, with username and password, or AWS_ACCESS_KEY_ID and \
                        AWS_SECRET_ACCESS_KEY, or name its keys in secretRef";
            Problem::transient(StatusReason::SecretMissing, cause, hint)
        }
        ContainerStartError::Image => {
            let hint = "check the chart's image values and imagePullSecrets";
            Problem::transient(StatusReason::ImageUnavailable, cause, hint)
        }
        ContainerStartError::Runtime => {
            Problem::transient(StatusReason::ContainerFailed, cause, "check the node's container runtime")
        }
    };
    Some(problem)
}

fn mount_problem(pod_events: &[ClusterEvent]) -> Option<Problem> {
    let why = latest_message(pod_events, wording::is_mount_failure)?;
    let hint = "check that the path or Secret exists, and that two pods on one node may share the volume";
    Some(Problem::transient(StatusReason::MountFailed, format!("the pod cannot mount a volume: {why}"), hint))
}

fn latest_message(events: &[ClusterEvent], is_wanted: fn(&ClusterEvent) -> bool) -> Option<&str> {
    let latest = events.iter().filter(|event| is_wanted(event)).max_by_key(|event| &event.last_timestamp)?;
    latest.message.as_deref()
}
