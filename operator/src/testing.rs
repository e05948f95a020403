//! Objects for table tests of the pure parts.

use clap::Parser;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tiptoe_crds::backup::Backup;
use tiptoe_crds::policy::BackupPolicy;

use crate::settings::config::Config;
use crate::target::Observed;

pub const CREATED: &str = "2026-03-01T12:00:00Z";

pub fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

pub fn config(extra: &[&str]) -> Config {
    let usual = ["operator", "--image=tiptoe:test", "--allowed-host-path=/data", "--allowed-host-path=/mnt"];
    Config::parse_from(usual.iter().chain(extra))
}

/// Merges as a JSON merge patch does.
pub fn patched<T: DeserializeOwned>(mut base: Value, patch: Value) -> T {
    json_patch::merge(&mut base, &patch);
    serde_json::from_value(base).unwrap()
}

fn metadata(name: &str) -> Value {
    json!({"name": name, "namespace": "db", "uid": format!("uid-{name}"), "generation": 1, "creationTimestamp": CREATED})
}

pub fn policy(patch: Value) -> BackupPolicy {
    let spec = json!({
        "schedule": "0 3 * * *",
        "source": {"podSelector": {"matchLabels": {"app": "db"}}},
        "postgres": {"secretRef": {"name": "login"}},
        "storage": {"s3": {"bucket": "backups"}},
    });
    patched(json!({"metadata": metadata("orders"), "spec": spec}), patch)
}

pub fn backup(name: &str, patch: Value) -> Backup {
    patched(json!({"metadata": metadata(name), "spec": {"policyRef": {"name": "orders"}}}), patch)
}

pub fn node(labels: Value) -> Node {
    let status = json!({"capacity": {"cpu": "8", "memory": "32Gi"}});
    patched(json!({"metadata": {"name": "n1", "labels": labels}, "status": status}), json!({}))
}

pub fn pod(name: &str, patch: Value) -> Pod {
    let container = json!({"name": "postgres", "volumeMounts": [{"name": "data", "mountPath": "/var/lib/postgresql"}]});
    let ready = json!({"name": "postgres", "ready": true, "image": "", "imageID": "", "restartCount": 0});
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    let spec = json!({"nodeName": "n1", "containers": [container], "volumes": [volume]});
    patched(
        json!({"metadata": metadata(name), "spec": spec, "status": {"podIP": "10.0.0.5", "containerStatuses": [ready]}}),
        patch,
    )
}

pub fn observed(pods: Vec<Pod>) -> Observed {
    Observed { pods, nodes: vec![node(json!({}))], ..Observed::default() }
}
