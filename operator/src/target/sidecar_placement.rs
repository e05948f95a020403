//! Where and how the sidecar runs for one database: on which node, with what plan, and whether privileged.
//!
//! The *plan* gives a backup's read size, threads and memory. The one made here rests on the node's labels alone, and
//! fixes the pod's memory limit. The sidecar makes its own from the real device, inside that limit.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tiptoe_api::plan::{self, Machine, Plan};
use tiptoe_crds::policy::PolicySpec;

use super::facts::ClusterFacts;
use super::hardware::NodeHardware;
use crate::reporting::problem::Problem;
use crate::settings::PolicySettings;

#[derive(Clone, Debug, PartialEq)]
pub struct SidecarPlacement {
    /// The name of the database's node.
    pub node: String,
    pub hardware: NodeHardware,
    pub plan: Plan,
    /// Whether a backup's container is privileged, which lets it set its cgroup's CPU weight.
    pub privileged: bool,
}

impl SidecarPlacement {
    /// Fails if a label of the node is malformed, or if no plan fits the policy's tuning.
    pub(super) fn on_node(
        node: &Node,
        spec: &PolicySpec,
        settings: &PolicySettings,
        facts: &ClusterFacts,
        database_uid: Option<i64>,
    ) -> Result<Self, Problem> {
        let hardware = NodeHardware::read(node)?;
        let machine = Machine { memory_limit_bytes: settings.memory_limit_bytes, ..hardware.machine.clone() };
        let mut plan =
            plan::plan(&machine, &settings.plan).map_err(|error| Problem::invalid_spec(error.problem, &error.hint))?;
        plan.reasons.insert(0, hardware.explanation.clone());

        let why_unprivileged = why_unprivileged(spec, facts, database_uid);
        if let Some(why) = &why_unprivileged {
            plan.reasons.push(format!(
                "unprivileged, as {why}: it runs as the database's UID and holds its CPU share in user space, not by \
                 cgroup weight"
            ));
        }
        Ok(Self { node: node.name_any(), hardware, plan, privileged: why_unprivileged.is_none() })
    }
}

/// Gives `None` where the sidecar may be privileged.
fn why_unprivileged(spec: &PolicySpec, facts: &ClusterFacts, database_uid: Option<i64>) -> Option<String> {
    if spec.privileged == Some(false) {
        return Some("privileged is false".to_owned());
    }
    if spec.privileged.is_none() && database_uid.is_some() && facts.namespace.confined_uid(database_uid).is_some() {
        return Some("OpenShift holds the database to the namespace's UIDs".to_owned());
    }
    let level = facts.namespace.restrictive_pod_security()?;
    Some(format!("the namespace enforces Pod Security level {level}"))
}
