//! What has been read from the Kubernetes cluster about one policy, so that its targets can be found with no client.

use k8s_openapi::api::core::v1::{Node, Pod};

use crate::cluster::namespace_rules::NamespaceRules;

/// The objects and labels that bear on one policy.
#[derive(Default)]
pub struct ClusterFacts {
    /// The pods that the policy's `podSelector` matches.
    pub pods: Vec<Pod>,
    /// The nodes that its `nodeSelector` matches, or else those that its pods run on.
    pub nodes: Vec<Node>,
    pub namespace: NamespaceRules,
    /// Whether the policy's service account allows backups. It is `None` if there is no such account.
    pub service_account_opted_in: Option<bool>,
}

impl ClusterFacts {
    /// Gives `None` for a pod that is not scheduled yet, or whose node is not known.
    pub(super) fn node_of(&self, pod: &Pod) -> Option<&Node> {
        let node_name = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        self.nodes.iter().find(|node| node.metadata.name.as_ref() == node_name)
    }
}
