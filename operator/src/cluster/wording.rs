//! Recognising the reasons and messages that Kubernetes itself writes.
//!
//! Kubernetes gives these facts only as text. All matching on that text is in this file, and the rest of the operator
//! branches on the types that it returns.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStateWaiting, Event as ClusterEvent};

use crate::reporting::conditions::ConditionStatus;

/// Why the Job controller takes a Job to be over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobEnd {
    DeadlineExceeded,
    /// Its pod succeeded, failed or went away.
    PodEnded,
}

/// Returns `None` while the Job is not over.
pub fn job_end(job: &Job) -> Option<JobEnd> {
    let conditions = job.status.as_ref()?.conditions.as_ref()?;
    let mut true_conditions = conditions.iter().filter(|condition| ConditionStatus::True.matches(&condition.status));
    let end = true_conditions.find(|condition| matches!(&*condition.type_, "Failed" | "FailureTarget" | "Complete"))?;
    match end.reason.as_deref() {
        Some("DeadlineExceeded") => Some(JobEnd::DeadlineExceeded),
        _ => Some(JobEnd::PodEnded),
    }
}

/// What keeps the kubelet from starting a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerStartError {
    /// A variable refers to a Secret or a key that does not exist.
    Configuration,
    Image,
    Runtime,
}

/// Returns `None` for a container that waits for another reason, such as that its pod is still being set up.
pub fn container_start_error(waiting: &ContainerStateWaiting) -> Option<ContainerStartError> {
    match waiting.reason.as_deref()? {
        "CreateContainerConfigError" => Some(ContainerStartError::Configuration),
        "CreateContainerError" => Some(ContainerStartError::Runtime),
        // The kubelet has many of these, such as ErrImagePull, ImagePullBackOff and InvalidImageName.
        reason if reason.contains("Image") => Some(ContainerStartError::Image),
        _ => None,
    }
}

pub fn was_out_of_memory(end: &ContainerStateTerminated) -> bool {
    end.reason.as_deref() == Some("OOMKilled")
}

/// Whether the Event says that a Job could not create its pod.
pub fn is_pod_creation_failure(event: &ClusterEvent) -> bool {
    event.reason.as_deref() == Some("FailedCreate")
}

/// Whether the Event says that a pod's volume could not be attached or mounted.
pub fn is_mount_failure(event: &ClusterEvent) -> bool {
    matches!(event.reason.as_deref(), Some("FailedMount" | "FailedAttachVolume"))
}

/// Whether Pod Security admission wrote this refusal of a pod.
pub fn is_pod_security_refusal(message: &str) -> bool {
    message.contains("violates PodSecurity")
}

/// Cuts off the scheduler's remarks on preemption. They only confuse, as the operator's pods never preempt.
pub fn without_preemption_remarks(scheduler_message: &str) -> &str {
    match scheduler_message.split_once(" preemption:") {
        Some((before, _remarks)) => before,
        None => scheduler_message,
    }
}
