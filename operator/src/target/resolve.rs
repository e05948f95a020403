//! Working out a policy's *targets*, the databases that it matches, from what has been read of the cluster.
//!
//! A mistake in the policy fails the whole. A problem with one database stays with that target, so that the others are
//! still backed up.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use tiptoe_crds::policy::BackupPolicy;

use super::databases::{Target, Targets};
use super::facts::ClusterFacts;
use super::layout::DatabaseLayout;
use super::sidecar_placement::SidecarPlacement;
use super::{host, pod, security};
use crate::reporting::problem::Problem;
use crate::settings::PolicySettings;
use crate::settings::config::OperatorConfig;
use crate::settings::host_path::HostPathRules;

/// Checks the policy, and describes each database that it matches. It fails if there is none.
pub fn resolve(policy: &BackupPolicy, facts: &ClusterFacts, config: &OperatorConfig) -> Result<Targets, Problem> {
    let source = &policy.spec.source;
    let settings = PolicySettings::resolve(&policy.spec, config)?;
    let host_path_rules = config.host_path_rules();
    if let Some(path) = &source.host_path {
        host_path_rules.check_named_path(path, &policy.namespace().unwrap_or_default())?;
    }
    security::check_service_account(settings.pods.service_account.as_ref(), facts.service_account_opted_in)?;

    let resolver = TargetResolver { policy, facts, settings: &settings, host_path_rules };
    let mut all = if source.node_selector.is_some() { resolver.node_targets()? } else { resolver.pod_targets()? };
    all.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(Targets { settings, all, one_cluster: source.one_cluster })
}

/// Turns the pods or nodes that one policy matches into targets.
struct TargetResolver<'a> {
    policy: &'a BackupPolicy,
    facts: &'a ClusterFacts,
    settings: &'a PolicySettings,
    host_path_rules: HostPathRules<'a>,
}

impl TargetResolver<'_> {
    fn node_targets(&self) -> Result<Vec<Target>, Problem> {
        if self.facts.nodes.is_empty() {
            return Err(no_match("source.nodeSelector matches no node"));
        }
        Ok(self.facts.nodes.iter().map(|node| self.node_target(node)).collect())
    }

    fn pod_targets(&self) -> Result<Vec<Target>, Problem> {
        if self.facts.pods.is_empty() {
            return Err(no_match("source.podSelector matches no pod in this namespace"));
        }
        Ok(self.facts.pods.iter().map(|pod| self.pod_target(pod)).collect())
    }

    fn node_target(&self, node: &Node) -> Target {
        let layout = host::read_layout(node, &self.policy.spec.source, self.host_path_rules);
        self.assemble(node, self.place_on(node, None), layout)
    }

    fn pod_target(&self, pod: &Pod) -> Target {
        let layout = pod::read_layout(pod, &self.policy.spec.source, self.host_path_rules);
        let placement = match self.facts.node_of(pod) {
            Some(node) => self.place_on(node, layout.as_ref().ok().and_then(DatabaseLayout::owner_uid)),
            None => Err(pod::not_ready(pod)),
        };
        self.assemble(pod, placement, layout)
    }

    fn place_on(&self, node: &Node, database_uid: Option<i64>) -> Result<SidecarPlacement, Problem> {
        SidecarPlacement::on_node(node, &self.policy.spec, self.settings, self.facts, database_uid)
    }

    /// The target keeps one problem: that of its layout, else that of its placement, else that of Pod Security.
    fn assemble(
        &self,
        pod_or_node: &impl ResourceExt,
        placement: Result<SidecarPlacement, Problem>,
        layout: Result<DatabaseLayout, Problem>,
    ) -> Target {
        let layout = match (layout, &placement) {
            (Err(problem), _) => Err(problem),
            (Ok(_), Err(problem)) => Err(problem.clone()),
            (Ok(layout), Ok(_)) => {
                security::check_pod_security(&self.policy.spec, &layout, self.facts).map(|()| layout)
            }
        };
        Target {
            name: pod_or_node.name_any(),
            instance: pod_or_node.uid().unwrap_or_default(),
            placement: placement.ok(),
            layout,
        }
    }
}

fn no_match(cause: &str) -> Problem {
    Problem::transient("NoMatch", cause, "correct the selector, or start the database")
}
