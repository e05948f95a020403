//! What is wrong with a shipper, the pod that stores one database's WAL. Nothing here talks to the cluster.
//!
//! No message holds a figure that moves, so status changes only at thresholds.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use tiptoe_api::duration;
use tiptoe_api::wal::Shipping;

use super::shipper::{ObservedShipper, ShipperReport};
use crate::cluster::pods;
use crate::controllers::attempt::obstacle;
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;

/// Beyond the policy's delay by this much, lag shows in the condition and not only in the metric.
const LAG_TOLERANCE: Duration = Duration::from_secs(20);

/// The problem names the shipper's database. `max_delay` is how soon the policy wants a commit to be stored.
pub fn of_shipper(shipper: &ObservedShipper, max_delay: Duration) -> Option<Problem> {
    let problem = match &shipper.report {
        None => not_started(&shipper.pod),
        Some(ShipperReport::Exit(failure)) => failure.clone().into(),
        Some(ShipperReport::State(state)) => in_state(&shipper.pod, state, max_delay)?,
    };
    Some(problem.prefixed(shipper.target_name()))
}

fn in_state(pod: &Pod, state: &Shipping, max_delay: Duration) -> Option<Problem> {
    if let Some(failure) = &state.problem {
        return Some(failure.clone().into());
    }
    // A shipper has started once it has surveyed the backups in the store.
    let Some(survey) = &state.survey else { return Some(not_started(pod)) };
    if !pods::is_running(pod) {
        let hint = "see `kubectl describe pod` on it";
        return Some(Problem::transient(StatusReason::ShipperStopped, "its shipper is not running", hint));
    }
    if !state.holds_wal {
        let cause = "the shipper has let go of WAL to protect the disk";
        return Some(Problem::transient(StatusReason::BacklogLimit, cause, "check the store, and the free space"));
    }
    if survey.needs_backup.is_some() {
        let cause = "no backup leads to the WAL that is being shipped";
        let hint = "one is started unless the policy is suspended";
        return Some(Problem::transient(StatusReason::NeedsBackup, cause, hint));
    }
    let max_lag = max_delay + LAG_TOLERANCE;
    if Duration::from_millis(state.lag_millis) > max_lag {
        let cause = format!("WAL has waited for over {}", duration::format(max_lag));
        return Some(Problem::transient(StatusReason::Lagging, cause, "check the store's speed"));
    }
    None
}

fn not_started(pod: &Pod) -> Problem {
    obstacle::to_starting(pod, &[]).unwrap_or_else(starting)
}

pub fn starting() -> Problem {
    let hint = "if it stays so, see `kubectl describe pod` on it";
    Problem::transient(StatusReason::Starting, "a shipper is starting, or silent", hint)
}

pub fn is_only_starting(problem: &Problem) -> bool {
    problem.reason == StatusReason::Starting
}

/// The problem with a PostgreSQL cluster of which only cut-off standbys are shipped, if there is one.
///
/// A standby that has lost its primary has no lag of its own, and says nothing of the primary's commits.
pub fn of_cut_off_standbys(states: &[&Shipping]) -> Option<Problem> {
    let connected_clusters: Vec<_> =
        states.iter().filter(|state| !state.is_cut_off).map(|state| system_id(state)).collect();
    if states.iter().all(|state| connected_clusters.contains(&system_id(state))) {
        return None;
    }
    let cause = "only standbys are shipped, and none is streaming from a primary";
    let hint = "mend replication, or let the policy match the primary too";
    Some(Problem::transient(StatusReason::StandbyCutOff, cause, hint))
}

fn system_id(state: &Shipping) -> Option<&str> {
    Some(&state.survey.as_ref()?.cluster)
}
