//! Whatever stops shipping shows in the policy, and mending a Secret is all that it takes to go on.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::hop::{Hop, access_denied};
use tiptoe_e2e::kube::{HUB_ADDRESS, Namespace, S3_ENDPOINT, S3_PORT, condition};
use tiptoe_e2e::minio::{ACCESS_KEY, TemporaryKeys};
use tiptoe_e2e::wait;

/// A database whose WAL is shipped through a hop, which can interfere. Returns once it has a recovery window.
fn start_shipping(name: &str) -> (Namespace, Hop) {
    let namespace = Namespace::new(name);
    let hop = Hop::on(HUB_ADDRESS, S3_PORT);
    namespace.database("orders-db", |_| {});
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 'stored' AS v");
    let storage = json!({"s3": {"endpoint": hop.url}});
    namespace.policy("orders", json!({"storage": storage, "wal": {"enabled": true, "maxDelay": "2s"}})).ok();
    namespace.wait_for("backuppolicy/orders", |policy| {
        condition(policy, "WalShipping")["status"] == "True" && policy["status"]["wal"]["windows"][0].is_object()
    });
    (namespace, hop)
}

/// Asserts that the policy gives `reason`, that the lag grows, and that the window ends before the last commit.
fn assert_says_so(namespace: &Namespace, reason: &str) {
    let policy = namespace.wait_for_reason("Ready", reason);
    assert_eq!(condition(&policy, "Ready")["status"], "False");
    assert_eq!(condition(&policy, "WalShipping")["status"], "False");

    let lag = wait::for_value("a lag", || namespace.metric("tiptoe_wal_lag_seconds"));
    wait::until("the lag to grow", || namespace.metric("tiptoe_wal_lag_seconds") > Some(lag + 2.0));

    let end = policy["status"]["wal"]["windows"][0]["until"].as_str().expect("the window is closed");
    let ends_before_last_commit = format!("SELECT '{end}' < max(v::timestamptz) FROM t WHERE v <> 'stored'");
    assert_eq!(namespace.sql("orders-db", &ends_before_last_commit), "t");
}

#[test]
fn rotated_s3_keys_and_a_rotated_password_reach_the_running_shipper() {
    let (namespace, hop) = start_shipping("rotation");
    let first_uid = namespace.shippers()[0]["metadata"]["uid"].as_str().unwrap().to_owned();
    let commit = || namespace.sql("orders-db", "INSERT INTO t VALUES (clock_timestamp())");

    hop.interfere(|request| request.is_signed_by(ACCESS_KEY).then(access_denied));
    commit();
    assert_says_so(&namespace, "StoreAccessDenied");
    namespace.set_secret("s3-keys", &TemporaryKeys::from(S3_ENDPOINT).variables());
    namespace.wait_for_reason("WalShipping", "Shipping");

    namespace.sql("orders-db", "ALTER ROLE tiptoe PASSWORD 'second'");
    namespace.sql("orders-db", "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'tiptoe'");
    commit();
    assert_says_so(&namespace, "LoginFailed");
    namespace.set_secret("orders-login", &[("password", "second")]);
    let policy = namespace.wait_for_reason("Ready", "Scheduled");
    let windows = &policy["status"]["wal"]["windows"];
    assert!(windows[0]["until"].is_null());
    assert!(windows[1].is_null());

    let shipper = namespace.shippers().remove(0);
    assert_eq!(shipper["metadata"]["uid"], first_uid, "the pod was replaced");
    assert_eq!(shipper["status"]["containerStatuses"][0]["restartCount"], 0);
    namespace.wait_until_recoverable(&namespace.sql("orders-db", "SELECT now()"));
    namespace.restore_and_start("restored", json!({}));
    assert_eq!(namespace.sql("restored", "SELECT count(*) FROM t"), "3");
}

#[test]
fn a_deleted_shipper_is_replaced_while_it_still_tries_to_store_its_wal() {
    let (namespace, hop) = start_shipping("replaced");
    hop.interfere(|_| Some(access_denied()));
    namespace.sql("orders-db", "INSERT INTO t VALUES (clock_timestamp())");

    let old = namespace.shippers()[0]["metadata"]["name"].as_str().unwrap().to_owned();
    namespace.kubectl(&["delete", "pod", "--wait=false", &old]).text();
    let has_started = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].is_string();
    wait::until("both to be there", || namespace.shippers().iter().filter(|pod| has_started(pod)).count() == 2);
    assert_says_so(&namespace, "StoreAccessDenied");

    hop.mend();
    namespace.wait_for_reason("Ready", "Scheduled");
}
