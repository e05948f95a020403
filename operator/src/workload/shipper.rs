//! The pod that ships one database's WAL.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use tiptoe_api::size::MIB;
use tiptoe_crds::policy::BackupPolicy;

use super::words::{flag, time_flag};
use super::{Identity, NO_MESH, Sidecar};
use crate::cluster::names::{self, SHIPPER_LABEL};
use crate::settings::Settings;
use crate::settings::config::Config;
use crate::target::Target;

/// The target's name, and its [`Target::instance`].
pub const TARGET_ANNOTATION: &str = "tiptoe.dev/target";
pub const INSTANCE_ANNOTATION: &str = "tiptoe.dev/instance";
const PORT: u16 = 9187;
/// Four blocks of 16 MiB on their way, as read, as compressed, and as a rival shipper stored them.
const MEMORY_BYTES: u64 = 384 * MIB;
/// In a drain it outlasts the database's own shutdown.
const GRACE_SECONDS: u32 = 120;

/// Its name follows from all that it holds, so any change gives another pod. `None` if the target is not ready.
pub fn build(policy: &BackupPolicy, settings: &Settings, target: &Target, config: &Config) -> Option<Pod> {
    let (spec, placement, layout) = (&policy.spec, target.placement.as_ref()?, target.layout.as_ref().ok()?);
    let mut sidecar = Sidecar::new(config, &["wal", "ship"], spec.service_account_name.as_ref());
    sidecar.reach_database(&spec.postgres, placement, layout);
    sidecar.reach_store(&spec.storage);
    // On the node's own network, two shippers would fight over the port.
    let port = Some(PORT).filter(|_| !layout.host_network);
    sidecar.flags([
        flag("compression", spec.storage.compression.as_ref()),
        time_flag("max-delay", settings.wal_max_delay),
        flag("max-backlog", settings.wal_max_backlog_bytes),
        flag("min-free", settings.wal_min_free_bytes),
        flag("grace", Some(format!("{}s", GRACE_SECONDS - 10))),
        flag("listen", port.map(|port| format!("0.0.0.0:{port}"))),
    ]);
    // Where the pod does not say who owns the files, only root can be sure to read them.
    let is_owner_unknown = placement.privileged && layout.run_as_user.is_none_or(|uid| uid == 0);
    let identity = if is_owner_unknown { Identity::Root(&["DAC_OVERRIDE"]) } else { Identity::of_database(layout) };
    let mut pod = sidecar.into_pod_spec(&identity, MEMORY_BYTES);
    (pod["restartPolicy"], pod["terminationGracePeriodSeconds"]) = (json!("Always"), json!(GRACE_SECONDS));
    // A backup can wait for room, but a shipper that is preempted leaves a gap.
    pod["priorityClassName"] = json!(config.shipper_priority_class);
    pod["containers"][0]["ports"] = json!(port.map(|port| [json!({"name": "metrics", "containerPort": port})]));

    let labels = super::labels(&spec.pod_labels, "shipper", (SHIPPER_LABEL, policy.uid().unwrap_or_default()));
    let own = [(TARGET_ANNOTATION, &*target.name), (INSTANCE_ANNOTATION, &target.instance)];
    let annotations: BTreeMap<_, _> =
        NO_MESH.into_iter().chain(own).map(|(k, v)| (k.to_owned(), v.to_owned())).collect();
    let suffix = format!("wal-{}", names::short_hash(&json!([pod, labels, annotations]).to_string()));
    let mut metadata = names::child_meta(policy, names::child(policy, &suffix));
    (metadata.labels, metadata.annotations) = (Some(labels), Some(annotations));
    Some(Pod { metadata, spec: serde_json::from_value(pod).expect("the template is a pod"), status: None })
}
