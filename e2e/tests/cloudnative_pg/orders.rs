//! The CloudNativePG Cluster `orders` of the examples, and the things that happen to it.

use std::fs;

use serde_json::{Value, json};
use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT, merge, read_objects};
use tiptoe_e2e::{project, wait};

const CLUSTER: &str = "clusters.postgresql.cnpg.io/orders";
const IMAGE: &str = "localhost/postgres:dev";
pub const STORAGE_CLASS: &str = "cnpg";
/// This runs in a member's pod, and writes for as long as that member is the primary.
const WRITE_LOAD: &str = "while psql -qc 'INSERT INTO noise SELECT generate_series(1, 100)'; do sleep 0.2; done";

pub struct Orders {
    pub namespace: Namespace,
}

impl Orders {
    /// Makes the namespace, with the Secrets and the image that the examples need.
    pub fn prepare() -> Self {
        let namespace = Namespace::new("cnpg");
        let mut login = namespace.get("secret/orders-login");
        merge(&mut login, json!({"type": "kubernetes.io/basic-auth", "metadata": null}));
        login["metadata"] = json!({"name": "orders-login"});
        namespace.kubectl(&["delete", "secret/orders-login"]).text();
        namespace.apply(login).ok();
        let catalog = json!({
            "apiVersion": "postgresql.cnpg.io/v1",
            "kind": "ImageCatalog",
            "metadata": {"name": "lab"},
            "spec": {"images": [{"major": 18, "image": IMAGE}]},
        });
        namespace.apply(catalog).ok();
        Self { namespace }
    }

    /// Applies an example's objects, with the lab's store, image and volumes, and with `patch_of` each kind's spec.
    pub fn apply_example(&self, name: &str, patch_of: impl Fn(&str) -> Option<Value>) {
        for mut object in read_objects(&format!("examples/databases/{name}.yaml")) {
            let kind = object["kind"].as_str().unwrap().to_owned();
            let Some(patch) = patch_of(&kind) else { continue };
            let storage = json!({"s3": {"endpoint": S3_ENDPOINT, "prefix": self.namespace.name}});
            let for_lab = match kind.as_str() {
                "Cluster" => json!({
                    "imageName": null,
                    "imageCatalogRef": {"apiGroup": "postgresql.cnpg.io", "kind": "ImageCatalog", "name": "lab", "major": 18},
                    "imagePullPolicy": "Never",
                    "postgresUID": 999,
                    "postgresGID": 999,
                    "storage": {"storageClass": STORAGE_CLASS},
                    "postgresql": {"parameters": {"shared_buffers": "32MB", "checkpoint_completion_target": "0.02"}},
                }),
                "Clone" => json!({"image": IMAGE, "storage": storage}),
                _ => json!({"storage": storage}),
            };
            merge(&mut object["spec"], for_lab);
            merge(&mut object["spec"], patch);
            wait::until("the operator's webhook to answer", || {
                let outcome = self.namespace.apply(object.clone());
                !outcome.stderr.contains("failed calling webhook") && outcome.ok().code == Some(0)
            });
        }
    }

    /// Runs what the manual says to run once, in the primary's pod.
    pub fn grant(&self) {
        let role_sql = fs::read_to_string(project("examples/role.sql")).unwrap();
        let grants: Vec<_> = role_sql.lines().filter(|line| !line.starts_with("CREATE ROLE")).collect();
        wait::until("the managed role", || self.sql("SELECT to_regrole('tiptoe')") == "tiptoe");
        self.namespace.exec(&self.primary(), &["psql", "--set=ON_ERROR_STOP=1"]).with_input(&grants.join("\n")).ok();
    }

    pub fn primary(&self) -> String {
        self.namespace.get(CLUSTER)["status"]["currentPrimary"].as_str().unwrap().to_owned()
    }

    pub fn members(&self) -> Vec<Value> {
        let mut pods = self.namespace.list("pods");
        pods.retain(|pod| pod["metadata"]["labels"]["cnpg.io/podRole"] == "instance");
        pods
    }

    pub fn sql(&self, sql: &str) -> String {
        self.namespace.sql(&self.primary(), sql)
    }

    pub fn write_load(&self) -> Running {
        self.namespace.exec(&self.primary(), &["sh", "-c", WRITE_LOAD]).start()
    }

    pub fn patch(&self, options: &[&str], patch: Value) {
        self.namespace.kubectl(&["patch", CLUSTER, "--type=merge", "--patch", &patch.to_string()]).args(options).text();
    }

    /// Waits until the operator calls the cluster healthy, and every other member streams from the primary.
    #[track_caller]
    pub fn wait_until_healthy(&self) {
        self.namespace.wait_for(CLUSTER, |cluster| {
            let status = &cluster["status"];
            let is_settled =
                status["phase"] == "Cluster in healthy state" && status["currentPrimary"] == status["targetPrimary"];
            let Some(primary) = status["currentPrimary"].as_str().filter(|_| is_settled) else { return false };
            let count_members = "SELECT count(*) + 1 FROM pg_stat_replication WHERE state = 'streaming'";
            let counted = self.namespace.exec(primary, &["psql", "-Atc", count_members]).outcome().stdout;
            counted.trim().parse().ok() == cluster["spec"]["instances"].as_u64()
        });
    }

    /// Causes `event`, and waits until another member has become the primary.
    pub fn lose_primary(&self, event: impl FnOnce(&str)) {
        let old_primary = self.primary();
        event(&old_primary);
        wait::until("another primary", || self.primary() != old_primary);
    }

    pub fn switch_over_to(&self, member: &str) {
        let status = json!({"targetPrimary": member, "phase": "Switchover in progress"});
        self.lose_primary(|_| self.patch(&["--subresource=status"], json!({"status": status})));
    }

    pub fn restart_every_member(&self) {
        let name = "kubectl.kubernetes.io/restartedAt";
        let time = "2026-03-01T00:00:00Z";
        self.patch(&[], json!({"metadata": {"annotations": {name: time}}}));
        wait::until("every member to restart", || {
            let members = self.members();
            members.len() == 3 && members.iter().all(|pod| pod["metadata"]["annotations"][name] == time)
        });
    }
}
