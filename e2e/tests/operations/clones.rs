//! A Clone is a running copy behind a Service. It never shows what its SQL hides, and gets nothing of the node or the keys.

use serde_json::{Value, json};
use tiptoe_e2e::command::{Outcome, Run};
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT, condition, lab, metrics};
use tiptoe_e2e::wait;

const PREPARATION: &str = "UPDATE t SET v = 'masked $(HOME)'; CREATE ROLE staging SUPERUSER LOGIN PASSWORD 'staging'";

/// A database with one row in a tablespace, which is backed up and then deleted. Returns a time before the delete.
fn lose_a_row(namespace: &Namespace) -> String {
    namespace.database("orders-db", |pod| pod["spec"]["volumes"] = json!([namespace.claim("data")]));
    namespace.exec("orders-db", &["mkdir", "/var/lib/postgresql/space"]).text();
    namespace.sql("orders-db", "CREATE TABLESPACE space LOCATION '/var/lib/postgresql/space'");
    namespace.sql("orders-db", "CREATE TABLE t TABLESPACE space AS SELECT 'secret' AS v");
    namespace.policy("orders", json!({"wal": {"enabled": true, "maxDelay": "2s"}})).ok();
    namespace.wait_for_reason("WalShipping", "Shipping");
    namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    namespace.sql("orders-db", "CREATE TABLE later ()");
    let before = namespace.sql("orders-db", "SELECT now()");
    namespace.sql("orders-db", "DELETE FROM t");
    namespace.wait_until_recoverable(&namespace.sql("orders-db", "SELECT now()"));
    before
}

#[track_caller]
fn wait_for_clone(namespace: &Namespace, name: &str, reason: &str) -> Value {
    namespace.wait_for(&format!("clone/{name}"), |clone| {
        let is_current = clone["status"]["observedGeneration"] == clone["metadata"]["generation"];
        let stalled = condition(clone, "Stalled");
        assert!(!is_current || stalled.is_null() || stalled["reason"] == reason, "{stalled}");
        is_current && condition(clone, "Ready")["reason"] == reason
    })
}

/// Runs `sql` as the role `staging`, from the live database's pod and through the Clone's Service.
fn as_staging(namespace: &Namespace, name: &str, sql: &str) -> Outcome {
    let address = namespace.get(&format!("service/{name}"))["spec"]["clusterIP"].as_str().unwrap().to_owned();
    let conninfo = format!("host={address} user=staging password=staging dbname=postgres connect_timeout=3");
    wait::for_value("the Service to lead to the Clone", || {
        let outcome = namespace.exec("orders-db", &["psql", "-XAtq", &conninfo, "-c", sql]).outcome();
        (outcome.code != Some(2)).then_some(outcome)
    })
}

