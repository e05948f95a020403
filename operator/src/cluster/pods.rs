//! What a pod's status says of its phase and its containers.
//!
//! The operator's pods have one main container. A drill's pod also has an init container, which restores the backup.

use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, ContainerStatus, Pod, PodCondition};
use tiptoe_api::event::Event;

use crate::reporting::conditions::ConditionStatus;

pub const MAIN_CONTAINER: &str = "tiptoe";
pub const RESTORE_CONTAINER: &str = "restore";

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

pub fn has_failed(pod: &Pod) -> bool {
    phase(pod) == Some("Failed")
}

/// Whether the pod has succeeded or failed, and so will never run again.
pub fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), Some("Succeeded" | "Failed"))
}

pub fn is_being_deleted(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

/// Whether Kubernetes has marked the pod as not ready, as it does when the node stops answering.
pub fn is_marked_not_ready(pod: &Pod) -> bool {
    false_condition(pod, "Ready").is_some()
}

/// The scheduler's condition, while it finds no node for the pod.
pub fn scheduling_failure(pod: &Pod) -> Option<&PodCondition> {
    false_condition(pod, "PodScheduled")
}

fn false_condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == type_ && ConditionStatus::False.matches(&condition.status))
}

pub fn main_container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

/// How the main container ended, if it has.
pub fn main_container_end(pod: &Pod) -> Option<&ContainerStateTerminated> {
    main_container(pod)?.state.as_ref()?.terminated.as_ref()
}

fn restore_container_state(pod: &Pod) -> Option<&ContainerState> {
    let init_containers = pod.status.as_ref()?.init_container_statuses.as_ref()?;
    init_containers.iter().find(|container| container.name == RESTORE_CONTAINER)?.state.as_ref()
}

/// How a drill's init container ended, if it has.
pub fn restore_container_end(pod: &Pod) -> Option<&ContainerStateTerminated> {
    restore_container_state(pod)?.terminated.as_ref()
}

/// The state of the container that the pod has come to: a drill's init container until it succeeds, else the main one.
pub fn current_state(pod: &Pod) -> Option<&ContainerState> {
    let main_state = main_container(pod)?.state.as_ref();
    let is_restored = restore_container_end(pod).is_some_and(|end| end.exit_code == 0);
    if is_restored { main_state } else { restore_container_state(pod).or(main_state) }
}

/// Whether the container that the pod has come to is running.
pub fn is_running(pod: &Pod) -> bool {
    current_state(pod).is_some_and(|state| state.running.is_some())
}

/// Whether the container that the pod has come to is running or has ended.
pub fn has_started(pod: &Pod) -> bool {
    current_state(pod).is_some_and(|state| state.running.is_some() || state.terminated.is_some())
}

/// The result or error that a sidecar wrote as its termination message.
pub fn termination_event(end: &ContainerStateTerminated) -> Option<Event> {
    serde_json::from_str(end.message.as_deref()?).ok()
}
