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

#[cfg(test)]
use crate::cluster::selectors::selects;

pub use self::databases::{Target, Targets};
pub use self::facts::ClusterFacts;
pub use self::resolve::resolve;
pub use self::security::{SERVICE_ACCOUNT_OPT_IN, check_service_account, pod_security_problem};
pub use self::sidecar_placement::SidecarPlacement;
