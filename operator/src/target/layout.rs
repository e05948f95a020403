//! How to reach one database: its files, its address and its user.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::{
    HostPathVolumeSource, Node, PersistentVolumeClaimVolumeSource, SELinuxOptions, Toleration, Volume,
};
use tiptoe_crds::source::Source;

use crate::reporting::problem::Problem;
use crate::settings::config::Config;
use crate::settings::host_path;

pub const DEFAULT_PORT: i32 = 5432;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub mounts: Vec<Mount>,
    /// Where the database has volumes that cannot be shared.
    pub unmounted: Vec<String>,
    /// `None` leaves it to the server to say.
    pub data_directory: Option<String>,
    pub host: String,
    pub port: i32,
    pub host_network: bool,
    pub tolerations: Vec<Toleration>,
    pub pod_uid: Option<String>,
    pub image: Option<String>,
    pub image_pull_policy: Option<String>,
    pub image_pull_secrets: Vec<String>,
    pub run_as_user: Option<i64>,
    pub run_as_group: Option<i64>,
    pub se_linux: Option<SELinuxOptions>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    /// A host path or a claim, and nothing else.
    pub volume: Volume,
    /// Where the database sees it.
    pub path: PathBuf,
    pub sub_path: Option<String>,
}

/// Never `DirectoryOrCreate`: a backup makes nothing on the node.
pub fn host_volume(path: &str) -> Volume {
    let host_path = Some(HostPathVolumeSource { path: path.to_owned(), type_: None });
    Volume { host_path, ..Volume::default() }
}

pub fn claim_volume(claim_name: String) -> Volume {
    Volume {
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource { claim_name, read_only: None }),
        ..Volume::default()
    }
}

/// PostgreSQL on the node itself.
pub fn of_node(node: &Node, source: &Source, config: &Config) -> Result<Layout, Problem> {
    let paths = source.host_path.iter().chain(source.extra_host_paths.iter().flatten());
    let mut prefixes = paths.map(|path| host_path::allowed_prefix(path, config)).collect::<Result<Vec<_>, _>>()?;
    prefixes.sort();
    prefixes.dedup();
    let mount = |prefix: &std::path::Path| {
        let mut volume = host_volume(&prefix.to_string_lossy());
        volume.host_path.iter_mut().for_each(|host_path| host_path.type_ = Some("Directory".into()));
        Mount { volume, path: prefix.to_owned(), sub_path: None }
    };
    // The database ignores the node's taints, so the Job tolerates them, but for those that mean trouble.
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let tolerations =
        taints.filter(|taint| !taint.key.starts_with("node.kubernetes.io/")).map(|taint| tolerate(&taint.key));
    Ok(Layout {
        mounts: prefixes.into_iter().map(mount).collect(),
        data_directory: source.host_path.clone(),
        host: "127.0.0.1".into(),
        port: DEFAULT_PORT,
        host_network: true,
        tolerations: tolerations.collect(),
        ..Layout::default()
    })
}

pub fn tolerate(key: &str) -> Toleration {
    Toleration { key: Some(key.to_owned()), operator: Some("Exists".into()), ..Toleration::default() }
}
