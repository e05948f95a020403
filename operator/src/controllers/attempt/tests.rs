//! Tables of what the cluster can show of an attempt, and the verdict on each.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::judge::{Attempt, AttemptVerdict};
use crate::testing::{
    CREATED, backup_event, container_status, ended_with, error_event, in_state, job, patched, pod, restore_event,
    seconds_later,
};

fn without_pod() -> Attempt {
    Attempt { job: Some(job(json!({}))), ..Attempt::default() }
}

fn with_pod(patch: Value) -> Attempt {
    Attempt { pod: Some(pod("attempt", patch)), ..without_pod() }
}

fn waiting(reason: &str) -> Attempt {
    with_pod(in_state(json!({"waiting": {"reason": reason, "message": "why"}})))
}

fn exited(exit_code: i32, message: &str) -> Attempt {
    with_pod(in_state(json!({"terminated": {"exitCode": exit_code, "message": message}})))
}

fn reported(event: Value) -> Attempt {
    with_pod(in_state(ended_with(1, event)))
}

/// A drill whose init container is in `state`, and whose main container waits.
fn restoring(state: Value) -> Attempt {
    let init_container = json!({"status": {"initContainerStatuses": [container_status("restore", state)]}});
    with_pod(patched(in_state(json!({"waiting": {}})), init_container))
}

impl Attempt {
    fn with_job_condition(self, type_: &str, status: &str, reason: &str) -> Self {
        let condition = json!({"type": type_, "status": status, "reason": reason});
        Self { job: Some(job(json!({"status": {"conditions": [condition]}}))), ..self }
    }

    fn with_event(mut self, second: i64, reason: &str, message: &str) -> Self {
        let about = json!({"metadata": {}, "involvedObject": {}, "lastTimestamp": seconds_later(second)});
        self.cluster_events.push(patched(about, json!({"reason": reason, "message": message})));
        self
    }
}

/// Each row has the seconds since the Job was created, and the start of the verdict in words.
#[track_caller]
fn assert_verdicts<const ROWS: usize>(table: [(Attempt, i64, &str); ROWS]) {
    for (row, (attempt, seconds, expected)) in table.into_iter().enumerate() {
        let verdict = match attempt.judge(SignedDuration::from_mins(10), seconds_later(seconds)) {
            AttemptVerdict::Starting { obstacle: None } => "starting".to_owned(),
            AttemptVerdict::Starting { obstacle: Some(problem) } => {
                format!("waits, {}: {}", problem.reason, problem.message)
            }
            AttemptVerdict::Running => "running".to_owned(),
            AttemptVerdict::Succeeded(_) => "succeeded".to_owned(),
            AttemptVerdict::Failed(problem) => format!("{:?}, {}: {}", problem.kind, problem.reason, problem.message),
        };
        assert!(verdict.starts_with(expected), "row {row}: {verdict}");
    }
}

#[test]
fn a_pod_may_take_until_the_start_timeout() {
    let restored = || restoring(json!({"terminated": {"exitCode": 0, "finishedAt": seconds_later(1000)}}));
    assert_verdicts([
        (without_pod(), 599, "starting"),
        (without_pod(), 600, "Stalled, StartTimedOut: gave up after 10m: the pod is still pending"),
        (waiting("ContainerCreating"), 599, "starting"),
        (waiting("CreateContainerConfigError"), 599, "waits, SecretMissing: the pod cannot start: why"),
        (waiting("CreateContainerConfigError"), 600, "Stalled, SecretMissing: gave up after 10m"),
        (with_pod(in_state(json!({"running": {}}))), 36_000, "running"),
        (restoring(json!({"running": {}})), 36_000, "running"),
        (restored(), 1599, "starting"),
        (restored(), 1600, "Stalled, StartTimedOut"),
    ]);
}

