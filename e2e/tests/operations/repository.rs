//! Incrementals, encryption, a change of key, pins and retention, all from a policy.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::{Namespace, merge};
use tiptoe_e2e::postgres::{Server, hand_to_owner};

const OLD_KEY: &str = "the old key, of enough bytes\n";
const NEW_KEY: &str = "the new key, of enough bytes\n";

#[test]
fn a_policy_keeps_an_encrypted_chain_within_its_retention() {
    let (namespace, scratch) = (Namespace::new("repository"), Scratch::default());
    let set_keys = |keys: Value| {
        namespace.kubectl(&["delete", "secret", "keys", "--ignore-not-found"]).text();
        namespace
            .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": keys}))
            .ok();
    };
    let back_up = |name: &str, mut spec: Value, phase: &str| {
        merge(&mut spec, json!({"policyRef": {"name": "orders"}}));
        namespace.ended(&namespace.create("Backup", name, spec), phase)
    };
    set_keys(json!({"key": OLD_KEY}));
    namespace.database("orders-db", |_| {});
    let storage = json!({"compression": "zstd", "encryption": {"secretRef": {"name": "keys"}}});
    namespace.policy("orders", json!({"storage": storage, "fullEvery": "2w", "retention": {"keepLast": 1}})).ok();
    assert_eq!(namespace.ended(&namespace.backup_named("orders-first"), "Succeeded")["type"], "full");
    let pinned = back_up("pinned", json!({"type": "full", "pin": true}), "Succeeded");
    assert_eq!(pinned["typeReason"], "a full backup was asked for");

    set_keys(json!({"key": NEW_KEY}));
    assert_eq!(back_up("wrong", json!({}), "Failed")["conditions"][0]["reason"], "KeyWrong");
    set_keys(json!({"key": NEW_KEY, "previousKey": OLD_KEY}));
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 42");
    let last = back_up("last", json!({}), "Succeeded");
    assert!(last["type"] == "incremental" && last["storedBytes"].as_u64() < Some(1 << 20), "{last:#}");

    std::fs::write(scratch.path("key"), NEW_KEY).unwrap();
    let (tiptoe, restored) =
        (namespace.repository().env("TIPTOE_KEY_FILE", scratch.path("key")), scratch.path("restored"));
    assert_eq!(json!(tiptoe.ids()), json!([pinned["backupId"], last["backupId"]]));
    tiptoe.restore(&restored).text();
    hand_to_owner(&restored);
    assert_eq!(Server::judge(18, &restored).sql("TABLE t"), "42");
}
