//! Each mistake shows its cause and remedy in `kubectl describe`, and no backup is listed.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT, lab};
use tiptoe_e2e::minio::signed_curl;

/// Applies a policy with `patch`, and asserts that its Backup fails, that both say `words`, and that nothing is stored.
fn assert_fails_with(namespace: &Namespace, policy: &str, patch: Value, words: &[&str]) {
    namespace.policy(policy, patch).ok();
    let backup = namespace.back_up_now(&format!("{policy}-now"), policy);
    let status = namespace.ended(&backup, "Failed");
    assert!(status["backupId"].is_null(), "{status:#}");
    assert!(status["conditions"].to_string().contains("Stalled"), "{status:#}");
    namespace.describes(&backup, words);
    namespace.describes(&format!("backuppolicy/{policy}"), words);
    assert_eq!(namespace.repository().list().len(), 0);
}

#[test]
fn a_wrong_password_bucket_directory_or_secret() {
    let namespace = Namespace::new("mistakes");
    namespace.database("orders-db", |_| {});
    let login =
        ["create", "secret", "generic", "wrong", "--from-literal=username=tiptoe", "--from-literal=password=hunter2"];
    namespace.kubectl(&login).text();

    let password = json!({"postgres": {"secretRef": {"name": "wrong"}}});
    let words = ["LoginFailed", "password authentication failed", "postgres.secretRef"];
    assert_fails_with(&namespace, "password", password, &words);

    let bucket = json!({"storage": {"s3": {"bucket": "absent"}}});
    assert_fails_with(&namespace, "bucket", bucket, &["BucketNotFound", "s3://absent", "create the bucket"]);
    // The bucket is still absent. curl exits with 22 when the server answers with an error.
    signed_curl(&format!("{S3_ENDPOINT}/absent")).outcome().fails(22, &["404"]);

    let directory = json!({"source": {"dataDirectory": "/var/lib/postgresql"}});
    let words = ["WrongDataDirectory", "/var/lib/postgresql/data", "source.dataDirectory"];
    assert_fails_with(&namespace, "directory", directory, &words);

    let secret = json!({"postgres": {"secretRef": {"name": "absent"}}, "startTimeout": "15s"});
    assert_fails_with(&namespace, "secret", secret, &["SecretMissing", "\"absent\" not found", "create the Secret"]);

    assert!(!namespace.kubectl(&["get", "backuppolicies,backups,events", "--output=json"]).text().contains("hunter2"));

    // Mending the policy is enough to see it work.
    namespace.policy("bucket", json!({})).ok();
    namespace.ended(&namespace.backup_named("bucket-edit2"), "Succeeded");
    namespace.kubectl(&["wait", "--for=condition=Ready", "--timeout=60s", "backuppolicy/bucket"]).text();
}

/// What makes a policy back up `host_path` on the node n1.
fn on_node(host_path: &str) -> Value {
    let selector = json!({"matchLabels": {"kubernetes.io/hostname": "n1"}});
    json!({"source": {"podSelector": null, "nodeSelector": selector, "hostPath": host_path}})
}

#[test]
fn a_forbidden_host_path() {
    let listed = Namespace::new("forbidden-path");
    let words = ["ForbiddenHostPath", "/etc is not under", "allowedHostPaths"];
    assert_fails_with(&listed, "outside", on_node("/etc"), &words);
    assert_fails_with(&listed, "climbing", on_node("/data/../etc"), &["ForbiddenHostPath", "holds `..`"]);
    assert_eq!(listed.list("jobs").len(), 0);
    // A finished Job is deleted, but the Event of its pod's creation stays.
    let created =
        listed.kubectl(&["get", "events", "--field-selector=reason=SuccessfulCreate", "--output=name"]).text();
    assert_eq!(created, "", "a Job has run");

    lab(&["node", "n1", "ln", "-sfn", "/etc", "/data/way-out"]).text();
    assert_fails_with(&listed, "linked", on_node("/data/way-out"), &["WrongDataDirectory", "No such file"]);

    let unlisted = Namespace::new("unlisted");
    assert_fails_with(&unlisted, "orders", on_node("/data/pg"), &["ForbiddenHostPath", "hostPathNamespaces"]);
}

#[test]
fn a_namespace_whose_pod_security_refuses_the_pod() {
    let namespace = Namespace::new("baseline");
    namespace.database("orders-db", |_| {});
    namespace.kubectl(&["label", "namespace", "baseline", "pod-security.kubernetes.io/enforce=baseline"]).text();
    let words = ["PodSecurityRefused", "level baseline", "pod-security.kubernetes.io/enforce=privileged"];
    assert_fails_with(&namespace, "orders", json!({}), &words);
}

#[test]
fn an_empty_database_in_the_place_of_a_lost_one_stalls_the_policy_until_accepted() {
    let namespace = Namespace::new("replaced");
    namespace.database("old", |_| {});
    namespace.policy("orders", json!({})).ok();
    namespace.wait_for("backuppolicy/orders", |policy| policy["status"]["clusters"][0].is_object());

    namespace.kubectl(&["delete", "pod", "old"]).text();
    namespace.database("new", |_| {});

    namespace.ended(&namespace.back_up_now("next", "orders"), "Failed");
    let new_id = namespace.sql("new", "SELECT system_identifier FROM pg_control_system()");
    namespace.describes("backuppolicy/orders", &["SystemIdChanged", &new_id, "acceptSystemIds"]);
    assert_eq!(namespace.repository().list().len(), 1);

    namespace.policy("orders", json!({"source": {"acceptSystemIds": [new_id]}})).ok();
    namespace.wait_for("backuppolicy/orders", |policy| policy["status"]["clusters"][0]["systemId"] == new_id);
}
