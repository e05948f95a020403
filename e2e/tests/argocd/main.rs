//! The real Argo CD installs the chart and a policy from Git, shows the policy's health, and prunes it.

mod argo;

use std::fs;
use std::process::Command;

use argo::Argo;
use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::hop::{Hop, access_denied};
use tiptoe_e2e::kube::{HUB_ADDRESS, Namespace, S3_PORT, merge, read_objects};
use tiptoe_e2e::{project, wait};

#[test]
fn from_git_through_failing_backups_to_a_pruned_policy() {
    let argo = Argo::start();
    let namespace = Namespace::new("gitops");
    let hop = Hop::on(HUB_ADDRESS, S3_PORT);
    let commit_file = |name: &str, text: String| {
        fs::write(argo.work_tree().join("gitops").join(name), text).unwrap();
        argo.commit();
    };
    let config_map = |value: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}, "data": {"value": value}});

    Command::new("cp").arg("-r").arg(project("charts/tiptoe")).arg(argo.work_tree()).text();
    fs::create_dir(argo.work_tree().join("gitops")).unwrap();
    commit_file("other.json", config_map("first").to_string());
    let image = json!({"repository": "localhost/tiptoe", "tag": "dev", "pullPolicy": "Never"});
    argo.add_application("tiptoe", json!({"helm": {"valuesObject": {"image": image}}}));
    namespace.database("orders-db", |_| {});
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 42");
    argo.wait_for("tiptoe", "Healthy");

    let mut policy = read_objects("examples/policy.yaml").remove(0);
    let spec = json!({"wal": {"enabled": true}, "storage": {"s3": {"endpoint": hop.url, "prefix": "gitops"}}});
    merge(&mut policy, json!({"metadata": {"namespace": null}, "spec": spec}));
    commit_file("policy.json", policy.to_string());
    argo.add_application("gitops", json!({}));
    argo.wait_for("gitops", "Healthy");
    namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");

    hop.interfere(|request| request.is("PUT", ".pack").then(access_denied));
    for (name, health) in [("once", "Progressing"), ("twice", "Degraded")] {
        namespace.ended(&namespace.back_up_now(name, "orders"), "Failed");
        commit_file("other.json", config_map(name).to_string());
        argo.wait_for("gitops", health);
        assert_eq!(namespace.get("configmap/other")["data"]["value"], name);
    }
    hop.mend();
    let mended = namespace.ended(&namespace.back_up_now("mended", "orders"), "Succeeded");

    // Any drift would have been healed by a further sync.
    for (application, syncs) in [("tiptoe", 1), ("gitops", 3)] {
        let status = argo.wait_for(application, "Healthy");
        assert_eq!(status["history"].as_array().unwrap().len(), syncs, "{status:#}");
        assert!(status["operationState"]["operation"]["sync"]["autoHealAttemptsCount"].is_null(), "{status:#}");
    }

    let stored = namespace.repository().ids();
    fs::remove_file(argo.work_tree().join("gitops/policy.json")).unwrap();
    argo.commit();
    argo.wait_for("gitops", "Healthy");
    wait::until("the policy and its shipper to be gone", || {
        namespace.list("backuppolicies").is_empty() && namespace.shippers().is_empty()
    });
    assert_eq!(namespace.repository().ids(), stored);
    assert_eq!(namespace.restore_and_judge(&mended, &Scratch::default()).sql("TABLE t"), "42");
}
