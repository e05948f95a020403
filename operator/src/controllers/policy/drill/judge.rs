//! Judging a drill from its pod. Nothing here talks to the cluster.
//!
//! The pod's init container restores a backup. Its main container then starts PostgreSQL on the result and checks it.
//! A drill has one attempt, so any failure is its result.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use tiptoe_api::event::Event;
use tiptoe_crds::drill::DrillResult;

use crate::cluster::{pods, wording};
use crate::controllers::attempt::judge::{Attempt, AttemptVerdict};
use crate::reporting::clock;
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;
use crate::settings::DEFAULT_START_TIMEOUT;

/// The drill's script exits with this when a check has failed.
const CHECKS_FAILED_EXIT_CODE: i32 = 1;

enum DrillVerdict {
    Passed,
    Failed(Problem),
}

/// Returns `None` while the drill is running.
pub fn judge_drill(attempt: &Attempt, now: Timestamp) -> Option<DrillResult> {
    let verdict = verdict(attempt, now)?;
    let backup_id = attempt.pod.as_ref().and_then(restored_backup_id);
    let seconds = attempt.pod.as_ref().and_then(|pod| seconds_taken(pod, now)).unwrap_or(0);
    let passed = matches!(verdict, DrillVerdict::Passed);
    let (reason, message) = match verdict {
        DrillVerdict::Passed => {
            let backup_id = backup_id.as_deref().unwrap_or_default();
            (StatusReason::Passed, format!("backup {backup_id} was restored and checked in {seconds} s"))
        }
        DrillVerdict::Failed(problem) => (problem.reason, problem.message),
    };
    let completion_time = clock::to_api(now);
    Some(DrillResult { passed, reason: reason.to_string(), message, completion_time, seconds, backup_id })
}

fn verdict(attempt: &Attempt, now: Timestamp) -> Option<DrillVerdict> {
    if let Some(pod) = &attempt.pod
        && restored_backup_id(pod).is_some()
        && let Some(verdict) = pods::main_container_end(pod).and_then(verdict_of_checks)
    {
        return Some(verdict);
    }
    match attempt.judge(DEFAULT_START_TIMEOUT, now) {
        AttemptVerdict::Failed(problem) => Some(DrillVerdict::Failed(problem)),
        AttemptVerdict::Starting { .. } | AttemptVerdict::Running | AttemptVerdict::Succeeded(_) => None,
    }
}

/// Returns `None` for an end that says nothing of the backup, such as being killed from outside.
fn verdict_of_checks(end: &ContainerStateTerminated) -> Option<DrillVerdict> {
    if end.exit_code == 0 {
        return Some(DrillVerdict::Passed);
    }
    if end.exit_code == CHECKS_FAILED_EXIT_CODE {
        let cause = end.message.as_deref().unwrap_or("the checks failed");
        let hint = "restore it by hand to look into it, and keep older backups";
        return Some(DrillVerdict::Failed(Problem::stalled(StatusReason::ChecksFailed, cause, hint)));
    }
    if wording::was_out_of_memory(end) {
        let cause = "the server ran out of memory";
        return Some(DrillVerdict::Failed(Problem::stalled(
            StatusReason::OutOfMemory,
            cause,
            "raise drill.memoryLimit",
        )));
    }
    None
}

fn restored_backup_id(pod: &Pod) -> Option<String> {
    match pods::termination_event(pods::restore_container_end(pod)?)? {
        Event::Restore(summary) => Some(summary.id),
        _ => None,
    }
}

/// From the start of the restore to the end of the checks, or until `now` if they have not ended.
fn seconds_taken(pod: &Pod, now: Timestamp) -> Option<i64> {
    let started_at = clock::from_api(pods::restore_container_end(pod)?.started_at.as_ref()?);
    let checks_ended_at = pods::main_container_end(pod).and_then(|end| end.finished_at.as_ref());
    let ended_at = checks_ended_at.map_or(now, clock::from_api);
    Some(ended_at.duration_since(started_at).as_secs())
}
