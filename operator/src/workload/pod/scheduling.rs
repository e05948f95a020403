//! Steering a pod to one node, or away from it.

use k8s_openapi::api::core::v1::{
    Affinity, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, PreferredSchedulingTerm,
    Toleration,
};

/// The greatest weight that Kubernetes allows a preference.
const STRONGEST_PREFERENCE: i32 = 100;

/// Lets the pod run only on that node. It does so by affinity, since with `nodeName` a full node would fail the pod
/// instead of letting it wait.
pub fn require_node(pod: &mut PodSpec, node: &str, tolerations: &[Toleration]) {
    let selector = NodeSelector { node_selector_terms: vec![match_node_name("In", node)] };
    let node_affinity =
        NodeAffinity { required_during_scheduling_ignored_during_execution: Some(selector), ..NodeAffinity::default() };
    pod.affinity = Some(Affinity { node_affinity: Some(node_affinity), ..Affinity::default() });

    let mut tolerations = tolerations.to_vec();
    // Such a taint leaves a database running, which then still needs its backups: on a node that is cordoned, or that
    // Karpenter or the autoscaler has marked for removal. Karpenter does not wait for a pod that tolerates its taint.
    tolerations.push(Toleration {
        operator: Some("Exists".into()),
        effect: Some("NoSchedule".into()),
        ..Toleration::default()
    });
    pod.tolerations = Some(tolerations);
}

/// Has the pod run on another node than that one, if another has room.
pub fn avoid_node(pod: &mut PodSpec, node: &str) {
    let elsewhere =
        PreferredSchedulingTerm { weight: STRONGEST_PREFERENCE, preference: match_node_name("NotIn", node) };
    let node_affinity = NodeAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(vec![elsewhere]),
        ..NodeAffinity::default()
    };
    pod.affinity = Some(Affinity { node_affinity: Some(node_affinity), ..Affinity::default() });
}

fn match_node_name(operator: &str, node: &str) -> NodeSelectorTerm {
    let requirement = NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: operator.into(),
        values: Some(vec![node.to_owned()]),
    };
    NodeSelectorTerm { match_fields: Some(vec![requirement]), match_expressions: None }
}
