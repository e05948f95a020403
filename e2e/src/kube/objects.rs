//! Reads, patches and inspects Kubernetes objects as plain JSON, so that scenarios see them as a user does.

use std::process::Command;

use serde_json::Value;

use crate::command::Run;
use crate::project;

/// This file holds a database's pod first, and then the Secrets that the example policy names.
const DATABASE_MANIFEST: &str = "e2e/manifests/database.yaml";

/// Merges `patch` into `base` as a JSON merge patch, in which null removes a field.
pub fn merge(base: &mut Value, patch: Value) {
    json_patch::merge(base, &patch);
}

/// Returns the object's condition of this type, or null if it has none.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let Some(conditions) = object["status"]["conditions"].as_array() else {
        return &Value::Null;
    };
    conditions.iter().find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// Returns the pod of `e2e/manifests/database.yaml`, which runs PostgreSQL.
pub fn database_pod() -> Value {
    read_objects(DATABASE_MANIFEST).remove(0)
}

/// Returns the Secrets that the example policy names.
pub(super) fn example_secrets() -> Vec<Value> {
    read_objects(DATABASE_MANIFEST).into_iter().skip(1).collect()
}

/// Returns the BackupPolicy of `examples/policy.yaml`.
pub(super) fn example_policy() -> Value {
    read_objects("examples/policy.yaml").remove(0)
}

/// Has `kubectl` turn one of the project's YAML files into JSON objects.
pub fn read_objects(path: &str) -> Vec<Value> {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["create", "--dry-run=client", "--output=json", "--filename"]).arg(project(path));
    let json = kubectl.text();
    serde_json::Deserializer::from_str(&json).into_iter().map(|object| object.expect("JSON")).collect()
}
