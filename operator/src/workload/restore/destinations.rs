//! Where a Restore writes: one claim or host path for the data directory, and one for each tablespace.
//!
//! Of the node's files, the container gets only the directory that the Restore names. The volume is the administrator's
//! allowed prefix, and the rest of the path is its `subPath`, which the kubelet resolves inside that volume.

use std::path::Path;

use kube::ResourceExt;
use tiptoe_api::invocation::TablespaceMapping;
use tiptoe_crds::restore::Restore;

use crate::reporting::problem::Problem;
use crate::settings::host_path::{self, HostPathRules};
use crate::target::layout::{claim_volume, host_volume};
use crate::workload::pod::builder::SidecarMount;

/// The volumes that a Restore writes to, and the directories in them as the sidecar sees them.
pub struct RestoreDestinations {
    pub mounts: Vec<SidecarMount>,
    pub data_directory: String,
    pub tablespaces: Vec<TablespaceMapping>,
}

impl RestoreDestinations {
    /// Fails if a path holds `..`, or is a host path that the administrator does not allow.
    pub fn resolve(restore: &Restore, rules: HostPathRules) -> Result<Self, Problem> {
        let namespace = restore.namespace().unwrap_or_default();
        let into = &restore.spec.into;
        let data = DestinationSpec {
            claim_name: into.claim_name.as_deref(),
            host_path: into.host_path.as_deref(),
            sub_path: into.sub_path.as_deref(),
            mount_path: "/target".to_owned(),
        };
        let data_directory = data.directory()?;
        let mut mounts = vec![data.into_mount(rules, &namespace)?];

        let mut tablespaces = Vec::new();
        for (position, tablespace) in into.tablespaces.iter().enumerate() {
            let destination = DestinationSpec {
                claim_name: tablespace.claim_name.as_deref(),
                host_path: tablespace.host_path.as_deref(),
                sub_path: tablespace.sub_path.as_deref(),
                mount_path: format!("/tablespace-{position}"),
            };
            let directory = destination.directory()?;
            tablespaces.push(TablespaceMapping { original_location: tablespace.location.clone(), directory });
            mounts.push(destination.into_mount(rules, &namespace)?);
        }
        Ok(Self { mounts, data_directory, tablespaces })
    }
}

/// One destination as the user wrote it, and where it is to be mounted. It has either a claim or a host path.
struct DestinationSpec<'a> {
    claim_name: Option<&'a str>,
    host_path: Option<&'a str>,
    /// The directory to write to, inside the claim or the host path.
    sub_path: Option<&'a str>,
    mount_path: String,
}

impl DestinationSpec<'_> {
    /// Gives the directory to write to, as the sidecar sees it.
    fn directory(&self) -> Result<String, Problem> {
        let sub_path = self.sub_path.unwrap_or_default().trim_matches('/');
        if host_path::has_parent_component(Path::new(sub_path)) {
            return Err(Problem::invalid_spec(format!("subPath {sub_path} holds `..`"), "write the path out in full"));
        }
        Ok(format!("{}/{sub_path}", self.mount_path))
    }

    /// Mounts the whole claim, or the host path by way of the allowed prefix that it lies under, so that the kubelet
    /// keeps it inside that. The user's own `sub_path` is added by [`Self::directory`].
    fn into_mount(self, rules: HostPathRules, namespace: &str) -> Result<SidecarMount, Problem> {
        let Some(host_path) = self.host_path else {
            let volume = claim_volume(self.claim_name.unwrap_or_default().to_owned());
            return Ok(SidecarMount { volume, path: self.mount_path, sub_path: None, is_writable: true });
        };
        let allowed_prefix = rules.check_named_path(host_path, namespace)?;
        let below_prefix = Path::new(host_path).strip_prefix(allowed_prefix).unwrap_or(Path::new(""));
        Ok(SidecarMount {
            volume: host_volume(&allowed_prefix.to_string_lossy()),
            path: self.mount_path,
            sub_path: Some(below_prefix.to_string_lossy().into_owned()),
            is_writable: true,
        })
    }
}
