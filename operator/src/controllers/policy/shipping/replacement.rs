//! Which shipper pods to create and which to delete. Nothing here talks to the cluster.
//!
//! A shipper holds its database's WAL on the server until it is stored. So when a change to the policy calls for
//! another pod, the old one goes only once the new one holds the WAL.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::shipper::{ObservedShipper, target_uid};
use crate::cluster::pods;
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;
use crate::target::Targets;

/// A shipper that is being deleted keeps its name for up to two minutes, so its replacement takes another.
const NAME_SUFFIXES: [&str; 3] = ["", "-2", "-3"];

/// This is enough for a last upload. Until the shipper has gone, its database's volume cannot move to another node.
pub const SHORT_GRACE_SECONDS: u32 = 20;

/// The shippers that a policy has, against those that it should have.
pub struct ShipperReplacement<'a> {
    pub existing: &'a [ObservedShipper],
    /// A pod for each database that is ready.
    pub wanted: &'a [Pod],
    /// The databases that the policy matches, ready or not.
    pub targets: &'a Result<Targets, Problem>,
}

impl ShipperReplacement<'_> {
    pub fn pods_to_create(&self) -> Vec<Pod> {
        self.wanted.iter().filter_map(|wanted| self.under_a_free_name(wanted)).collect()
    }

    pub fn pods_to_delete(&self) -> Vec<String> {
        let obsolete = self.existing.iter().filter(|shipper| shipper.is_staying() && self.is_obsolete(shipper));
        obsolete.map(|shipper| shipper.pod.name_any()).collect()
    }

    /// The shippers that have no database to wait for, and may still take longer than [`SHORT_GRACE_SECONDS`] to go.
    pub fn pods_to_hurry(&self) -> Vec<String> {
        let has_long_grace = |pod: &Pod| {
            pod.metadata.deletion_grace_period_seconds.is_none_or(|seconds| seconds > SHORT_GRACE_SECONDS.into())
        };
        let lost = self.existing.iter().filter(|shipper| self.has_lost_its_database(shipper));
        lost.map(|shipper| &shipper.pod).filter(|pod| has_long_grace(pod)).map(Pod::name_any).collect()
    }

    /// Returns `None` if a pod like it is there and is staying, or if every name is taken.
    fn under_a_free_name(&self, wanted: &Pod) -> Option<Pod> {
        let alike: Vec<_> = self.existing.iter().filter(|shipper| shipper.is_made_from(wanted)).collect();
        if alike.iter().any(|shipper| shipper.is_staying()) {
            return None;
        }
        let mut names = NAME_SUFFIXES.iter().map(|suffix| wanted.name_any() + suffix);
        let free_name = names.find(|name| alike.iter().all(|shipper| shipper.pod.name_any() != *name))?;
        let mut pod = wanted.clone();
        pod.metadata.name = Some(free_name);
        Some(pod)
    }

    fn is_obsolete(&self, shipper: &ObservedShipper) -> bool {
        self.has_lost_its_database(shipper) || pods::has_ended(&shipper.pod) || self.is_taken_over(shipper)
    }

    fn has_lost_its_database(&self, shipper: &ObservedShipper) -> bool {
        match self.targets {
            Ok(targets) => targets.all.iter().all(|target| target.instance != target_uid(&shipper.pod)),
            // A mistake in the policy is no reason to stop shipping.
            Err(problem) => problem.reason == StatusReason::NoMatch,
        }
    }

    /// Whether a successor exists, and either ships already or has nothing to take over from `old`.
    fn is_taken_over(&self, old: &ObservedShipper) -> bool {
        let for_same_database = self.wanted.iter().find(|wanted| target_uid(wanted) == target_uid(&old.pod));
        let Some(wanted) = for_same_database.filter(|wanted| !old.is_made_from(wanted)) else { return false };
        let mut successors =
            self.existing.iter().filter(|shipper| shipper.is_staying() && shipper.is_made_from(wanted));
        successors.any(|successor| !pods::is_running(&old.pod) || is_holding_and_storing(successor))
    }
}

fn is_holding_and_storing(shipper: &ObservedShipper) -> bool {
    shipper.state().is_some_and(|state| state.holds_wal && state.problem.is_none() && state.stored_lsn.is_some())
}
