//! Backups beside what else a cluster has: quotas, proxies, cloud roles, standbys that lag, and pods that move.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::hop::Hop;
use tiptoe_e2e::http::Reply;
use tiptoe_e2e::kube::{HUB_ADDRESS, Namespace, S3_PORT, condition};
use tiptoe_e2e::wait;

fn core_object(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "limits"}, "spec": spec})
}

#[test]
fn every_pod_runs_under_a_quota_and_a_limit_range_on_cpu() {
    let namespace = Namespace::new("quota");
    namespace.database("orders-db", |_| {});
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 42");
    namespace.apply(core_object("ResourceQuota", json!({"hard": {"limits.cpu": "20"}}))).ok();
    namespace.apply(core_object("LimitRange", json!({"limits": [{"type": "Container", "min": {"cpu": "20m"}}]}))).ok();
    namespace.wait_for("resourcequota/limits", |quota| quota["status"]["used"].is_object());

    namespace.policy("orders", json!({"startTimeout": "10s"})).ok();
    let refused = namespace.ended(&namespace.backup_named("orders-first"), "Failed");
    assert!(refused["conditions"].to_string().contains("set resources"), "{refused:#}");

    let resources = json!({"requests": {"cpu": "20m"}, "limits": {"cpu": 1}});
    let drill = json!({"schedule": "0 6 1 1 *", "sql": "SELECT count(*) = 1 FROM t"});
    namespace.policy("orders", json!({"resources": resources, "wal": {"enabled": true}, "quickDrill": drill})).ok();
    namespace.wait_for_reason("WalShipping", "Shipping");
    namespace.wait_for_reason("QuickDrillPassed", "Passed");
    namespace.restore_into_claim("back", json!({}));
}

#[test]
fn a_policy_reaches_its_store_through_a_proxy_and_one_failure_does_not_stall_it() {
    let namespace = Namespace::new("proxied");
    let proxy = Hop::on(HUB_ADDRESS, S3_PORT);
    namespace.database("orders-db", |_| {});
    // Nothing listens at this endpoint, so only the proxy leads to the store.
    let s3 = json!({"endpoint": format!("http://{HUB_ADDRESS}:9"), "proxy": {"url": proxy.url}});
    namespace.policy("orders", json!({"storage": {"s3": s3}})).ok();
    let status = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    namespace.restore_and_judge(&status, &Scratch::default());

    proxy.interfere(|_| Some(Reply::new(407, "", "")));
    for (name, why_not_ready) in [("once", "Reconciling"), ("twice", "Stalled")] {
        namespace.ended(&namespace.back_up_now(name, "orders"), "Failed");
        let names_it = |policy: &Value| condition(policy, "Ready")["message"].to_string().contains(name);
        let policy = namespace.wait_for("backuppolicy/orders", names_it);
        assert_eq!(condition(&policy, "Ready")["status"], "False");
        assert_eq!(condition(&policy, why_not_ready)["status"], "True");
    }
}

#[test]
fn the_default_service_account_must_opt_in() {
    let namespace = Namespace::new("default-role");
    namespace.database("orders-db", |_| {});
    namespace.policy("orders", json!({"suspend": true, "storage": {"s3": {"secretRef": null}}})).ok();
    namespace.describes("backuppolicy/orders", &["ServiceAccountNotAllowed", "default has not opted in"]);
    namespace.kubectl(&["annotate", "serviceaccount/default", "tiptoe.dev/allow-backups=true"]).text();
    namespace.wait_for_reason("Ready", "Suspended");
}

#[test]
fn a_standby_that_is_ready_but_not_streaming_is_passed_over() {
    let namespace = Namespace::new("stale-standby");
    namespace.database("b-primary", |_| {});
    let copy_dir = "/var/lib/postgresql/copy";
    namespace.exec("b-primary", &["pg_basebackup", "--checkpoint=fast", "--no-sync", "--pgdata", copy_dir]).text();
    namespace.exec("b-primary", &["touch", &format!("{copy_dir}/standby.signal")]).text();
    let mut standby = tiptoe_e2e::kube::database_pod();
    standby["metadata"]["name"] = json!("a-standby");
    standby["spec"]["initContainers"] = Value::Null;
    standby["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "data", "mountPath": "/var/lib/postgresql/data", "subPath": "stale-standby/b-primary/copy"}]);
    namespace.apply(standby).ok();
    namespace.wait_until_ready("a-standby");
    namespace.sql("b-primary", "CREATE TABLE t AS SELECT 'only on the primary'");

    namespace.policy("orders", json!({"source": {"oneCluster": true}})).ok();
    let status = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    assert_eq!([&status["passedOver"], &status["target"]], [&json!(["a-standby"]), &json!("b-primary")]);
    assert_eq!(namespace.restore_and_judge(&status, &Scratch::default()).sql("TABLE t"), "only on the primary");
}

#[test]
fn a_database_that_leaves_while_the_store_hangs_gets_its_volume_back() {
    let namespace = Namespace::new("moving");
    let hop = Hop::on(HUB_ADDRESS, S3_PORT);
    namespace.database("orders-db", |pod| pod["spec"]["volumes"] = json!([namespace.claim("data")]));
    namespace.policy("orders", json!({"storage": {"s3": {"endpoint": hop.url}}, "wal": {"enabled": true}})).ok();
    namespace.wait_for_reason("WalShipping", "Shipping");
    namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");

    hop.interfere(|_| Some(Reply::Hang));
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 42");
    let backup = namespace.back_up_now("stuck", "orders");
    namespace.wait_for(&backup, |backup| backup["status"]["phase"] == "Running");
    namespace.kubectl(&["delete", "pod/orders-db"]).text();
    let has_short_grace =
        |pod: &Value| pod["metadata"]["deletionGracePeriodSeconds"].as_u64().is_some_and(|grace| grace <= 20);
    wait::until("the shipper to be hurried", || namespace.shippers().iter().all(has_short_grace));
    // The store would hold the backup's pod for longer than this wait lasts.
    wait::until("every pod that mounts the claim to go", || namespace.list("pods").is_empty());
}

#[test]
fn on_openshift_a_restore_and_a_drill_run_as_the_namespaces_user() {
    let namespace = Namespace::new("uid-range");
    namespace.kubectl(&["annotate", "namespace/uid-range", "openshift.io/sa.scc.uid-range=990/10"]).text();
    let toleration = json!({"key": "databases", "operator": "Exists"});
    namespace.database("orders-db", |pod| pod["spec"]["tolerations"] = json!([toleration]));
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 42");
    namespace.policy("orders", json!({"drill": {"schedule": "0 6 1 1 *"}})).ok();
    let status = namespace.wait_for_reason("DrillPassed", "Passed")["status"].take();
    assert!(status["targets"].to_string().contains("unprivileged, as OpenShift"));
    assert_eq!(status["databasePod"], json!({"uid": 999, "tolerations": [toleration]}));

    namespace.kubectl(&["delete", "pod/orders-db"]).text();
    namespace.restore_and_start("restored", json!({}));
    assert_eq!(namespace.sql("restored", "TABLE t"), "42");
}
