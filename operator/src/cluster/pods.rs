//! What a pod's status says of its phase and its containers.
//!
//! The operator's pods have one main container. That of a drill or a Clone also has one that provides the backup:
//! an init container that restores it, or a container that serves it beside the main one.

use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateTerminated, ContainerStatus, Pod, PodCondition,
};
use tiptoe_api::event::Event;

use crate::reporting::conditions::ConditionStatus;

/// The controllers read this container's log and termination message. A service mesh may put others before it.
pub const MAIN_CONTAINER: &str = "tiptoe";
pub const RESTORE_CONTAINER: &str = "restore";
pub const INSTALL_CONTAINER: &str = "install";
/// From here on, an exit code says that the program could not be run, or that a signal killed it.
const FIRST_ABNORMAL_EXIT_CODE: i32 = 126;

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
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|container| container.name == MAIN_CONTAINER)
}

pub fn main_container_spec(pod: &Pod) -> Option<&Container> {
    pod.spec.as_ref()?.containers.iter().find(|container| container.name == MAIN_CONTAINER)
}

/// How the main container ended, if it has.
pub fn main_container_end(pod: &Pod) -> Option<&ContainerStateTerminated> {
    main_container(pod)?.state.as_ref()?.terminated.as_ref()
}

fn restore_container_state(pod: &Pod) -> Option<&ContainerState> {
    let status = pod.status.as_ref()?;
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.find(|container| container.name == RESTORE_CONTAINER)?.state.as_ref()
}

/// How the container that provides the backup ended, if it has.
pub fn restore_container_end(pod: &Pod) -> Option<&ContainerStateTerminated> {
    restore_container_state(pod)?.terminated.as_ref()
}

/// The state of the container that the pod has come to: the one that provides the backup until it succeeds, and then the
/// main one. While the two run side by side, it is the main one if that could not start or was killed.
pub fn current_state(pod: &Pod) -> Option<&ContainerState> {
    let main_state = main_container(pod)?.state.as_ref();
    let restore_state = restore_container_state(pod);
    let is_restored = restore_container_end(pod).is_some_and(|end| end.exit_code == 0);
    let is_serving = restore_state.is_some_and(|state| state.running.is_some()) && !has_restore_init_container(pod);
    // A main container that gave up by itself may have done so for the other's sake, whose own end is then near.
    let has_main_given_up = main_container_end(pod).is_some_and(|end| end.exit_code < FIRST_ABNORMAL_EXIT_CODE);
    if is_restored || (is_serving && !has_main_given_up) { main_state } else { restore_state.or(main_state) }
}

fn has_restore_init_container(pod: &Pod) -> bool {
    let mut init_containers = pod.status.iter().flat_map(|status| &status.init_container_statuses).flatten();
    init_containers.any(|container| container.name == RESTORE_CONTAINER)
}

/// Whether the main container passes its readiness probe, and the pod is not on its way out.
pub fn is_ready(pod: &Pod) -> bool {
    main_container(pod).is_some_and(|container| container.ready) && !is_marked_not_ready(pod) && !is_being_deleted(pod)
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
