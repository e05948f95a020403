//! The plan in a policy's status follows the node's labels.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::Namespace;

const MIB: u64 = 1 << 20;

/// A node, and the plan that the operator is to make for it.
struct PlannedNode {
    name: &'static str,
    instance_type: Option<&'static str>,
    cpus: u32,
    read_size_bytes: u64,
    readers: u64,
    part_size_bytes: u64,
    /// Words from the reasons that the plan gives.
    reason: &'static str,
}

const NODES: [PlannedNode; 5] = [
    PlannedNode {
        name: "large",
        instance_type: Some("i8ge.12xlarge"),
        cpus: 48,
        read_size_bytes: 4 * MIB,
        readers: 48,
        part_size_bytes: 64 * MIB,
        reason: "i8ge is a dense-NVMe family",
    },
    PlannedNode {
        name: "small",
        instance_type: Some("i8ge.xlarge"),
        cpus: 4,
        read_size_bytes: MIB,
        readers: 4,
        part_size_bytes: 54 * MIB,
        reason: "NVMe count of 1",
    },
    PlannedNode {
        name: "general",
        instance_type: Some("m6id.4xlarge"),
        cpus: 16,
        read_size_bytes: MIB,
        readers: 8,
        part_size_bytes: 64 * MIB,
        reason: "half of 16 vCPUs",
    },
    PlannedNode {
        name: "tiny",
        instance_type: Some("t3.large"),
        cpus: 2,
        read_size_bytes: MIB,
        readers: 2,
        part_size_bytes: 40 * MIB,
        reason: "no more than 2",
    },
    PlannedNode {
        name: "unlabelled",
        instance_type: None,
        cpus: 8,
        read_size_bytes: MIB,
        readers: 4,
        part_size_bytes: 27 * MIB,
        reason: "the safe default",
    },
];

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

/// The plan for a node in a policy's status, or null.
fn plan_of<'a>(policy: &'a Value, node: &str) -> &'a Value {
    let targets = policy["status"]["targets"].as_array().map_or(&[][..], Vec::as_slice);
    targets.iter().find(|target| target["node"] == node).map_or(&Value::Null, |target| &target["plan"])
}

#[test]
fn labels_decide_the_plan_and_status_says_why() {
    let namespace = Namespace::new("plans");
    for node in NODES {
        add_node(&namespace, node.name, node.instance_type, node.cpus);
    }
    let source =
        json!({"podSelector": null, "nodeSelector": {"matchLabels": {"planned": "yes"}}, "hostPath": "/dat/pg"});
    namespace.policy("fleet", json!({"source": source, "suspend": true})).ok();

    let policy = namespace.wait_for("backuppolicy/fleet", |policy| policy["status"]["targets"][4].is_object());
    for node in NODES {
        let plan = plan_of(&policy, node.name);
        assert_eq!(plan["readSizeBytes"], node.read_size_bytes, "{}", node.name);
        assert_eq!(plan["readers"], node.readers, "{}", node.name);
        assert_eq!(plan["partSizeBytes"], node.part_size_bytes, "{}", node.name);
        assert!(plan["reasons"].to_string().contains(node.reason), "{plan:#}");
        assert_eq!(plan["ioMode"], "direct", "{plan:#}");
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
