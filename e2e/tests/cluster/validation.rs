//! What the API server refuses, and what the chart grants.

use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::Namespace;
use tiptoe_e2e::project;

fn has_current_status(policy: &Value) -> bool {
    policy["status"]["observedGeneration"] == policy["metadata"]["generation"]
}

#[test]
fn malformed_objects_are_refused_with_a_remedy() {
    let namespace = Namespace::new("validation");
    let s3 = |fields| json!({"storage": {"s3": fields}});
    for (patch, remedy) in [
        (json!({"schedule": "0 0 3 * * *"}), "write five cron fields"),
        (json!({"source": {"nodeSelector": {}, "hostPath": "/data"}}), "exactly one of podSelector and nodeSelector"),
        (json!({"source": {"hostPath": "/data"}}), "nodeSelector and hostPath go together"),
        (s3(json!({"bucket": "s3://backups"})), "the bucket's name alone"),
        (s3(json!({"prefix": "s3://backups/orders"})), "the prefix alone"),
        (s3(json!({"endpoint": "https://key:secret@s3"})), "credentials go in secretRef"),
        (s3(json!({"storageClass": "GLACIER"})), "GLACIER_IR"),
        (json!({"tuning": {"ioMode": "fast"}}), "supported values"),
        (json!({"image": "mine"}), "unknown field \"spec.image\""),
    ] {
        namespace.policy("bad", patch).fails(1, &[remedy]);
    }

    // Each way to write a size is understood: the policy's only trouble is that it matches no pod.
    for size in [json!(4194304), json!("4Mi"), json!("4MiB")] {
        namespace.policy("sizes", json!({"tuning": {"readSize": size, "memoryLimit": 8u64 << 30}})).ok();
        let policy = namespace.wait_for("backuppolicy/sizes", has_current_status);
        assert_eq!(policy["status"]["conditions"][0]["reason"], "NoMatch");
    }

    namespace.policy("slow", json!({"tuning": {"maxReadRate": 200}, "timeout": "2d"})).ok();
    namespace.describes("backuppolicy/slow", &["InvalidSpec", "at least 64Ki"]);

    let backup = namespace.back_up_now("orphan", "absent");
    namespace.describes(&backup, &["PolicyNotFound"]);
    let change = ["patch", &backup, "--type=merge", r#"--patch={"spec":{"policyRef":{"name":"other"}}}"#];
    namespace.kubectl(&change).outcome().fails(1, &["cannot be changed"]);
}

/// The API server's `yes` or `no` on whether the operator may do `what`.
fn operator_may(what: &str) -> String {
    let ask = ["auth", "can-i", "--all-namespaces", "--as=system:serviceaccount:tiptoe:tiptoe"];
    Command::new("kubectl").args(ask).args(what.split(' ')).outcome().stdout.trim().to_owned()
}

#[test]
fn the_operator_can_read_no_secret_and_change_no_spec() {
    assert_eq!(operator_may("create jobs"), "yes");

    let forbidden =
        ["get secrets", "list secrets", "create pods --subresource=exec", "patch backuppolicies", "patch nodes"];
    for what in forbidden {
        assert_eq!(operator_may(what), "no", "{what}");
    }
}

#[test]
fn the_charts_ways_back_reach_the_operator() {
    let render =
        |values| Command::new("helm").arg("template").arg(project("charts/tiptoe")).args(["--set", values]).outcome();
    for (values, flag) in [("tuning.ioMode=buffered", "- --buffered"), ("tuning.enabled=false", "- --no-tuning")] {
        assert!(render(values).ok().stdout.contains(flag));
        assert!(!render("logLevel=info").ok().stdout.contains(flag));
    }
    render("tuning.ioMode=slow").fails(1, &["ioMode"]);
}
