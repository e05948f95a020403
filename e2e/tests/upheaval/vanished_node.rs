//! A node and its disk are destroyed under a database that is being written to.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT, database_pod, lab, merge};
use tiptoe_e2e::wait;

/// How long a shipper may leave a commit unstored, unless the policy says otherwise.
const DEFAULT_DELAY_SECONDS: u32 = 10;

/// The database as a StatefulSet that prefers n2, and whose last init container restores into a blank disk.
fn stateful_set() -> Value {
    let mut template = database_pod();
    let spec = &mut template["spec"];
    spec["nodeSelector"].take();
    let on_n2 = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]});
    spec["affinity"] = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on_n2}]}});

    let mut restore = spec["containers"][0].clone();
    merge(
        &mut restore,
        json!({
            "name": "restore",
            "image": "localhost/tiptoe:dev",
            "command": ["tiptoe", "restore", "--if-empty", "/var/lib/postgresql/data", "--repo=s3://backups/disaster", "--s3-endpoint", S3_ENDPOINT],
            "envFrom": [{"secretRef": {"name": "s3-keys"}}],
            "readinessProbe": null,
        }),
    );
    restore["env"].as_array_mut().unwrap().push(json!({"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}));
    spec["initContainers"].as_array_mut().unwrap().push(restore);

    let labels = template["metadata"]["labels"].take();
    let set = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": template["spec"]}});
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "orders-db"}, "spec": set})
}

/// `tests/new_cluster` goes on from the bucket that this leaves.
#[test]
fn the_stateful_set_comes_back_on_the_other_node_with_its_rows() {
    let namespace = Namespace::new("disaster");
    let pod = "orders-db-0";
    namespace.apply(stateful_set()).ok();
    assert_eq!(namespace.wait_until_ready(pod)["spec"]["nodeName"], "n2");
    namespace.add_role(pod);
    namespace.sql(pod, "CREATE TABLE t (n serial, at timestamptz DEFAULT clock_timestamp())");
    namespace.policy("orders", json!({"wal": {"enabled": true}})).ok();
    namespace.wait_for_reason("WalShipping", "Shipping");

    let writer = "while psql -qc 'INSERT INTO t DEFAULT VALUES'; do sleep 0.1; done";
    let _writer = namespace.exec(pod, &["sh", "-c", writer]).start();
    namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");

    // A slow backup is under way when the node goes.
    let slow = json!({"wal": {"enabled": true}, "tuning": {"maxReadRate": "200Ki"}});
    namespace.policy("orders", slow).ok();
    let running = namespace.back_up_now("running", "orders");
    namespace.copying_pod(&running);

    // Rows that are older than the shipper's delay must survive.
    let old_enough = format!("SELECT count(*) FROM t WHERE at < now() - interval '{DEFAULT_DELAY_SECONDS} s'");
    let promised: u64 =
        wait::for_value("rows to age", || namespace.sql(pod, &old_enough).parse().ok().filter(|rows| *rows > 40));
    namespace.policy("orders", json!({"wal": {"enabled": true}})).ok();

    lab(&["destroy", "n2"]).text();
    namespace.kubectl(&["delete", "node", "n2"]).text();
    namespace.kubectl(&["delete", "pods", "--field-selector=spec.nodeName=n2", "--force"]).text();

    assert_eq!(namespace.wait_until_ready(pod)["spec"]["nodeName"], "n1");
    assert_eq!(namespace.sql(pod, &format!("SELECT count(*) = max(n) AND max(n) >= {promised} FROM t")), "t");
    assert!(namespace.ended(&running, "Succeeded")["attempts"].as_u64() > Some(1));

    namespace.sql(pod, "CREATE TABLE afterwards AS SELECT 'healed'");
    namespace.wait_until_recoverable(&namespace.sql(pod, "SELECT now()"));
    namespace.wait_for("backuppolicy/orders", |policy| policy["status"]["wal"]["windows"][0]["timeline"] == 2);
}
