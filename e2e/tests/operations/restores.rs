//! `Restore` objects: they never overwrite unless asked, and never a running server.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT, merge};
use tiptoe_e2e::postgres::PASSWORD;

fn enforce_pod_security(namespace: &Namespace, level: &str) {
    let label = format!("pod-security.kubernetes.io/enforce={level}");
    namespace.kubectl(&["label", "--overwrite", "namespace", &namespace.name, &label]).text();
}

/// Creates a Restore from the policy `orders` into the claim `target`, and returns it as `Restore/NAME`.
fn create_restore(namespace: &Namespace, name: &str, mut spec: Value) -> String {
    merge(&mut spec, json!({"policyRef": {"name": "orders"}, "into": {"claimName": "target", "subPath": "data"}}));
    namespace.create("Restore", name, spec)
}

#[track_caller]
fn assert_restore_fails(namespace: &Namespace, name: &str, spec: Value, words: &str) {
    let restore = create_restore(namespace, name, spec);
    let ready = namespace.ended(&restore, "Failed")["conditions"][0].to_string();
    assert!(ready.contains(words), "{ready}");
}

#[test]
fn into_a_claim_under_the_restricted_level_and_then_over_it() {
    let namespace = Namespace::new("restore-claim");
    namespace.database("orders-db", |_| {});
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 42");
    namespace.policy("orders", json!({})).ok();
    let backup = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    let volume = namespace.claim("target");

    enforce_pod_security(&namespace, "restricted");
    let no_zone = json!({"target": {"time": "2026-03-01 14:30:00"}});
    assert_restore_fails(&namespace, "no-zone", no_zone, "has no time zone");
    let too_early = json!({"target": {"time": "2001-01-01T00:00:00Z"}});
    assert_restore_fails(&namespace, "impossible", too_early, "TargetUnreachable");

    let valid = create_restore(&namespace, "valid", json!({}));
    namespace.kubectl(&["wait", "--for=condition=Ready", "--timeout=180s", &valid]).text();
    let status = namespace.ended(&valid, "Succeeded");
    assert_eq!(status["backupId"], backup["backupId"]);
    assert_eq!(status["progress"]["percent"], 100);
    assert_restore_fails(&namespace, "again", json!({}), "it is not empty");

    enforce_pod_security(&namespace, "privileged");
    namespace.start_restored("copy", volume.clone(), |_| {});
    namespace.sql("copy", "UPDATE t SET \"?column?\" = 7");
    assert_restore_fails(&namespace, "running", json!({"overwrite": true}), "a server is running on it");

    namespace.kubectl(&["delete", "pod/copy", "--grace-period=60"]).text();
    namespace.ended(&create_restore(&namespace, "over", json!({"overwrite": true})), "Succeeded");
    namespace.start_restored("copy", volume, |_| {});
    assert_eq!(namespace.sql("copy", "TABLE t"), "42");
}

/// Mounts `volume` at `/space` in the pod's database container.
fn mount_space(pod: &mut Value, mut volume: Value) {
    volume["name"] = json!("space");
    pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
    let mounts = pod["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap();
    mounts.push(json!({"name": "space", "mountPath": "/space"}));
}

#[test]
fn onto_a_node_with_a_tablespace_and_secrets_with_other_key_names() {
    let namespace = Namespace::new("restore-host");
    namespace.database("orders-db", |pod| mount_space(pod, namespace.claim("space")));
    namespace.exec("orders-db", &["mkdir", "/space/pg"]).text();
    namespace.sql("orders-db", "CREATE TABLESPACE space LOCATION '/space/pg'");
    namespace.sql("orders-db", "CREATE TABLE t TABLESPACE space AS SELECT 42");

    let entries = json!({"user": "tiptoe", "pass": PASSWORD, "id": "tiptoe", "secret": "tiptoe-secret"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "other"}, "stringData": entries});
    namespace.apply(secret).ok();
    let keys = json!({"name": "other", "accessKeyIdKey": "id", "secretAccessKeyKey": "secret"});
    let login = json!({"secretRef": {"name": "other", "usernameKey": "user", "passwordKey": "pass"}});
    namespace.policy("orders", json!({"postgres": login, "storage": {"s3": {"secretRef": keys}}})).ok();
    namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");

    let new_space = namespace.claim("new-space");
    let storage =
        json!({"s3": {"bucket": "backups", "prefix": namespace.name, "endpoint": S3_ENDPOINT, "secretRef": keys}});
    let tablespaces = json!([{"location": "/space/pg", "claimName": "new-space", "subPath": "pg"}]);
    let into =
        json!({"hostPath": "/data/restored/orders", "subPath": "data", "node": "n1", "tablespaces": tablespaces});
    namespace.ended(&namespace.create("Restore", "orders", json!({"storage": storage, "into": into})), "Succeeded");

    let restored_volume = json!({"hostPath": {"path": "/data/restored/orders"}});
    namespace.start_restored("copy", restored_volume, |pod| mount_space(pod, new_space));
    assert_eq!(namespace.sql("copy", "TABLE t"), "42");
}
