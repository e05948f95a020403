use serde_json::{Value, json};
use tiptoe_api::plan::IoMode;
use tiptoe_api::size::MIB;

use super::*;
use crate::testing::{config, node, observed, pod, policy};

fn only(policy_patch: Value, observed: &Observed) -> Result<Target, Problem> {
    let target = resolve(&policy(policy_patch), observed, &config(&[]))?.all.remove(0);
    target.layout.clone().map(|_| target)
}

#[test]
fn the_count_label_outranks_the_table() {
    let labels = json!({"node.kubernetes.io/instance-type": "i8ge.12xlarge", "tiptoe.dev/nvme-count": "2"});
    let observed = Observed { nodes: vec![node(labels)], ..observed(vec![pod("db", json!({}))]) };
    let plan = only(json!({}), &observed).unwrap().placement.unwrap().plan;
    assert_eq!((plan.read_size_bytes, plan.readers), (2 * MIB, 48));
}

#[test]
fn the_fleets_ways_back_outrank_a_policy() {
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
    let layout = only(json!({}), &observed(vec![database])).unwrap().layout.unwrap();
    assert_eq!((layout.host.as_str(), layout.port), ("10.0.0.5", 6000));
    assert_eq!(layout.unmounted, ["/etc/localtime"]);
    let mounts: Vec<_> = layout.mounts.iter().map(|m| (json!(m.volume), m.sub_path.as_deref())).collect();
    assert_eq!(
        mounts,
        [
            (json!({"name": "", "hostPath": {"path": "/data/pg"}}), Some("pods/db")),
            (json!({"name": "", "persistentVolumeClaim": {"claimName": "db-wal"}}), None),
        ]
    );
}

#[test]
fn what_cannot_be_backed_up_is_named() {
    let on_node = |path| json!({"spec": {"source": {"podSelector": null, "nodeSelector": {}, "hostPath": path}}});
    let volume = |source: &str, value| json!({"spec": {"volumes": [{"name": "data", source: value}]}});
    for (policy, pod_patch, reason, cause) in [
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
        let problem = only(policy, &observed(vec![pod("db", pod_patch)])).unwrap_err();
        assert!(problem.reason == reason && problem.message.contains(cause), "{problem:?}");
    }
}

#[test]
fn one_cluster_picks_a_member_that_is_ready() {
    let pods = vec![pod("db-0", json!({"status": null})), pod("db-1", json!({})), pod("db-2", json!({}))];
    let policy = policy(json!({"spec": {"source": {"oneCluster": true}}}));
    let targets = resolve(&policy, &observed(pods), &config(&[])).unwrap();
    assert_eq!(targets.chosen().iter().map(|target| &target.name).collect::<Vec<_>>(), ["db-1"]);
}

#[test]
fn the_usual_pod_layouts_are_found_by_their_examples_with_no_override() {
    let read = |path: String| std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    for name in ["official-17", "official-18", "cloudnative-pg", "zalando", "crunchy"] {
        let case: serde_json::Value = serde_json::from_str(&read(format!("src/target/layouts/{name}.json"))).unwrap();
        let example = read(format!("../examples/databases/{}", case["example"].as_str().unwrap()));
        let policy: tiptoe_crds::policy::BackupPolicy =
            serde_saphyr::from_str(example.split("\n---").next().unwrap()).unwrap();
        let ready = json!({"name": case["container"], "ready": true, "image": "", "imageID": "", "restartCount": 0});
        let running =
            json!({"spec": {"nodeName": "n1"}, "status": {"podIP": "10.0.0.5", "containerStatuses": [ready]}});
        let pod: k8s_openapi::api::core::v1::Pod = crate::testing::patched(case["pod"].clone(), running);
        assert!(super::selects(&policy.spec.source.pod_selector, pod.metadata.labels.as_ref().unwrap()), "{name}");

        let layout = resolve(&policy, &observed(vec![pod]), &config(&[])).unwrap().all.remove(0).layout.unwrap();
        assert_eq!(json!(layout.port), case["port"], "{name}");
        for path in case["otherPaths"].as_array().unwrap().iter().chain([&case["dataDirectory"]]) {
            let path = std::path::Path::new(path.as_str().unwrap());
            let is_covered = layout.unmounted.iter().any(|other| path.starts_with(other));
            assert!(layout.mounts.iter().any(|mount| path.starts_with(&mount.path)) && !is_covered, "{name}: {path:?}");
        }
        // Spilo starts as root and names no user, so only a run that may be root reads it.
        if name != "zalando" {
            assert_eq!(json!(layout.run_as_user.unwrap_or(999)), case["uid"], "{name}");
        }
    }
}
