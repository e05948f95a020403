//! What the lab needs before a database operator can work in it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::{lab, local_volume};

/// This is enough for four members, one that loses its volume, and three that come back.
const VOLUME_COUNT: usize = 10;

pub fn kubectl(arguments: &[&str]) -> Command {
    let mut command = Command::new("kubectl");
    command.args(arguments);
    command
}

/// Makes the image `localhost/NAME:dev`, in which the static `program` has each of `paths`.
pub fn load_program(name: &str, program: &Path, paths: &[&str]) {
    let root = Scratch::default();
    for path in paths {
        fs::create_dir_all(root.path(path).parent().unwrap()).unwrap();
        fs::copy(program, root.path(path)).unwrap();
    }
    lab(&["load", name]).arg(root.path("")).text();
}

/// Changes an operator's Deployment by `container`, a patch for one of its containers, and waits until it runs.
pub fn start_operator(namespace: &str, deployment: &str, mut container: Value) {
    // The story drains n2, and the operator's own limit on CPU would only slow it down.
    container["resources"] = Value::Null;
    let pod = json!({"nodeSelector": {"kubernetes.io/hostname": "n1"}, "containers": [container]});
    let patch = json!({"spec": {"template": {"spec": pod}}});
    let deployment = ["--namespace", namespace, "deployment", deployment];
    kubectl(&["patch", "--patch", &patch.to_string()]).args(deployment).text();
    kubectl(&["rollout", "status", "--timeout=180s"]).args(deployment).text();
}

/// Makes volumes of the class `class`: one on n2, and the rest on n1.
pub fn provide_volumes(class: &str) {
    let storage_class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": class},
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    kubectl(&["apply", "--filename=-"]).with_input(&storage_class.to_string()).ok();
    for number in 0..VOLUME_COUNT {
        let mut volume = local_volume(&format!("{class}-{number}"), if number == 0 { "n2" } else { "n1" });
        volume["spec"]["storageClassName"] = json!(class);
        kubectl(&["apply", "--filename=-"]).with_input(&volume.to_string()).ok();
    }
}