#[test]
fn a_clone_runs_at_a_moment_without_the_keys_or_the_node_and_goes_when_it_expires() {
    let namespace = Namespace::new("clones");
    let before = lose_a_row(&namespace);
    let mut spec =
        json!({"policyRef": {"name": "orders"}, "target": {"time": before}, "writable": true, "sql": PREPARATION});
    namespace.create("Clone", "then", spec.clone());
    let status = wait_for_clone(&namespace, "then", "Running")["status"].clone();
    assert_eq!(status["backupId"], namespace.repository().list()[0]["id"]);
    assert!(status["lastCommit"]["xid"].is_number(), "{status}");
    assert_eq!(as_staging(&namespace, "then", "TABLE t").ok().stdout, "masked $(HOME)\n");
    wait::until("the metric", || metrics().contains(r#"tiptoe_clone_ready{clone="then",namespace="clones"} 1"#));

    // Even its superuser, who can run any program of the image, finds no key, no capability and no device of the node's.
    let script = "cat /proc/*/environ /proc/*/cmdline | tr -c [:print:] \" \"; grep -E \"CapEff|CapBnd|NoNewPrivs\" /proc/self/status | \
                  tr -d [:blank:]; ls /etc/tiptoe /dev/fuse /tiptoe-scratch 2>&1; touch /tiptoe-shared/x 2>&1; grep \" /tmp/data \" /proc/mounts";
    let look_around = format!(
        "CREATE TABLE seen (line text); COPY seen FROM PROGRAM '{script}' (FORMAT csv, DELIMITER e'\\x01', QUOTE e'\\x02'); TABLE seen"
    );
    let seen = as_staging(&namespace, "then", &look_around).ok().stdout;
    for words in [
        "CapEff:0000000000000000",
        "CapBnd:0000000000000000",
        "NoNewPrivs:1",
        "Read-only file system",
        "fuse rw,nosuid,nodev",
    ] {
        assert!(seen.contains(words), "{words}: {seen}");
    }
    assert_eq!(seen.matches("No such file").count(), 3, "{seen}");
    assert!(!seen.contains("tiptoe-secret") && !seen.contains("AWS_"), "{seen}");
    for node in ["n1", "n2"] {
        assert!(
            !lab(&["node", node, "cat", "/proc/mounts"]).text().contains(" fuse "),
            "the mount has reached the node"
        );
    }

    // A lost pod comes back, without what was written.
    namespace.kubectl(&["delete", "pod", "--selector=app.kubernetes.io/component=clone"]).text();
    namespace.wait_for("clone/then", |clone| {
        clone["status"]["attempts"] == 2 && condition(clone, "Ready")["status"] == "True"
    });
    assert_eq!(as_staging(&namespace, "then", "SELECT to_regclass('seen') IS NULL").ok().stdout, "t\n");

    spec["ttl"] = json!("1s");
    namespace.create("Clone", "then", spec);
    wait_for_clone(&namespace, "then", "Expired");
    wait::until("its pod and its Service to go", || {
        namespace.try_get("service/then").is_none() && !json!(namespace.list("pods")).to_string().contains("then-")
    });
}

#[test]
fn where_nothing_may_be_privileged_it_restores_in_full_and_mistakes_are_named() {
    let namespace = Namespace::new("clones-restricted");
    let before = lose_a_row(&namespace);
    namespace.kubectl(&["label", "namespace", &namespace.name, "pod-security.kubernetes.io/enforce=restricted"]).text();
    namespace.kubectl(&["create", "service", "clusterip", "taken", "--tcp=1"]).text();
    namespace.create("Clone", "taken", json!({"policyRef": {"name": "orders"}, "ttl": "1h"}));
    wait_for_clone(&namespace, "taken", "NameTaken");
    assert_eq!(namespace.get("service/taken")["spec"]["ports"][0]["port"], 1);

    let s3 = json!({"bucket": "backups", "prefix": namespace.name, "endpoint": S3_ENDPOINT, "secretRef": {"name": "s3-keys"}});
    let mut spec = json!({"storage": {"s3": s3}, "image": "localhost/postgres:dev", "target": {"time": before}, "sql": "UPDATE nothing SET v = 1"});
    namespace.create("Clone", "then", spec.clone());
    let failed = wait_for_clone(&namespace, "then", "ServerFailed");
    assert!(condition(&failed, "Stalled")["message"].to_string().contains("the SQL failed"), "{failed}");

    spec["sql"] = json!(PREPARATION);
    namespace.create("Clone", "then", spec);
    wait_for_clone(&namespace, "then", "Running");
    assert_eq!(as_staging(&namespace, "then", "TABLE t").ok().stdout, "masked $(HOME)\n");
    as_staging(&namespace, "then", "DELETE FROM t").fails(1, &["read-only transaction"]);
}

#[test]
fn quick_drills_run_beside_full_ones() {
    let namespace = Namespace::new("quick-drills");
    lose_a_row(&namespace);
    let yearly = |sql: &str| json!({"schedule": "0 6 1 1 *", "sql": sql});
    let wal = json!({"enabled": true, "maxDelay": "2s"});
    let quick_result =
        || namespace.wait_for("backuppolicy/orders", |policy| condition(policy, "QuickDrillPassed").is_object());

    let sql = "SELECT count(*) = 0 AND NOT pg_has_role('pg_execute_server_program', 'USAGE') FROM t";
    namespace.policy("orders", json!({"wal": wal, "drill": yearly(sql), "quickDrill": yearly(sql)})).ok();
    let passed = quick_result();
    assert_eq!(condition(&passed, "QuickDrillPassed")["reason"], "Passed", "{}", passed["status"]["quickDrill"]);
    namespace.wait_for_reason("DrillPassed", "Passed");
    wait::until("the metric", || {
        metrics().contains(r#"tiptoe_quick_drill_passed{namespace="quick-drills",policy="orders"} 1"#)
    });

    namespace.policy("orders", json!({"wal": wal})).ok();
    namespace.wait_for("backuppolicy/orders", |policy| policy["status"]["quickDrill"].is_null());
    wait::until("the last drill's Job to go", || !json!(namespace.list("jobs")).to_string().contains("orders-quick"));
    namespace.policy("orders", json!({"wal": wal, "quickDrill": yearly("SELECT count(*) > 0 FROM t")})).ok();
    assert!(condition(&quick_result(), "QuickDrillPassed")["message"].to_string().contains("last row is false"));

    namespace.create("Clone", "early", json!({"policyRef": {"name": "orders"}, "target": {"time": "2 hours ago"}}));
    wait_for_clone(&namespace, "early", "TargetUnreachable");
}
