//! CloudNativePG's operator. `CNPG_MANAGER` names its static binary, and `CNPG_MANIFEST` that release's manifest.

use std::fs;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, merge};
use tiptoe_e2e::setting;

use crate::lab::{self, kubectl};
use crate::orders::{Manager, Orders, Origin};

const CLUSTER: &str = "clusters.postgresql.cnpg.io/orders";

pub struct CloudNativePg;

impl CloudNativePg {
    pub fn install() -> Self {
        lab::load_program("cnpg", &setting("CNPG_MANAGER"), &["manager", "operator/manager_amd64"]);
        let manifest = fs::read_to_string(setting("CNPG_MANIFEST")).unwrap();
        let image = manifest.split_whitespace().find(|word| word.contains("/cloudnative-pg/cloudnative-pg:")).unwrap();
        let manifest = manifest.replace(image, "localhost/cnpg:dev");
        let manifest = manifest.replace("imagePullPolicy: Always", "imagePullPolicy: Never");
        kubectl(&["apply", "--server-side", "--force-conflicts", "--filename=-"]).with_input(&manifest).ok();
        lab::start_operator("cnpg-system", "cnpg-controller-manager", json!({"name": "manager"}));
        Self
    }
}

impl Manager for CloudNativePg {
    fn name(&self) -> &'static str {
        "cloudnative-pg"
    }

    fn image(&self) -> &str {
        "localhost/postgres:dev"
    }

    /// Each namespace has another password, so the way back cannot lean on the old one.
    fn prepare(&self, namespace: &Namespace) {
        let uid = namespace.get("secret/orders-login")["metadata"]["uid"].take();
        namespace.kubectl(&["delete", "secret/orders-login"]).text();
        let login = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "orders-login"},
            "type": "kubernetes.io/basic-auth",
            "stringData": {"username": "tiptoe", "password": uid},
        });
        namespace.apply(login).ok();
        // The lab's image has no version in its tag, so a catalog must name it.
        let catalog = json!({
            "apiVersion": "postgresql.cnpg.io/v1",
            "kind": "ImageCatalog",
            "metadata": {"name": "lab"},
            "spec": {"images": [{"major": 18, "image": self.image()}]},
        });
        namespace.apply(catalog).ok();
    }

    fn adapt(&self, cluster: &mut Value, origin: Origin) {
        let for_lab = json!({
            "imageName": null,
            "imageCatalogRef": {"apiGroup": "postgresql.cnpg.io", "kind": "ImageCatalog", "name": "lab", "major": 18},
            "imagePullPolicy": "Never",
            "postgresUID": 999,
            "postgresGID": 999,
            "storage": {"storageClass": self.name()},
            "postgresql": {"parameters": {"shared_buffers": "32MB", "checkpoint_completion_target": "0.02"}},
        });
        merge(&mut cluster["spec"], for_lab);
        if let Origin::Empty = origin {
            merge(&mut cluster["spec"], json!({"bootstrap": null, "externalClusters": null}));
        }
    }

    fn member_selector(&self) -> &'static str {
        "cnpg.io/podRole=instance"
    }

    fn settled_primary(&self, orders: &Orders) -> Option<String> {
        let status = orders.namespace.get(CLUSTER)["status"].take();
        let is_settled =
            status["phase"] == "Cluster in healthy state" && status["currentPrimary"] == status["targetPrimary"];
        status["currentPrimary"].as_str().filter(|_| is_settled).map(str::to_owned)
    }

    fn claim_of(&self, member: &str) -> String {
        member.to_owned()
    }

    fn switch_over(&self, orders: &Orders, candidate: &str) {
        let status = json!({"targetPrimary": candidate, "phase": "Switchover in progress"});
        orders.patch(CLUSTER, &["--subresource=status"], json!({"status": status}));
    }

    fn crash_primary(&self, orders: &Orders) {
        orders.namespace.kubectl(&["delete", "pod", &orders.primary(), "--grace-period=1"]).text();
    }

    fn restart_every_member(&self, orders: &Orders) {
        let annotations = json!({"kubectl.kubernetes.io/restartedAt": "2026-03-01T00:00:00Z"});
        orders.patch(CLUSTER, &[], json!({"metadata": {"annotations": annotations}}));
    }

    fn scale_to(&self, orders: &Orders, members: usize) {
        orders.patch(CLUSTER, &[], json!({"spec": {"instances": members}}));
    }
}
