//! The real Argo CD and Flux each install the chart and a policy from Git, show the policy's health, and prune it.
//!
//! Each needs a cluster of its own, which `e2e/test argocd` and `e2e/test flux` provide.

mod argo;
mod flux;
mod site;
mod upgrade;

use std::fs;

use argo::Argo;
use flux::Flux;
use serde_json::{Value, json};
use site::{Controller, Health, Site};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::hop::{Hop, access_denied};
use tiptoe_e2e::kube::{HUB_ADDRESS, Namespace, S3_PORT};
use tiptoe_e2e::{project, wait};

#[test]
fn under_argocd() {
    let mut site = Site::new("argocd");
    argo::start(&mut site);
    go_from_git_to_a_pruned_policy(&site, &Argo(&site));
}

#[test]
fn under_flux() {
    let mut site = Site::new("flux");
    flux::start(&mut site);
    go_from_git_to_a_pruned_policy(&site, &Flux(&site));
}

fn go_from_git_to_a_pruned_policy(site: &Site, controller: &dyn Controller) {
    let namespace = Namespace::new("gitops");
    let hop = Hop::on(HUB_ADDRESS, S3_PORT);
    let config_map = |value: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}, "data": {"value": value}});

    site.commit_object("other.yaml", &config_map("first"));
    site.roll_out(controller, &project(""), "tiptoe");
    namespace.database("orders-db", |_| {});
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 42");

    let spec = json!({"wal": {"enabled": true}, "storage": {"s3": {"endpoint": hop.url}}});
    site.commit_object("policy.yaml", &namespace.policy_manifest("orders", spec));
    controller.follow_folder();
    controller.wait_for(Health::Sound);
    namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");

    hop.interfere(|request| request.is("PUT", ".pack").then(access_denied));
    for (name, health) in [("once", Health::FailedOnce), ("twice", Health::FailedTwice)] {
        namespace.ended(&namespace.back_up_now(name, "orders"), "Failed");
        site.commit_object("other.yaml", &config_map(name));
        controller.wait_for(health);
        assert_eq!(namespace.get("configmap/other")["data"]["value"], name);
    }
    hop.mend();
    let mended = namespace.ended(&namespace.back_up_now("mended", "orders"), "Succeeded");
    controller.wait_for(Health::Sound);
    controller.assert_no_drift();

    let stored = namespace.repository().ids();
    fs::remove_file(site.work_tree().join("gitops/policy.yaml")).unwrap();
    site.commit();
    controller.wait_for(Health::Sound);
    wait::until("the policy to be gone, and its shipper to be going", || {
        let is_going = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_string();
        namespace.list("backuppolicies").is_empty() && namespace.shippers().iter().all(is_going)
    });
    assert_eq!(namespace.repository().ids(), stored);
    assert_eq!(namespace.restore_and_judge(&mended, &Scratch::default()).sql("TABLE t"), "42");
}
