//! Drills pass on a sound backup, and fail on a corrupt index or on the user's own check.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, condition, metrics};
use tiptoe_e2e::wait;

/// Taking the drill away and giving it back starts one at once. `spec` holds the policy's other settings.
fn run_drill(namespace: &Namespace, mut spec: Value, sql: &str, reason: &str) -> Value {
    namespace.policy("orders", spec.clone()).ok();
    namespace.wait_for("backuppolicy/orders", |policy| policy["status"]["drill"].is_null());
    wait::until("the last drill's Job to go", || !json!(namespace.list("jobs")).to_string().contains("orders-drill"));

    spec["drill"] = json!({"schedule": "0 6 1 1 *", "sql": sql});
    namespace.policy("orders", spec).ok();
    let policy = namespace.wait_for("backuppolicy/orders", |policy| condition(policy, "DrillPassed").is_object());
    assert_eq!(condition(&policy, "DrillPassed")["reason"], reason, "{:#}", policy["status"]["drill"]);
    policy["status"]["drill"]["lastResult"].clone()
}

/// Waits until the operator's metrics hold `line`, in which `{}` stands for the labels of the policy in `drills`.
fn wait_for_metric(line: &str) {
    let labelled = line.replace("{}", r#"{namespace="drills",policy="orders"}"#);
    wait::until(line, || metrics().contains(&labelled));
}

#[test]
fn a_drill_judges_the_backup_with_the_databases_own_image() {
    let namespace = Namespace::new("drills");
    namespace.database("orders-db", |pod| pod["spec"]["volumes"] = json!([namespace.claim("data")]));
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT generate_series(1, 1000) AS n");
    namespace.sql("orders-db", "CREATE FUNCTION f(n int) RETURNS int IMMUTABLE RETURN n; CREATE INDEX ON t (f(n))");

    // None of these settings may keep a drill from starting the copy and checking it.
    namespace.sql("orders-db", "ALTER SYSTEM SET ssl = on");
    namespace.sql("orders-db", "REVOKE CONNECT ON DATABASE postgres FROM PUBLIC");
    namespace.sql("orders-db", "ALTER DATABASE template1 SET default_transaction_read_only = on");
    namespace.kubectl(&["label", "namespace", "drills", "pod-security.kubernetes.io/enforce=restricted"]).text();
    let drill = |sql: &str, reason: &str| run_drill(&namespace, json!({}), sql, reason);

    let passed = drill(
        "SELECT count(*) = 1000 AND $$a$$ = 'a' AND NOT pg_has_role('pg_execute_server_program', 'USAGE') FROM t",
        "Passed",
    );
    assert_eq!(passed["backupId"], namespace.repository().list()[0]["id"]);
    for line in ["tiptoe_drill_passed{} 1", "tiptoe_drill_duration_seconds{} ", "tiptoe_backup_stored_bytes{} "] {
        wait_for_metric(line);
    }

    let failed = drill("SELECT max(n) > 0 FROM t WHERE n < 0", "ChecksFailed");
    assert!(failed["message"].to_string().contains("last row is false"));
    wait_for_metric("tiptoe_drill_passed{} 0");

    // Changing the function makes the index on it corrupt.
    namespace.sql("orders-db", "CREATE OR REPLACE FUNCTION f(n int) RETURNS int IMMUTABLE RETURN n + 1");
    namespace.ended(&namespace.back_up_now("corrupt", "orders"), "Succeeded");
    assert!(drill("", "ChecksFailed")["message"].to_string().contains("lacks matching index tuple"));
}

#[test]
fn a_drill_replays_a_tablespace_that_was_created_after_the_last_backup() {
    let namespace = Namespace::new("drill-tablespace");
    namespace.database("orders-db", |_| {});
    let shipping = json!({"wal": {"enabled": true, "maxDelay": "2s"}});
    namespace.policy("orders", shipping.clone()).ok();
    namespace.wait_for_reason("WalShipping", "Shipping");
    let backup = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");

    namespace.exec("orders-db", &["mkdir", "/var/lib/postgresql/space"]).text();
    namespace.sql("orders-db", "CREATE TABLESPACE space LOCATION '/var/lib/postgresql/space'");
    namespace.sql("orders-db", "CREATE TABLE t TABLESPACE space AS SELECT 42 AS n");
    namespace.wait_until_recoverable(&namespace.sql("orders-db", "SELECT now()"));

    let result = run_drill(&namespace, shipping, "SELECT sum(n) = 42 FROM t", "Passed");
    assert_eq!(result["backupId"], backup["backupId"]);
}

/// Starts a new cluster on a claim of that name, with the name as its one row, and returns its system identifier.
fn start_cluster(namespace: &Namespace, name: &str) -> String {
    namespace.database("orders-db", |pod| pod["spec"]["volumes"] = json!([namespace.claim(name)]));
    namespace.sql("orders-db", &format!("CREATE TABLE t AS SELECT '{name}' AS v"));
    namespace.sql("orders-db", "SELECT system_identifier FROM pg_control_system()")
}

#[test]
fn drills_follow_the_cluster_that_replaced_another() {
    let namespace = Namespace::new("drill-successor");
    start_cluster(&namespace, "old");
    run_drill(&namespace, json!({}), "SELECT v = 'old' FROM t", "Passed");

    namespace.kubectl(&["delete", "pod/orders-db"]).text();
    let new_system_id = start_cluster(&namespace, "new");
    let acknowledged = json!({"source": {"acceptSystemIds": [new_system_id]}});
    namespace.policy("orders", acknowledged.clone()).ok();
    let backup = namespace.ended(&namespace.back_up_now("acknowledged", "orders"), "Succeeded");
    namespace.wait_for("backuppolicy/orders", |policy| {
        policy["status"]["clusters"].to_string().contains(backup["systemId"].as_str().unwrap())
    });

    let result = run_drill(&namespace, acknowledged, "SELECT v = 'new' FROM t", "Passed");
    assert_eq!(result["backupId"], backup["backupId"]);
}
