//! The Job of one drill: the sidecar restores, and then the database's own image judges the result.

use k8s_openapi::api::batch::v1::Job;
use serde_json::json;
use tiptoe_api::size::GIB;
use tiptoe_crds::drill::Drill;
use tiptoe_crds::policy::BackupPolicy;

use super::words::{flag, literal, plain};
use super::{Attachment, Identity, Sidecar, resources};
use crate::reporting::problem::Problem;
use crate::settings;
use crate::settings::config::Config;
use crate::target::Target;

const SCRIPT: &str = include_str!("drill.sh");
const SCRATCH: &str = "/tiptoe-drill";
const USERS_ANNOTATION: &str = "tiptoe.dev/passwd";

/// `like` is a database whose image and user to take.
pub fn build(
    name: String,
    (policy, drill): (&BackupPolicy, &Drill),
    system_id: &str,
    like: &Target,
    config: &Config,
) -> Result<Job, Problem> {
    let (spec, layout) = (&policy.spec, like.layout.as_ref().map_err(Clone::clone)?);
    let image = layout.image.as_ref().or(config.drill_image.as_ref()).ok_or_else(|| {
        Problem::stalled("NoImage", "a database on a node has no image to start it with", "set the chart's drillImage")
    })?;
    let scratch = match settings::bytes("drill.scratchSize", &drill.scratch_size)? {
        None => json!({"name": "", "emptyDir": {}}),
        Some(bytes) => json!({"name": "", "ephemeral": {"volumeClaimTemplate": {"spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": drill.storage_class_name,
            "resources": {"requests": {"storage": bytes.to_string()}},
        }}}}),
    };
    let mut sidecar = Sidecar::new(config, &["restore"], spec.service_account_name.as_ref());
    let volume = serde_json::from_value(scratch).expect("the template is a volume");
    sidecar.attachments.push(Attachment { volume, path: SCRATCH.into(), sub_path: None, is_writable: true });
    sidecar.reach_store(&spec.storage);
    sidecar
        .flags([flag("cluster", Some(system_id)), flag("tablespaces-under", Some(format!("{SCRATCH}/tablespaces")))]);
    sidecar.operand = Some(format!("{SCRATCH}/data"));

    let identity = Identity::of_database(layout);
    let mut pod = sidecar.into_pod_spec(&identity, super::restore::MEMORY_BYTES);
    let mut restore = pod["containers"][0].take();
    restore["name"] = json!("restore");
    let variables = [
        plain("SCRATCH", Some(SCRATCH)),
        plain("DRILL_SQL", drill.sql.as_ref()),
        plain("DRILL_DATABASE", drill.database.as_ref()),
    ];
    // It gets the scratch volume, and no key or Secret.
    pod["containers"] = json!([{
        "name": "tiptoe",
        "image": image,
        "imagePullPolicy": layout.image_pull_policy,
        "command": ["sh", "-c", literal(SCRIPT)],
        "env": variables.into_iter().flatten().collect::<Vec<_>>(),
        "volumeMounts": [restore["volumeMounts"][0], {"name": "users", "mountPath": "/etc/passwd", "subPath": "passwd"}],
        "securityContext": identity.security_context(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": resources(settings::bytes("drill.memoryLimit", &drill.memory_limit)?.unwrap_or(2 * GIB)),
    }]);
    pod["initContainers"] = json!([restore]);
    // The volume is the drill's own, so nobody is hurt by handing it over.
    pod["securityContext"] =
        json!({"fsGroup": identity.security_context()["runAsGroup"], "fsGroupChangePolicy": "OnRootMismatch"});
    let own = layout.image_pull_secrets.iter().filter(|name| !config.image_pull_secrets.contains(name));
    pod["imagePullSecrets"] = own.chain(&config.image_pull_secrets).map(|name| json!({"name": name})).collect();
    // The node's cache and disk are the database's.
    let elsewhere =
        json!({"key": "metadata.name", "operator": "NotIn", "values": [like.placement.as_ref().map(|it| &it.node)]});
    pod["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
        json!([{"weight": 100, "preference": {"matchFields": [elsewhere]}}]);
    // PostgreSQL refuses a user without a name, and the image need not know this one.
    let field = json!({"fieldPath": format!("metadata.annotations['{USERS_ANNOTATION}']")});
    let users = json!({"name": "users", "downwardAPI": {"items": [{"path": "passwd", "fieldRef": field}]}});
    pod["volumes"].as_array_mut().expect("it has the scratch volume").push(users);
    let context = identity.security_context();
    let user = format!("postgres:x:{}:{}::{SCRATCH}:/bin/sh\n", context["runAsUser"], context["runAsGroup"]);

    let timeout = settings::timeout("drill.timeout", &drill.timeout)?;
    let mut job = super::job((policy, name), "drill", &spec.pod_labels, pod, timeout);
    let metadata = job.spec.get_or_insert_default().template.metadata.get_or_insert_default();
    // EKS would give the service account's role to the restored server too.
    let added = [(USERS_ANNOTATION, user), ("eks.amazonaws.com/skip-containers", "tiptoe".into())];
    metadata.annotations.get_or_insert_default().extend(added.map(|(name, value)| (name.to_owned(), value)));
    Ok(job)
}
