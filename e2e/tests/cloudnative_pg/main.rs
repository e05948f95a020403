//! tiptoe beside the real CloudNativePG. `e2e/test cloudnative_pg` takes its binary from `CNPG_MANAGER`, and its manifest
//! from `CNPG_MANIFEST`.

mod installation;
mod orders;

use std::process::Command;

use orders::{Orders, STORAGE_CLASS};
use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::condition;
use tiptoe_e2e::wait;

const MARKS: &str = "SELECT string_agg(mark, ',' ORDER BY n) FROM marks";

fn name_of(pod: &Value) -> String {
    pod["metadata"]["name"].as_str().unwrap().to_owned()
}

/// Commits a word, waits until that is recoverable, and returns a time after it.
fn mark(orders: &Orders, word: &str) -> String {
    orders.sql(&format!("INSERT INTO marks (mark) VALUES ('{word}')"));
    let time = orders.sql("SELECT clock_timestamp()");
    orders.namespace.wait_until_recoverable(&time);
    time
}

/// Causes `event` under writes and beside a backup. Afterwards all must be well, with one window that is open.
fn go_through(orders: &Orders, name: &str, event: impl FnOnce()) -> String {
    println!("{name}");
    let namespace = &orders.namespace;
    let _load = orders.write_load();
    let backup = namespace.back_up_now(name, "orders");
    namespace.wait_for(&backup, |backup| backup["status"]["attempts"] != 0 && backup["status"].is_object());
    event();
    orders.wait_until_healthy();
    namespace.ended(&backup, "Succeeded");

    let time = mark(orders, name);
    let policy = namespace.wait_for("backuppolicy/orders", |policy| condition(policy, "Ready")["status"] == "True");
    let windows = policy["status"]["wal"]["windows"].as_array().unwrap();
    assert_eq!(windows.iter().filter(|window| window["until"].is_null()).count(), 1, "{windows:#?}");
    time
}

#[test]
fn a_cluster_is_protected_through_its_life_and_comes_back_from_its_bucket() {
    installation::install_operator();
    installation::provide_volumes(STORAGE_CLASS, 9);
    let orders = Orders::prepare();
    let namespace = &orders.namespace;
    let fresh = json!({"bootstrap": null, "externalClusters": null});
    orders.apply_example("cloudnative-pg-recovery", |kind| (kind == "Cluster").then(|| fresh.clone()));
    orders.wait_until_healthy();
    orders.grant();
    orders.sql("CREATE TABLE marks (n serial, mark text); CREATE TABLE noise (n int)");
    let drill = json!({"schedule": "0 6 1 1 *"});
    orders.apply_example("cloudnative-pg", |_| Some(json!({"drill": drill, "quickDrill": drill})));
    let first_backup = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded")["backupId"].take();
    for drill in ["DrillPassed", "QuickDrillPassed"] {
        namespace.wait_for_reason(drill, "Passed");
    }

    let member_on_n2 = || orders.members().iter().find(|pod| pod["spec"]["nodeName"] == "n2").map(name_of).unwrap();
    let a_standby = || orders.members().iter().map(name_of).find(|name| *name != orders.primary()).unwrap();
    go_through(&orders, "switchover", || orders.switch_over_to(&a_standby()));
    go_through(&orders, "failover", || {
        orders.lose_primary(|pod| drop(namespace.kubectl(&["delete", "pod", pod, "--grace-period=1"]).text()));
    });
    go_through(&orders, "restart", || orders.restart_every_member());
    if orders.primary() != member_on_n2() {
        orders.switch_over_to(&member_on_n2());
        orders.wait_until_healthy();
    }
    go_through(&orders, "drain", || {
        Command::new("kubectl").args(["drain", "n2", "--delete-emptydir-data", "--timeout=170s"]).text();
        Command::new("kubectl").args(["uncordon", "n2"]).text();
    });
    go_through(&orders, "scale-up", || orders.patch(&[], json!({"spec": {"instances": 4}})));
    let time = go_through(&orders, "lost-volume", || {
        orders.lose_primary(|name| drop(namespace.kubectl(&["delete", "pvc,pod", name, "--timeout=170s"]).text()));
    });
    let expected = orders.sql(MARKS);
    assert_eq!(expected, "switchover,failover,restart,drain,scale-up,lost-volume");
    mark(&orders, "unwanted");

    println!("the namespace is deleted");
    drop(orders);
    wait::until("the namespace to go", || {
        Command::new("kubectl").args(["get", "namespace/cnpg"]).outcome().code == Some(1)
    });
    let orders = Orders::prepare();
    // Starting from the first backup proves that the WAL is unbroken through all that has happened since.
    let moment = json!({"backupId": first_backup, "target": {"time": time}});
    orders.apply_example("cloudnative-pg-recovery", |kind| {
        Some(if kind == "Clone" { moment.clone() } else { json!({}) })
    });
    orders.apply_example("cloudnative-pg", |_| Some(json!({})));
    orders.wait_until_healthy();
    assert_eq!(orders.sql(MARKS), expected);

    orders.namespace.wait_for_reason("WalShipping", "Shipping");
    mark(&orders, "reborn");
    let holds_the_new_history = format!("SELECT ({MARKS}) = '{expected},reborn'");
    orders.apply_example("cloudnative-pg", |_| {
        Some(json!({"quickDrill": {"schedule": "0 6 1 1 *", "sql": holds_the_new_history}}))
    });
    orders.namespace.wait_for_reason("QuickDrillPassed", "Passed");
}
