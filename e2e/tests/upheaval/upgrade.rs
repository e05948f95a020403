//! `helm upgrade` while a backup and a shipper run.

use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, leader};
use tiptoe_e2e::{project, wait};

fn upgrade(values: &str) {
    let mut helm = Command::new("helm");
    helm.args(["upgrade", "tiptoe", "--namespace=tiptoe", "--reuse-values", "--wait", "--set-json", values]);
    helm.arg(project("charts/tiptoe")).text();
}

fn count_operator_pods() -> usize {
    let names = Command::new("kubectl").args(["get", "pods", "--namespace=tiptoe", "--output=name"]).text();
    names.lines().count()
}

#[test]
fn it_disturbs_no_backup_and_its_new_limits_hold() {
    let namespace = Namespace::new("upgrade");
    let neighbour = Namespace::new("upgrade-neighbour");
    let unwatched = Namespace::new("upgrade-unwatched");
    namespace.database("orders-db", |_| {});
    neighbour.database("orders-db", |_| {});
    namespace.policy("orders", json!({"tuning": {"maxReadRate": "450Ki"}, "wal": {"enabled": true}})).ok();
    let backup = namespace.backup_named("orders-first");
    let sidecar = namespace.copying_pod(&backup);
    let old_leader = leader();

    // The last of these values changes every shipper's pod.
    upgrade(r#"backups.maxPerNode=1,namespaces=["upgrade","upgrade-neighbour"],imagePullSecrets=[{"name":"unused"}]"#);
    wait::until("the old replicas to go", || leader() != old_leader && count_operator_pods() == 2);

    neighbour.policy("orders", json!({})).ok();
    unwatched.policy("orders", json!({})).ok();
    let queued = neighbour.backup_named("orders-first");
    neighbour.describes(&queued, &["Queued", "node n1 is running as many backups as it may"]);
    assert_eq!(namespace.copying_pod(&backup)["metadata"]["uid"], sidecar["metadata"]["uid"]);

    assert_eq!(namespace.ended(&backup, "Succeeded")["attempts"], 1);
    neighbour.ended(&queued, "Succeeded");
    let policy = namespace.wait_for_reason("WalShipping", "Shipping");
    assert_eq!(policy["status"]["wal"]["windows"].as_array().unwrap().len(), 1);

    let is_new = |pod: &Value| pod["spec"]["imagePullSecrets"][0]["name"] == "unused";
    assert!(namespace.list("pods").iter().any(is_new));
    assert_eq!(unwatched.get("backuppolicy/orders")["status"]["observedGeneration"], -1);

    // The scenarios that follow need an operator that watches every namespace.
    upgrade("namespaces=[],imagePullSecrets=[]");
}
