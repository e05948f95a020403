//! Incrementals, encryption, a change of key, an upgrade of the format, pins and retention, all from a policy.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::{Namespace, merge};
use tiptoe_e2e::postgres::{Server, hand_to_owner};
use tiptoe_e2e::wait;

const OLD_KEY: &str = "the old key, of enough bytes\n";
const NEW_KEY: &str = "the new key, of enough bytes\n";

/// Makes the Secret `keys` anew, with just these entries.
fn set_keys(namespace: &Namespace, keys: Value) {
    namespace.kubectl(&["delete", "secret", "keys", "--ignore-not-found"]).text();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": keys});
    namespace.apply(secret).ok();
}

/// Creates a Backup under the policy `orders`, asserts that it ends in `phase`, and returns its status.
#[track_caller]
fn back_up(namespace: &Namespace, name: &str, mut spec: Value, phase: &str) -> Value {
    merge(&mut spec, json!({"policyRef": {"name": "orders"}}));
    namespace.ended(&namespace.create("Backup", name, spec), phase)
}

#[test]
fn a_policy_keeps_an_encrypted_chain_within_its_retention() {
    let namespace = Namespace::new("repository");
    let scratch = Scratch::default();
    set_keys(&namespace, json!({"key": OLD_KEY}));
    namespace.database("orders-db", |_| {});
    let storage = json!({"compression": "zstd", "encryption": {"secretRef": {"name": "keys"}}});
    let mut spec = json!({"storage": storage, "repositoryFormat": 1, "fullEvery": "2w", "retention": {"keepLast": 1}});
    namespace.policy("orders", spec.clone()).ok();
    assert_eq!(namespace.ended(&namespace.backup_named("orders-first"), "Succeeded")["type"], "full");
    let pinned = back_up(&namespace, "pinned", json!({"type": "full", "pin": true}), "Succeeded");
    assert_eq!(pinned["typeReason"], "a full backup was asked for");
    assert_eq!(pinned["repositoryFormat"], 1);

    set_keys(&namespace, json!({"key": NEW_KEY}));
    assert_eq!(back_up(&namespace, "wrong", json!({}), "Failed")["conditions"][0]["reason"], "KeyWrong");

    set_keys(&namespace, json!({"key": NEW_KEY, "previousKey": OLD_KEY}));
    spec["repositoryFormat"] = json!(2);
    namespace.policy("orders", spec).ok();
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 42");
    let last = back_up(&namespace, "last", json!({}), "Succeeded");
    assert_eq!(last["type"], "incremental", "{last:#}");
    assert!(last["storedBytes"].as_u64().unwrap() < 1 << 20, "{last:#}");
    assert_eq!(last["repositoryFormat"], 2);
    wait::until("the metric", || namespace.metric("tiptoe_repository_format") == Some(2.0));

    std::fs::write(scratch.path("key"), NEW_KEY).unwrap();
    let tiptoe = namespace.repository().env("TIPTOE_KEY_FILE", scratch.path("key"));
    let restored = scratch.path("restored");
    assert_eq!(json!(tiptoe.ids()), json!([pinned["backupId"], last["backupId"]]));
    tiptoe.restore(&restored).text();
    hand_to_owner(&restored);
    assert_eq!(Server::judge(18, &restored).sql("TABLE t"), "42");
}
