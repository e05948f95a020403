//! From a policy to its *targets*, which are the databases that it matches.
//!
//! Each target is one pod or one node. It comes with its layout, which says how to reach its files and its server, and
//! with the plan for its node. A target that cannot be backed up comes with the problem instead.

mod databases;
mod facts;
pub mod hardware;
mod host;
pub mod layout;
mod pod;
mod resolve;
mod security;
mod sidecar_placement;
#[cfg(test)]
mod tests;

#[allow(unused_imports)]
use self::layout::Layout;
#[cfg(test)]
use crate::cluster::selectors::selects;
use crate::reporting::problem::Problem;

pub use self::databases::{Target, Targets};
pub use self::facts::ClusterFacts;
pub use self::resolve::resolve;
pub use self::security::{SERVICE_ACCOUNT_OPT_IN, pod_security_problem};
pub use self::sidecar_placement::SidecarPlacement;

// FORWARDERS

#[deprecated(note = "use ClusterFacts")]
pub type Observed = ClusterFacts;

#[allow(dead_code)]
#[deprecated(note = "use SidecarPlacement")]
pub type Placement = SidecarPlacement;

// After the merge: delete the imports of `Layout` and `Problem` above, and re-export this from `security`.
pub fn check_service_account(name: Option<&String>, opted_in: Option<bool>) -> Result<(), Problem> {
    security::check_service_account(name, opted_in)
}
