//! Installs CloudNativePG's operator in the lab, with volumes for its clusters.

use std::fs;
use std::process::Command;

use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::{lab, local_volume};
use tiptoe_e2e::setting;

const OPERATOR_IMAGE: &str = "localhost/cnpg:dev";

fn kubectl(arguments: &[&str]) -> Command {
    let mut command = Command::new("kubectl");
    command.args(arguments);
    command
}

pub fn install_operator() {
    let root = Scratch::default();
    fs::create_dir(root.path("operator")).unwrap();
    fs::copy(setting("CNPG_MANAGER"), root.path("operator/manager_amd64")).unwrap();
    std::os::unix::fs::symlink("operator/manager_amd64", root.path("manager")).unwrap();
    lab(&["load", "cnpg"]).arg(root.path("")).text();

    let manifest = fs::read_to_string(setting("CNPG_MANIFEST")).unwrap();
    let released_image =
        manifest.split_whitespace().find(|word| word.contains("/cloudnative-pg/cloudnative-pg:")).unwrap();
    let manifest =
        manifest.replace(released_image, OPERATOR_IMAGE).replace("imagePullPolicy: Always", "imagePullPolicy: Never");
    // The scenario drains n2, and the operator's own limit on CPU would only slow it down.
    let patch = json!({"spec": {"template": {"spec": {
        "nodeSelector": {"kubernetes.io/hostname": "n1"},
        "containers": [{"name": "manager", "resources": null}],
    }}}});
    kubectl(&["apply", "--server-side", "--force-conflicts", "--filename=-"]).with_input(&manifest).ok();
    let deployment = ["--namespace=cnpg-system", "deployment/cnpg-controller-manager"];
    kubectl(&["patch", "--patch", &patch.to_string()]).args(deployment).text();
    kubectl(&["rollout", "status", "--timeout=180s"]).args(deployment).text();
}

/// Makes volumes of the class `class`: one on n2, and so many on n1.
pub fn provide_volumes(class: &str, count_on_n1: usize) {
    let storage_class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": class},
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    kubectl(&["apply", "--filename=-"]).with_input(&storage_class.to_string()).ok();
    for number in 0..=count_on_n1 {
        let mut volume = local_volume(&format!("{class}-{number}"), if number == 0 { "n2" } else { "n1" });
        volume["spec"]["storageClassName"] = json!(class);
        kubectl(&["apply", "--filename=-"]).with_input(&volume.to_string()).ok();
    }
}
