//! Building the pods that run the sidecar. No user's object sets an image, a command, a volume or a security context.

mod access;
pub mod backup;
pub mod drill;
pub mod restore;
pub mod shipper;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{EnvVar, Volume};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tiptoe_api::size::MIB;

use crate::cluster::names::{self, RUN_LABEL};
use crate::settings::config::Config;
use crate::target::layout::{self, Layout};

/// The user of the official PostgreSQL image, for a pod that names none.
const USUAL_UID: i64 = 999;
/// Requests are small so that the pod fits a node that the database fills. Using more than it
/// requested also makes it, and not the database, the kubelet's first choice to evict.
const CPU_REQUEST: &str = "10m";
const MEMORY_REQUEST_MIB: u64 = 64;
/// A mesh's proxy would keep a Job from ending, and cost the node more than the sidecar does.
const NO_MESH: [(&str, &str); 3] = [
    ("sidecar.istio.io/inject", "false"),
    ("linkerd.io/inject", "disabled"),
    ("kuma.io/sidecar-injection", "disabled"),
];
const NO_DISRUPTION: [(&str, &str); 2] =
    [("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), ("karpenter.sh/do-not-disrupt", "true")];

enum Identity {
    Privileged,
    /// With these capabilities alone.
    Root(&'static [&'static str]),
    User {
        uid: i64,
        gid: i64,
    },
}

struct Attachment {
    volume: Volume,
    path: String,
    sub_path: Option<String>,
    is_writable: bool,
}

/// One pod, put together piece by piece.
struct Sidecar<'a> {
    config: &'a Config,
    args: Vec<String>,
    /// Goes last, after `--`.
    operand: Option<String>,
    env: Vec<EnvVar>,
    attachments: Vec<Attachment>,
    /// What is set in the pod's spec beyond the container.
    spec: Value,
}

impl Identity {
    fn of_database(layout: &Layout) -> Self {
        let uid = layout.run_as_user.filter(|uid| *uid != 0).unwrap_or(USUAL_UID);
        Self::User { uid, gid: layout.run_as_group.unwrap_or(uid) }
    }

    fn security_context(&self) -> Value {
        let (uid, gid, capabilities) = match *self {
            Self::Privileged => {
                return json!({"privileged": true, "runAsUser": 0, "runAsGroup": 0, "readOnlyRootFilesystem": true});
            }
            Self::Root(capabilities) => (0, 0, capabilities),
            Self::User { uid, gid } => (uid, gid, &[][..]),
        };
        json!({
            "runAsUser": uid,
            "runAsGroup": gid,
            "runAsNonRoot": uid != 0,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"], "add": capabilities},
            "seccompProfile": {"type": "RuntimeDefault"},
        })
    }
}

fn resources(memory_bytes: u64) -> Value {
    let memory_mib = memory_bytes.div_ceil(MIB);
    json!({
        "requests": {"cpu": CPU_REQUEST, "memory": format!("{}Mi", MEMORY_REQUEST_MIB.min(memory_mib))},
        "limits": {"memory": format!("{memory_mib}Mi")},
    })
}

impl<'a> Sidecar<'a> {
    fn new(config: &'a Config, command: &[&str], service_account: Option<&String>) -> Self {
        let pull_secrets: Vec<_> = config.image_pull_secrets.iter().map(|name| json!({"name": name})).collect();
        let spec = json!({
            "restartPolicy": "Never",
            "priorityClassName": config.priority_class,
            "serviceAccountName": service_account,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "imagePullSecrets": pull_secrets,
        });
        let args = command
            .iter()
            .chain(&["--json", "--result-file=/dev/termination-log"])
            .map(|word| word.to_string())
            .collect();
        Self { config, args, operand: None, env: Vec::new(), attachments: Vec::new(), spec }
    }

    fn flags(&mut self, flags: impl IntoIterator<Item = Option<String>>) {
        self.args.extend(flags.into_iter().flatten());
    }

    fn variables(&mut self, variables: impl IntoIterator<Item = Option<EnvVar>>) {
        self.env.extend(variables.into_iter().flatten());
    }

    /// By affinity, since with nodeName a full node would fail the pod instead of letting it wait.
    fn run_on(&mut self, node: &str, tolerations: &[k8s_openapi::api::core::v1::Toleration]) {
        let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
        self.spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] =
            terms;
        // A cordoned node's database still needs its backups.
        self.spec["tolerations"] =
            json!([tolerations, &[layout::tolerate("node.kubernetes.io/unschedulable")]].concat());
    }

    fn into_pod_spec(mut self, identity: &Identity, memory_bytes: u64) -> Value {
        // One volume for each source: the kubelet hangs on a claim that is listed twice.
        let (mut sources, mut mounts) = (Vec::<Volume>::new(), Vec::new());
        for Attachment { volume, path, sub_path, is_writable } in self.attachments {
            let position = sources.iter().position(|known| *known == volume).unwrap_or_else(|| {
                sources.push(volume);
                sources.len() - 1
            });
            mounts.push(json!({
                "name": format!("volume-{position}"),
                "mountPath": path,
                "subPath": sub_path,
                "readOnly": !is_writable,
                "recursiveReadOnly": (!is_writable).then_some("IfPossible"),
            }));
        }
        let name = |(volume, position)| Volume { name: format!("volume-{position}"), ..volume };
        self.args.extend(self.operand.iter().flat_map(|operand| ["--".to_owned(), words::literal(operand)]));
        self.spec["volumes"] = json!(sources.into_iter().zip(0usize..).map(name).collect::<Vec<_>>());
        self.spec["containers"] = json!([{
            "name": "tiptoe",
            "image": self.config.image,
            "imagePullPolicy": self.config.image_pull_policy,
            "command": ["tiptoe"],
            "args": self.args,
            "env": self.env,
            "volumeMounts": mounts,
            "securityContext": identity.security_context(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": resources(memory_bytes),
        }]);
        self.spec
    }
}

/// Ours win over the user's.
fn labels(users: &BTreeMap<String, String>, component: &str, own: (&str, String)) -> BTreeMap<String, String> {
    let fixed = [
        ("app.kubernetes.io/managed-by", "tiptoe"),
        ("app.kubernetes.io/component", component),
        NO_MESH[0],
        NO_MESH[2],
        (own.0, &own.1),
    ];
    users.clone().into_iter().chain(fixed.map(|(name, value)| (name.to_owned(), value.to_owned()))).collect()
}

fn job(
    (owner, name): (&impl Resource<DynamicType = ()>, String),
    component: &str,
    pod_labels: &BTreeMap<String, String>,
    pod: Value,
    timeout: SignedDuration,
) -> Job {
    let labels = |users| labels(users, component, (RUN_LABEL, owner.uid().unwrap_or_default()));
    let (mut metadata, none) = (names::child_meta(owner, name), BTreeMap::new());
    metadata.labels = Some(labels(&none));
    let annotations: BTreeMap<_, _> = NO_MESH.into_iter().chain(NO_DISRUPTION).collect();
    let job = json!({
        "metadata": metadata,
        "spec": {
            // The operator retries by itself, since the database may have moved.
            "backoffLimit": 0,
            "activeDeadlineSeconds": timeout.as_secs().max(1),
            "template": {"metadata": {"labels": labels(pod_labels), "annotations": annotations}, "spec": pod},
        },
    });
    serde_json::from_value(job).expect("the template is a Job")
}
