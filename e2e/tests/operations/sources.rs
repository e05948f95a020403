//! The places where a database lives: a node, a PVC, several pods.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::Namespace;
use tiptoe_e2e::node_database::NodeDatabase;

#[test]
fn postgresql_on_the_node_itself_with_its_wal_behind_a_link() {
    let namespace = Namespace::new("on-node");
    let scratch = Scratch::default();
    let database = NodeDatabase::start(&["node", "n1"]);
    database.sql("CREATE TABLE t AS SELECT 42");
    // The lab's drive is a single loop device, which the sidecar can see for itself.
    namespace.kubectl(&["label", "node", "n1", "tiptoe.dev/nvme-count=4"]).text();
    namespace.policy("orders", NodeDatabase::policy("n1")).ok();

    let backup = namespace.backup_named("orders-first");
    let status = namespace.ended(&backup, "Succeeded");
    assert_eq!(namespace.get("backuppolicy/orders")["status"]["targets"][0]["plan"]["readSizeBytes"], 4 << 20);
    assert_eq!(status["plan"]["readSizeBytes"], 1 << 20, "the device outranks the label");
    namespace.describes(&backup, &["TopologyMismatch", "going by the device"]);
    assert_eq!(namespace.restore_and_judge(&status, &scratch).sql("TABLE t"), "42");
}

#[test]
fn a_pvc_under_the_restricted_level_is_backed_up_unprivileged() {
    let namespace = Namespace::new("restricted");
    let scratch = Scratch::default();
    namespace.database("orders-db", |pod| pod["spec"]["volumes"] = json!([namespace.claim("local")]));
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 42");
    namespace.kubectl(&["label", "namespace", "restricted", "pod-security.kubernetes.io/enforce=restricted"]).text();
    namespace.policy("orders", json!({})).ok();

    let status = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    assert_eq!(status["plan"]["ioMode"], "direct");
    assert!(status["plan"]["reasons"].to_string().contains("holds itself to 25:100"), "{status:#}");
    let policy_status = namespace.get("backuppolicy/orders")["status"].to_string();
    assert!(policy_status.contains("unprivileged, as the namespace enforces Pod Security level restricted"));
    assert_eq!(namespace.restore_and_judge(&status, &scratch).sql("TABLE t"), "42");
}

#[test]
fn a_policy_waits_for_its_databases_and_backs_up_every_match() {
    let namespace = Namespace::new("several");
    namespace.policy("orders", json!({})).ok();
    namespace.describes("backuppolicy/orders", &["NoMatch", "matches no pod"]);

    namespace.policy("orders", json!({"suspend": true})).ok();
    namespace.database("shard-a", |_| {});
    namespace.database("shard-b", |_| {});

    let status = namespace.ended(&namespace.back_up_now("all", "orders"), "Succeeded");
    let members: Vec<&Value> = status["members"].as_array().unwrap().iter().map(|member| &member["target"]).collect();
    assert_eq!(members, ["shard-a", "shard-b"]);
    let stored = namespace.repository().list();
    assert_eq!(stored.len(), 2, "{stored:#?}");
    assert_ne!(stored[0]["cluster"], stored[1]["cluster"], "{stored:#?}");
}
