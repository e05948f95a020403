//! Building the Job of one attempt. A policy sets no image, command, volume or security context.

mod command;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{SecretVolumeSource, Volume, VolumeMount};
use kube::ResourceExt;
use serde_json::{Value, json};
use tiptoe_api::size::MIB;
use tiptoe_crds::backup::Backup;
use tiptoe_crds::policy::PolicySpec;

use crate::config::Config;
use crate::names::{self, BACKUP_LABEL};
use crate::settings::Settings;
use crate::target::Placement;
use crate::target::layout::{self, Layout};

/// The database's volumes go beneath this, so that none can cover the sidecar's own files.
const SOURCE_ROOT: &str = "/source";
const POSTGRES_CA_DIR: &str = "/etc/tiptoe/postgres-ca";
const S3_CA_DIR: &str = "/etc/tiptoe/s3-ca";
const KEYS_DIR: &str = "/etc/tiptoe/keys";
/// The user of the official PostgreSQL image, for a pod that names none.
const USUAL_UID: i64 = 999;
/// Requests are small so that the pod fits a node that the database fills. Using more than it
/// requested also makes it, and not the database, the kubelet's first choice to evict.
const CPU_REQUEST: &str = "10m";
const MEMORY_REQUEST_MIB: u64 = 64;

pub struct Recipe<'a> {
    pub backup: &'a Backup,
    pub backup_id: &'a str,
    /// The cluster that the policy last found here.
    pub known_system_id: Option<&'a String>,
    pub spec: &'a PolicySpec,
    pub settings: &'a Settings,
    pub placement: &'a Placement,
    pub layout: &'a Layout,
    pub config: &'a Config,
}

pub fn build(name: String, recipe: &Recipe) -> Job {
    let Recipe { backup, spec, settings, placement, layout, config, .. } = recipe;
    let own_labels = BTreeMap::from([
        (BACKUP_LABEL.to_owned(), backup.uid().unwrap_or_default()),
        ("app.kubernetes.io/managed-by".to_owned(), "tiptoe".to_owned()),
    ]);
    let pod_labels: BTreeMap<_, _> = spec.pod_labels.iter().chain(&own_labels).collect();
    let mut metadata = names::child_meta(*backup, name);
    metadata.labels = Some(own_labels.clone());

    let (volumes, mounts) = volumes(recipe);
    let memory_mib = placement.plan.memory_bytes.div_ceil(MIB);
    let on_the_node = json!({"key": "metadata.name", "operator": "In", "values": [placement.node]});
    // A cordoned node's database still needs its backups.
    let tolerations = [&layout.tolerations[..], &[layout::tolerate("node.kubernetes.io/unschedulable")]].concat();
    let pull_secrets: Vec<_> = config.image_pull_secrets.iter().map(|name| json!({"name": name})).collect();
    let pod = json!({
        "restartPolicy": "Never",
        // Affinity, since with nodeName a full node would fail the pod instead of letting it wait.
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchFields": [on_the_node]}],
        }}},
        "tolerations": tolerations,
        "priorityClassName": config.priority_class,
        "hostNetwork": layout.host_network,
        "dnsPolicy": if layout.host_network { "ClusterFirstWithHostNet" } else { "ClusterFirst" },
        "serviceAccountName": spec.service_account_name,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": pull_secrets,
        // No fsGroup, and the database's own SELinux label: either would otherwise rewrite its volume.
        "securityContext": {"seLinuxOptions": layout.se_linux},
        "volumes": volumes,
        "containers": [{
            "name": "tiptoe",
            "image": config.image,
            "imagePullPolicy": config.image_pull_policy,
            "command": ["tiptoe"],
            "args": command::arguments(recipe),
            "env": command::environment(recipe),
            "volumeMounts": mounts,
            "securityContext": security_context(recipe),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": {
                "requests": {"cpu": CPU_REQUEST, "memory": format!("{}Mi", MEMORY_REQUEST_MIB.min(memory_mib))},
                "limits": {"memory": format!("{memory_mib}Mi")},
            },
        }],
    });
    let job = json!({
        "metadata": metadata,
        "spec": {
            // The operator retries by itself, since the database may have moved.
            "backoffLimit": 0,
            "activeDeadlineSeconds": settings.timeout.as_secs().max(1),
            "template": {"metadata": {"labels": pod_labels}, "spec": pod},
        },
    });
    serde_json::from_value(job).expect("the template is a Job")
}

fn security_context(Recipe { placement, layout, .. }: &Recipe) -> Value {
    if placement.privileged {
        return json!({"privileged": true, "runAsUser": 0, "runAsGroup": 0, "readOnlyRootFilesystem": true});
    }
    let user = layout.run_as_user.filter(|uid| *uid != 0).unwrap_or(USUAL_UID);
    json!({
        "runAsUser": user,
        "runAsGroup": layout.run_as_group.unwrap_or(user),
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

fn volumes(Recipe { spec, layout, .. }: &Recipe) -> (Vec<Volume>, Vec<VolumeMount>) {
    let data = layout
        .mounts
        .iter()
        .map(|mount| (mount.volume.clone(), format!("{SOURCE_ROOT}{}", mount.path.display()), mount.sub_path.clone()));
    let authorities = [(&spec.postgres.ca_secret_ref, POSTGRES_CA_DIR), (&spec.storage.s3.ca_secret_ref, S3_CA_DIR)];
    let authorities = authorities.into_iter().filter_map(|(secret, dir)| {
        let item = k8s_openapi::api::core::v1::KeyToPath {
            key: command::CA_KEY.into(),
            path: command::CA_KEY.into(),
            mode: None,
        };
        let secret = SecretVolumeSource {
            secret_name: Some(secret.clone()?.name),
            items: Some(vec![item]),
            ..Default::default()
        };
        Some((Volume { secret: Some(secret), ..Volume::default() }, dir.to_owned(), None))
    });

    // The whole Secret, since the previous key may be absent.
    let keys = spec.storage.encryption.iter().map(|encryption| {
        let secret = SecretVolumeSource { secret_name: Some(encryption.secret_ref.name.clone()), ..Default::default() };
        (Volume { secret: Some(secret), ..Volume::default() }, KEYS_DIR.to_owned(), None)
    });

    // One volume for each source: the kubelet hangs on a claim that is listed twice.
    let (mut sources, mut mounts) = (Vec::<Volume>::new(), Vec::new());
    for (volume, mount_path, sub_path) in data.chain(authorities).chain(keys) {
        let position = sources.iter().position(|known| *known == volume).unwrap_or_else(|| {
            sources.push(volume);
            sources.len() - 1
        });
        mounts.push(VolumeMount {
            name: format!("volume-{position}"),
            mount_path,
            sub_path,
            read_only: Some(true),
            recursive_read_only: Some("IfPossible".into()),
            ..VolumeMount::default()
        });
    }
    let named = sources
        .into_iter()
        .enumerate()
        .map(|(position, volume)| Volume { name: format!("volume-{position}"), ..volume });
    (named.collect(), mounts)
}
