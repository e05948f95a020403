//! What the pods may and may not do to the database, the node and the Secrets.

use k8s_openapi::api::core::v1::PodSpec;
use kube::ResourceExt;
use serde_json::json;

use super::fixtures::ResolvedPolicy;
use crate::testing::{backup, observed, pod};

fn backup_pod(resolved: &ResolvedPolicy) -> PodSpec {
    let job = resolved.backup_job(&backup("now", json!({}))).build("job".into());
    job.spec.unwrap().template.spec.unwrap()
}

#[test]
fn a_policys_text_can_neither_add_a_flag_nor_expand_a_secret() {
    let resolved = ResolvedPolicy::of_one_pod(json!({"spec": {
        "storage": {"s3": {"prefix": "$(PGPASSWORD) --root=/"}},
        "source": {"dataDirectory": "/x/$(PGPASSWORD)"},
        "postgres": {"database": "$(PGPASSWORD)"},
    }}));
    let container = backup_pod(&resolved).containers.remove(0);
    let args = container.args.unwrap();
    assert!(args.contains(&"--repo=s3://backups/$$(PGPASSWORD) --root=/".to_owned()));
    assert_eq!(args[args.len() - 2..], ["--", "/x/$$(PGPASSWORD)"]);
    let database = container.env.unwrap().into_iter().find(|variable| variable.name == "PGDATABASE").unwrap();
    assert_eq!(json!(database), json!({"name": "PGDATABASE", "value": "$$(PGPASSWORD)"}));
}

#[test]
fn the_kubelet_expands_only_the_pods_own_uid() {
    let resolved = ResolvedPolicy::of_one_pod(json!({"spec": {"storage": {"s3": {"region": "$(POD_UID)"}}}}));
    let args = backup_pod(&resolved).containers.remove(0).args.unwrap();
    let expanded: Vec<_> = args.iter().filter(|arg| arg.replace("$$", "").contains('$')).collect();
    assert_eq!(expanded, ["--own-cgroup=$(POD_UID)"]);
}

#[test]
fn a_node_source_mounts_only_the_administrators_prefixes() {
    let source = json!({
        "podSelector": null, "nodeSelector": {}, "hostPath": "/data/link", "extraHostPaths": ["/mnt/a", "/mnt/b"],
    });
    let mut spec = backup_pod(&ResolvedPolicy::new(json!({"spec": {"source": source}}), &observed(vec![])));
    let data_volumes = spec.volumes.unwrap().into_iter().filter(|volume| volume.secret.is_none());
    let paths: Vec<_> = data_volumes.map(|volume| volume.host_path.unwrap().path).collect();
    assert_eq!(paths, ["/data", "/mnt"]);
    let mounts = spec.containers.remove(0).volume_mounts.unwrap();
    assert!(mounts.iter().all(|mount| mount.read_only == Some(true)));
}

#[test]
fn the_databases_volume_is_never_rewritten() {
    let context = json!({"fsGroup": 26, "runAsUser": 26, "seLinuxOptions": {"level": "s0:c1,c2"}});
    let database = pod("db", json!({"spec": {"securityContext": context}}));
    let spec = backup_pod(&ResolvedPolicy::new(json!({"spec": {"privileged": false}}), &observed(vec![database])));
    assert_eq!(json!(spec.security_context), json!({"seLinuxOptions": {"level": "s0:c1,c2"}}));
    assert_eq!(spec.containers[0].security_context.as_ref().unwrap().run_as_user, Some(26));
}

#[test]
fn a_shippers_name_changes_when_its_pod_does_and_only_then() {
    let name = |spec| ResolvedPolicy::of_one_pod(json!({"spec": spec})).shipper_pod().build().unwrap().name_any();
    let plain = name(json!({}));
    assert_eq!(name(json!({"schedule": "0 4 * * *"})), plain);
    assert_ne!(name(json!({"storage": {"compression": "zstd"}})), plain);
    assert_ne!(name(json!({"podLabels": {"team": "orders"}})), plain);
}
