//! Patroni in a plain StatefulSet, with no operator. tiptoe builds its replicas, and bootstraps it on the way back.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT, lab};
use tiptoe_e2e::postgres::PASSWORD;

use crate::orders::{Manager, Orders, Origin};
use crate::patroni_api;

const STATEFUL_SET: &str = "statefulset/orders";
const EXAMPLE_TARGET: &str = r#"target-time: "2026-03-01 14:30:00+00""#;

pub struct Patroni;

impl Patroni {
    pub fn install() -> Self {
        lab(&["load-patroni"]).text();
        Self
    }

    fn adapt_members(&self, spec: &mut Value) {
        spec["volumeClaimTemplates"][0]["spec"]["storageClassName"] = json!(self.name());
        let pod = &mut spec["template"]["spec"];
        for (list, image) in [("initContainers", "localhost/tiptoe:dev"), ("containers", self.image())] {
            pod[list][0]["image"] = json!(image);
            pod[list][0]["imagePullPolicy"] = json!("Never");
        }
        for variable in pod["containers"][0]["env"].as_array_mut().unwrap() {
            match variable["name"].as_str().unwrap() {
                "TIPTOE_REPO" => variable["value"] = json!(format!("s3://backups/{}", self.name())),
                "AWS_ENDPOINT_URL" => variable["value"] = json!(S3_ENDPOINT),
                _ => {}
            }
        }
    }
}

fn adapt_configuration(text: &str, origin: Origin) -> String {
    let text = text.replace("  dcs:\n", "  dcs:\n    loop_wait: 2\n");
    match origin {
        Origin::Empty => text.replace("method: tiptoe", "method: initdb"),
        Origin::Bucket { backup_id, time } => {
            text.replace(EXAMPLE_TARGET, &format!("target-time: \"{time}\"\n    backup: {backup_id}"))
        }
    }
}

impl Manager for Patroni {
    fn name(&self) -> &'static str {
        "patroni"
    }

    fn image(&self) -> &str {
        "localhost/patroni:dev"
    }

    /// Each namespace gives Patroni's own roles other passwords, so the way back cannot lean on the old ones.
    fn prepare(&self, namespace: &Namespace) {
        let uid = namespace.get("secret/orders-login")["metadata"]["uid"].take();
        let passwords = json!({"PATRONI_SUPERUSER_PASSWORD": uid, "PATRONI_REPLICATION_PASSWORD": uid});
        let metadata = json!({"name": "orders-passwords"});
        namespace
            .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": passwords}))
            .ok();
    }

    fn adapt(&self, object: &mut Value, origin: Origin) {
        if object["kind"] == "StatefulSet" {
            self.adapt_members(&mut object["spec"]);
        } else if object["kind"] == "ConfigMap" {
            let configuration = &mut object["data"]["patroni.yaml"];
            *configuration = json!(adapt_configuration(configuration.as_str().unwrap(), origin));
        }
    }

    fn provide_role(&self, orders: &Orders) {
        orders.sql(&format!("CREATE ROLE tiptoe LOGIN REPLICATION PASSWORD '{PASSWORD}'"));
    }

    fn member_selector(&self) -> &'static str {
        "application=patroni"
    }

    fn settled_primary(&self, orders: &Orders) -> Option<String> {
        patroni_api::labelled_primary(orders, "role", "primary")
    }

    fn claim_of(&self, member: &str) -> String {
        format!("data-{member}")
    }

    fn switch_over(&self, orders: &Orders, candidate: &str) {
        patroni_api::switch_over(orders, candidate);
    }

    fn crash_primary(&self, orders: &Orders) {
        patroni_api::crash_primary(orders);
    }

    fn restart_every_member(&self, orders: &Orders) {
        orders.namespace.kubectl(&["rollout", "restart", STATEFUL_SET]).text();
    }

    fn scale_to(&self, orders: &Orders, members: usize) {
        orders.patch(STATEFUL_SET, &[], json!({"spec": {"replicas": members}}));
        let newest = format!("orders-{}", members - 1);
        orders.namespace.wait_until_ready(&newest);
        let log = orders.namespace.kubectl(&["logs", &newest]).text();
        assert!(log.contains("replica has been created using tiptoe"), "{log}");
    }
}
