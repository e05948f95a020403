//! Tests of how a policy's pods and nodes become targets.

mod usual_layouts;

use serde_json::{Value, json};
use tiptoe_api::plan::IoMode;
use tiptoe_api::size::MIB;

use super::{ClusterFacts, Target, resolve};
use crate::reporting::problem::Problem;
use crate::testing::{config, node, observed, pod, policy};

/// Gives the first target if it can be backed up, and else the problem of the policy or of that target.
fn usable_target(policy_patch: Value, facts: &ClusterFacts) -> Result<Target, Problem> {
    let mut targets = resolve(&policy(policy_patch), facts, &config(&[]))?;
    let target = targets.all.remove(0);
    match target.layout {
        Ok(_) => Ok(target),
        Err(problem) => Err(problem),
    }
}

#[test]
fn the_count_label_outranks_the_table() {
    let labels = json!({"node.kubernetes.io/instance-type": "i8ge.12xlarge", "tiptoe.dev/nvme-count": "2"});
    let facts = ClusterFacts { nodes: vec![node(labels)], ..observed(vec![pod("db", json!({}))]) };
    let plan = usable_target(json!({}), &facts).unwrap().placement.unwrap().plan;
    assert_eq!((plan.read_size_bytes, plan.readers), (2 * MIB, 48));
}

#[test]
fn the_administrators_overrides_outrank_a_policy() {
    let policy = policy(json!({"spec": {"tuning": {"ioMode": "direct", "enabled": true}}}));
    for (flag, readers) in [("--buffered", 4), ("--no-tuning", 1)] {
        let mut targets = resolve(&policy, &observed(vec![pod("db", json!({}))]), &config(&[flag])).unwrap();
        let plan = targets.all.remove(0).placement.unwrap().plan;
        assert_eq!((plan.io_mode, plan.readers), (IoMode::Buffered, readers));
    }
}

#[test]
fn a_pod_gives_its_port_sub_path_and_shareable_volumes() {
    let container = json!({
        "name": "postgres",
        "env": [{"name": "ME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "PGPORT", "value": "6000"}],
        "volumeMounts": [
            {"name": "data", "mountPath": "/pg", "subPathExpr": "pods/$(ME)"},
            {"name": "clock", "mountPath": "/etc/localtime"},
            {"name": "wal", "mountPath": "/wal"},
        ],
    });
    let volumes = json!([
        {"name": "data", "hostPath": {"path": "/data/pg", "type": "DirectoryOrCreate"}},
        {"name": "clock", "hostPath": {"path": "/etc/localtime"}},
        {"name": "wal", "ephemeral": {}},
    ]);
    let database = pod("db", json!({"spec": {"containers": [{"name": "exporter"}, container], "volumes": volumes}}));
    let layout = usable_target(json!({}), &observed(vec![database])).unwrap().layout.unwrap();
    assert_eq!((layout.host.as_str(), layout.port), ("10.0.0.5", 6000));
    assert_eq!(layout.unmounted, ["/etc/localtime"]);
    let mounts: Vec<_> = layout.mounts.iter().map(|mount| (json!(mount.volume), mount.sub_path.as_deref())).collect();
    assert_eq!(
        mounts,
        [
            (json!({"name": "", "hostPath": {"path": "/data/pg"}}), Some("pods/db")),
            (json!({"name": "", "persistentVolumeClaim": {"claimName": "db-wal", "readOnly": true}}), None),
        ]
    );
}

#[test]
fn what_cannot_be_backed_up_is_named() {
    let on_node = |path| json!({"spec": {"source": {"podSelector": null, "nodeSelector": {}, "hostPath": path}}});
    let volume = |source: &str, value| json!({"spec": {"volumes": [{"name": "data", source: value}]}});
    for (policy_patch, pod_patch, reason, cause) in [
        (json!({}), volume("hostPath", json!({"path": "/etc"})), "ForbiddenHostPath", "/etc is not under"),
        (json!({}), volume("emptyDir", json!({})), "UnsupportedVolume", "no PVC or host path"),
        (json!({}), json!({"status": {"containerStatuses": null}}), "SourceNotReady", "pod db is not ready"),
        (json!({"spec": {"source": {"container": "x"}}}), json!({}), "ContainerNotFound", "one of: postgres"),
        (json!({"spec": {"serviceAccountName": "s3"}}), json!({}), "ServiceAccountNotFound", "allow-backups"),
        (json!({"spec": {"tuning": {"readSize": "4M"}}}), json!({}), "InvalidSpec", "multiple of 8KiB"),
        (json!({"spec": {"timeout": "0s"}}), json!({}), "InvalidSpec", "timeout cannot be used"),
        (on_node("/var/lib/pg"), json!({}), "ForbiddenHostPath", "allowedHostPaths"),
        (on_node("/data/pg"), json!({}), "ForbiddenHostPath", "hostPathNamespaces"),
    ] {
        let problem = usable_target(policy_patch, &observed(vec![pod("db", pod_patch)])).unwrap_err();
        assert!(problem.reason == reason.into() && problem.message.contains(cause), "{problem:?}");
    }
}

#[test]
fn one_cluster_picks_a_member_that_is_ready() {
    let pods = vec![pod("db-0", json!({"status": null})), pod("db-1", json!({})), pod("db-2", json!({}))];
    let policy = policy(json!({"spec": {"source": {"oneCluster": true}}}));
    let targets = resolve(&policy, &observed(pods), &config(&[])).unwrap();
    let chosen_names: Vec<_> = targets.chosen().iter().map(|target| &target.name).collect();
    assert_eq!(chosen_names, ["db-1"]);
}
