//! One setting ships WAL beside every member, through a failover and through a gap.

use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, metrics};
use tiptoe_e2e::wait;

#[test]
fn to_just_before_a_drop_and_to_a_point_after_a_failover() {
    let namespace = Namespace::new("failover");
    namespace.database("old", |_| {});
    let trust = "echo 'host replication postgres all trust' >>/var/lib/postgresql/data/pg_hba.conf";
    namespace.exec("old", &["sh", "-c", trust]).text();
    namespace.sql("old", "SELECT pg_reload_conf(); CREATE TABLE t AS SELECT 'first' AS v");

    let spec = json!({"source": {"oneCluster": true}, "wal": {"enabled": true, "maxDelay": "2s"}});
    namespace.policy("orders", spec).ok();
    namespace.wait_for_reason("WalShipping", "Shipping");
    let window = wait::for_value("a window", || {
        namespace.get("backuppolicy/orders")["status"]["wal"]["windows"].get(0).cloned()
    });
    assert!(window["from"].is_string(), "{window}");
    assert!(window["until"].is_null(), "{window}");
    assert_eq!(namespace.shippers()[0]["spec"]["containers"][0]["securityContext"]["runAsUser"], 999);
    wait::until("the lag to be a metric", || metrics().contains(r#"tiptoe_wal_lag_seconds{namespace="failover""#));

    let conninfo = format!("host={} user=postgres", namespace.get("pod/old")["status"]["podIP"].as_str().unwrap());
    namespace.restore_and_start("new", json!({"standby": {"primaryConninfo": conninfo}}));
    namespace.kubectl(&["label", "pod/new", "app=orders-db"]).text();

    namespace.sql("old", "INSERT INTO t VALUES ('second')");
    let printed = namespace.sql("old", "BEGIN; DROP TABLE t; SELECT pg_current_xact_id(); COMMIT");
    let xid: u64 = printed.lines().find_map(|line| line.parse().ok()).unwrap();
    wait::until("the standby to have a shipper and the drop", || {
        namespace.sql("new", "SELECT count(*), to_regclass('t') FROM pg_replication_slots") == "1|"
    });

    namespace.kubectl(&["delete", "pod/old"]).text();
    namespace.sql("new", "SELECT pg_promote()");
    namespace.sql("new", "CREATE TABLE u AS SELECT 'promoted' AS v");
    let time = namespace.sql("new", "SELECT now()");
    namespace.sql("new", "INSERT INTO u VALUES ('too late')");
    namespace.wait_until_recoverable(&time);
    wait::until("the old primary's shipper to go", || namespace.shippers().len() == 1);

    namespace.restore_and_start("before-drop", json!({"target": {"xid": xid, "exclusive": true}}));
    assert_eq!(namespace.sql("before-drop", "TABLE t"), "first\nsecond");
    namespace.restore_and_start("after-failover", json!({"target": {"time": time}}));
    assert_eq!(namespace.sql("after-failover", "TABLE u"), "promoted");
    assert_eq!(namespace.repository().list().len(), 1, "no gap called for another backup");
}

#[test]
fn a_gap_starts_a_backup_and_shows_between_two_windows() {
    let namespace = Namespace::new("gap");
    namespace.database("orders-db", |_| {});
    namespace.policy("orders", json!({"wal": {"enabled": true}})).ok();
    namespace.wait_for_reason("WalShipping", "Shipping");

    // While shipping is off, the server recycles WAL that was never stored.
    namespace.policy("orders", json!({})).ok();
    let shipper = wait::for_value("the shipper to be told to go", || {
        namespace.shippers().pop().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    });
    namespace.kubectl(&["delete", "pod", "--grace-period=1", shipper["metadata"]["name"].as_str().unwrap()]).text();
    for _ in 0..3 {
        namespace.sql("orders-db", "CREATE TABLE t (); DROP TABLE t; SELECT pg_switch_wal()");
        namespace.sql("orders-db", "CHECKPOINT");
    }

    namespace.policy("orders", json!({"wal": {"enabled": true}})).ok();
    namespace.ended(&namespace.backup_named("orders-gap"), "Succeeded");
    let windows = namespace.wait_for_reason("WalShipping", "Shipping")["status"]["wal"]["windows"].take();
    assert!(windows[0]["until"].is_string(), "{windows}");
    assert!(windows[1]["from"].is_string(), "{windows}");
    assert!(windows[1]["until"].is_null(), "{windows}");
}
