//! The Job of one attempt at a Restore.

use std::path::{Component, Path};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Toleration;
use kube::ResourceExt;
use serde_json::json;
use tiptoe_api::size::MIB;
use tiptoe_crds::policy::BackupPolicy;
use tiptoe_crds::restore::Restore;

use super::words::{flag, switch};
use super::{Attachment, Identity, Sidecar, USUAL_UID};
use crate::reporting::problem::Problem;
use crate::settings;
use crate::settings::config::Config;
use crate::settings::host_path;
use crate::target::layout::{claim_volume, host_volume};

/// The sidecar fits its downloads to this.
pub(super) const MEMORY_BYTES: u64 = 1024 * MIB;

pub fn build(
    name: String,
    restore: &Restore,
    policy: Option<&BackupPolicy>,
    is_restricted: bool,
    config: &Config,
) -> Result<Job, Problem> {
    let (spec, into, inherited) = (&restore.spec, &restore.spec.into, policy.map(|policy| &policy.spec));
    let storage = spec.storage.as_ref().or(inherited.map(|it| &it.storage));
    let storage = storage.ok_or_else(|| Problem::invalid_spec("it names no repository", "set policyRef or storage"))?;
    let mut sidecar = Sidecar::new(config, &["restore", "--keep-tablespace-links"], service_account(restore, policy));
    sidecar.reach_store(storage);
    if let Some(node) = &into.node {
        sidecar.run_on(
            node,
            &[Toleration {
                operator: Some("Exists".into()),
                effect: Some("NoSchedule".into()),
                ..Toleration::default()
            }],
        );
    }
    // A restore is urgent, so it is not the first to give way.
    sidecar.spec["priorityClassName"].take();
    sidecar.operand =
        Some(attach(&mut sidecar, restore, "/target", (&into.claim_name, &into.host_path, &into.sub_path))?);
    for (it, n) in into.tablespaces.iter().zip(0..) {
        let dir =
            attach(&mut sidecar, restore, &format!("/tablespace-{n}"), (&it.claim_name, &it.host_path, &it.sub_path))?;
        sidecar.flags([flag("tablespace", Some(format!("{}={dir}", it.location)))]);
    }

    let target = spec.target.clone().unwrap_or_default();
    let time = target.time.as_deref().map(tiptoe_api::time::parse).transpose();
    let time = time.map_err(|error| Problem::invalid_spec("target.time cannot be used", &error.to_string()))?;
    // Never the policy's own cluster by default: after a disaster, that is the empty one in the lost one's place.
    sidecar.flags([
        flag("backup", spec.backup_id.as_ref()),
        flag("cluster", spec.system_id.as_ref()),
        flag("timeline", spec.timeline.as_ref()),
        flag("target-time", time),
        flag("target-lsn", target.lsn),
        flag("target-name", target.name),
        flag("target-xid", target.xid),
        switch("exclusive", target.exclusive && time.is_none()),
        switch("delta", spec.overwrite),
        flag("archive-mode", spec.archive_mode.as_ref()),
        switch("standby", spec.standby.is_some()),
        flag("primary-conninfo", spec.standby.as_ref().and_then(|it| it.primary_conninfo.as_ref())),
    ]);
    let identity = match spec.owner.or(is_restricted.then_some(USUAL_UID)) {
        Some(uid) => Identity::User { uid, gid: uid },
        None => Identity::Root(&["CHOWN", "DAC_OVERRIDE", "FOWNER"]),
    };
    if let Some(group) = spec.fs_group {
        sidecar.spec["securityContext"] = json!({"fsGroup": group, "fsGroupChangePolicy": "OnRootMismatch"});
    }
    let labels = inherited.iter().flat_map(|it| it.pod_labels.clone()).chain(spec.pod_labels.clone()).collect();
    let (pod, timeout) = (sidecar.into_pod_spec(&identity, MEMORY_BYTES), settings::timeout("timeout", &spec.timeout)?);
    Ok(super::job((restore, name), "restore", &labels, pod, timeout))
}

pub fn service_account<'a>(restore: &'a Restore, policy: Option<&'a BackupPolicy>) -> Option<&'a String> {
    restore.spec.service_account_name.as_ref().or(policy.and_then(|policy| policy.spec.service_account_name.as_ref()))
}

type Place<'a> = (&'a Option<String>, &'a Option<String>, &'a Option<String>);

/// Mounts a claim or a host path at `path`, and returns the directory to write to. Of the node, the container gets
/// that one directory alone: the kubelet resolves a subPath inside its volume, here the administrator's prefix.
fn attach(
    sidecar: &mut Sidecar,
    restore: &Restore,
    path: &str,
    (claim, on_host, inside): Place,
) -> Result<String, Problem> {
    let inside = inside.as_deref().unwrap_or_default().trim_matches('/');
    if Path::new(inside).components().any(|part| part == Component::ParentDir) {
        return Err(Problem::invalid_spec(format!("subPath {inside} holds `..`"), "write the path out in full"));
    }
    let (volume, sub_path) = match on_host {
        None => (claim_volume(claim.clone().unwrap_or_default()), None),
        Some(text) => {
            let prefix = host_path::allowed_prefix(text, sidecar.config)?;
            host_path::check_namespace(&restore.namespace().unwrap_or_default(), sidecar.config)?;
            let rest = Path::new(text).strip_prefix(prefix).unwrap_or(Path::new("")).to_string_lossy().into_owned();
            (host_volume(&prefix.to_string_lossy()), Some(rest))
        }
    };
    sidecar.attachments.push(Attachment { volume, path: path.to_owned(), sub_path, is_writable: true });
    Ok(format!("{path}/{inside}"))
}