#[test]
fn what_is_in_the_way_is_named() {
    let with_condition = |type_: &str, status: &str| {
        let condition = json!({"type": type_, "status": status, "message": "no room. preemption: not helpful"});
        let container = json!({"name": "tiptoe", "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}});
        with_pod(json!({"spec": {"containers": [container]}, "status": {"conditions": [condition]}}))
    };
    let creating = || waiting("ContainerCreating");
    assert_verdicts([
        (waiting("ErrImagePull"), 0, "waits, ImageUnavailable"),
        (waiting("CreateContainerError"), 0, "waits, ContainerFailed"),
        (restoring(json!({"waiting": {"reason": "InvalidImageName"}})), 0, "waits, ImageUnavailable"),
        (
            with_condition("PodScheduled", "False"),
            0,
            "waits, Unschedulable: the pod (cpu 10m, memory 64Mi) cannot be scheduled: no room. Hint:",
        ),
        (with_condition("PodScheduled", "True"), 0, "starting"),
        (with_condition("Ready", "False"), 0, "starting"),
        (creating().with_event(0, "FailedAttachVolume", "busy"), 0, "waits, MountFailed"),
        (
            creating().with_event(2, "FailedMount", "newer").with_event(1, "FailedMount", "older"),
            0,
            "waits, MountFailed: the pod cannot mount a volume: newer",
        ),
        (creating().with_event(0, "DNSConfigForming", "other"), 0, "starting"),
        (
            without_pod().with_event(0, "FailedCreate", "quota"),
            0,
            "waits, PodRefused: the cluster refuses the pod: quota",
        ),
        (without_pod().with_event(0, "FailedCreate", "violates PodSecurity"), 0, "Stalled, PodSecurityRefused: the"),
        (without_pod().with_event(0, "Other", "violates PodSecurity"), 0, "starting"),
    ]);
}

#[test]
fn a_result_outranks_all_else_and_a_deadline_outranks_an_error() {
    let past_deadline = |attempt: Attempt| attempt.with_job_condition("FailureTarget", "True", "DeadlineExceeded");
    assert_verdicts([
        (reported(restore_event()), 0, "succeeded"),
        (past_deadline(reported(backup_event())), 0, "succeeded"),
        (past_deadline(reported(error_event("Terminated"))), 0, "Stalled, TimedOut"),
        (reported(error_event("LoginFailed")), 0, "Stalled, LoginFailed: m. Hint: h"),
        (reported(error_event("BucketUnreachable")), 0, "Transient, BucketUnreachable"),
        (restoring(ended_with(1, error_event("KeyWrong"))), 0, "Stalled, KeyWrong"),
        (restoring(ended_with(0, restore_event())), 0, "starting"),
    ]);
}

#[test]
fn a_lost_pod_earns_another_attempt_and_a_crash_does_not() {
    let deleted =
        || with_pod(patched(in_state(json!({"running": {}})), json!({"metadata": {"deletionTimestamp": CREATED}})));
    let in_phase = |phase: &str| with_pod(json!({"status": {"phase": phase, "reason": "Evicted", "message": "full"}}));
    let out_of_memory = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
    let long_output = "a".repeat(100) + "b" + &"c".repeat(599);
    assert_verdicts([
        (Attempt::default(), 0, "Transient, PodLost: the Job was deleted"),
        (without_pod().with_job_condition("Complete", "True", ""), 0, "Transient, PodLost: the pod went away"),
        (without_pod().with_job_condition("Failed", "True", "BackoffLimitExceeded"), 0, "Transient, PodLost"),
        (without_pod().with_job_condition("Failed", "False", ""), 0, "starting"),
        (without_pod().with_job_condition("Suspended", "True", ""), 0, "starting"),
        (in_phase("Failed"), 0, "Transient, PodLost: the node stopped the pod: Evicted: full"),
        (in_phase("Pending"), 0, "starting"),
        (deleted().with_job_condition("Failed", "True", ""), 120, "running"),
        (deleted(), 121, "Transient, PodLost: the pod's node stopped answering"),
        (with_pod(in_state(out_of_memory)), 0, "Stalled, OutOfMemory"),
        (exited(0, "gone"), 0, "Transient, PodLost: the sidecar exited with code 0: gone"),
        (exited(128, "panic"), 0, "Stalled, SidecarCrashed"),
        (exited(129, "signal"), 0, "Transient, PodLost"),
        (exited(1, &long_output), 0, "Stalled, SidecarCrashed: the sidecar exited with code 1: bc"),
    ]);
}
