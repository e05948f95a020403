//! The plan in a policy's status follows the node's labels.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::Namespace;

const MIB: u64 = 1 << 20;

/// The lab has no machine of these sizes, so these are Node objects with no kubelet behind them.
fn add_node(namespace: &Namespace, name: &str, instance_type: Option<&str>, cpus: u32) {
    let mut labels = json!({"planned": "yes"});
    if let Some(instance_type) = instance_type {
        labels["node.kubernetes.io/instance-type"] = json!(instance_type);
    }
    let status = json!({"capacity": {"cpu": cpus.to_string(), "memory": "16Gi"}});
    let node =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status});
    namespace.kubectl(&["create", "--filename=-"]).with_input(&node.to_string()).ok();
}

fn plan_of<'a>(policy: &'a Value, node: &str) -> &'a Value {
    let targets = policy["status"]["targets"].as_array().map_or(&[][..], Vec::as_slice);
    targets.iter().find(|target| target["node"] == node).map_or(&Value::Null, |target| &target["plan"])
}

#[test]
fn labels_decide_the_plan_and_status_says_why() {
    let namespace = Namespace::new("plans");
    let cases = [
        ("large", Some("i8ge.12xlarge"), 48, [4 * MIB, 48, 64 * MIB], "i8ge is a dense-NVMe family"),
        ("small", Some("i8ge.xlarge"), 4, [MIB, 4, 54 * MIB], "NVMe count of 1"),
        ("general", Some("m6id.4xlarge"), 16, [MIB, 8, 64 * MIB], "half of 16 vCPUs"),
        ("tiny", Some("t3.large"), 2, [MIB, 2, 40 * MIB], "no more than 2"),
        ("unlabelled", None, 8, [MIB, 4, 27 * MIB], "the safe default"),
    ];
    cases.iter().for_each(|(name, instance_type, cpus, ..)| add_node(&namespace, name, *instance_type, *cpus));
    let source =
        json!({"podSelector": null, "nodeSelector": {"matchLabels": {"planned": "yes"}}, "hostPath": "/dat/pg"});
    namespace.policy("fleet", json!({"source": source, "suspend": true})).ok();

    let policy = namespace.wait_for("backuppolicy/fleet", |policy| policy["status"]["targets"][4].is_object());
    for (name, _, _, figures, reason) in cases {
        let plan = plan_of(&policy, name);
        assert_eq!(["readSizeBytes", "readers", "partSizeBytes"].map(|key| &plan[key]), figures, "{name}");
        assert!(plan["reasons"].to_string().contains(reason) && plan["ioMode"] == "direct", "{plan:#}");
    }

    namespace.kubectl(&["label", "node", "unlabelled", "tiptoe.dev/nvme-count=6"]).text();
    namespace.wait_for("backuppolicy/fleet", |policy| plan_of(policy, "unlabelled")["readSizeBytes"] == 6 * MIB);
    for (tuning, readers) in [(json!({"ioMode": "buffered"}), 24), (json!({"enabled": false}), 1)] {
        namespace.policy("fleet", json!({"source": source, "suspend": true, "tuning": tuning})).ok();
        let policy = namespace.wait_for("backuppolicy/fleet", |policy| plan_of(policy, "large")["readers"] == readers);
        assert_eq!(plan_of(&policy, "large")["ioMode"], "buffered");
    }
    assert_eq!(namespace.list("backups").len(), 0, "a suspended policy starts nothing");
    namespace.kubectl(&["delete", "nodes", "--selector=planned=yes"]).text();
}
