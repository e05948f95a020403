//! How to reach a PostgreSQL that runs on a node itself, and not in a pod.
//!
//! The sidecar mounts the administrator's allowed prefixes, and never the paths that the policy names. It resolves
//! those inside the prefixes, so that a link on the node cannot lead out of them.

use std::collections::BTreeSet;
use std::path::Path;

use k8s_openapi::api::core::v1::{HostPathVolumeSource, Node, Toleration, Volume};
use tiptoe_crds::source::Source;

use super::layout::{DEFAULT_PORT, DatabaseLayout, DatabaseMount, tolerate};
use crate::reporting::problem::Problem;
use crate::settings::host_path::HostPathRules;

/// Kubernetes' own taints, such as `not-ready` and `disk-pressure`, have keys that start with this.
const TROUBLE_TAINT_PREFIX: &str = "node.kubernetes.io/";

/// Fails if one of the source's paths is not under an allowed prefix.
pub fn read_layout(node: &Node, source: &Source, rules: HostPathRules) -> Result<DatabaseLayout, Problem> {
    let extra_paths = source.extra_host_paths.iter().flatten();
    let mut prefixes = BTreeSet::new();
    for path in source.host_path.iter().chain(extra_paths) {
        prefixes.insert(rules.allowed_prefix(path)?);
    }
    Ok(DatabaseLayout {
        mounts: prefixes.into_iter().map(mount_existing_directory).collect(),
        data_directory: source.host_path.clone(),
        host: "127.0.0.1".into(),
        port: DEFAULT_PORT,
        host_network: true,
        tolerations: tolerations(node),
        ..DatabaseLayout::default()
    })
}

fn mount_existing_directory(path: &Path) -> DatabaseMount {
    let source = HostPathVolumeSource { path: path.to_string_lossy().into_owned(), type_: Some("Directory".into()) };
    let volume = Volume { host_path: Some(source), ..Volume::default() };
    DatabaseMount { volume, path: path.to_owned(), sub_path: None }
}

/// The database ignores the node's taints, so the sidecar tolerates them, but for those that mean trouble.
fn tolerations(node: &Node) -> Vec<Toleration> {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let harmless = taints.filter(|taint| !taint.key.starts_with(TROUBLE_TAINT_PREFIX));
    harmless.map(|taint| tolerate(&taint.key)).collect()
}
