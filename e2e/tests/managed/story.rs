//! A cluster of three is protected through all that happens to it, is lost with its namespace, and comes back.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::condition;
use tiptoe_e2e::wait;

use crate::lab::{kubectl, provide_volumes};
use crate::orders::{Manager, Orders, Origin};

const MARKS: &str = "SELECT string_agg(mark, ',' ORDER BY n) FROM marks";
const EVENTS: &str = "switchover,failover,restart,drain,scale-up,lost-volume";
const YEARLY: &str = "0 6 1 1 *";

pub fn run(manager: &dyn Manager) {
    provide_volumes(manager.name());
    let orders = Orders::prepare(manager);
    let first_backup = start_and_protect(&orders, manager);
    let time = go_through_every_event(&orders, manager);
    assert_eq!(orders.sql(MARKS), EVENTS);
    mark(&orders, "unwanted");

    println!("the namespace is deleted");
    drop(orders);
    wait_until_namespace_is_gone(manager.name());
    let orders = Orders::prepare(manager);
    // Starting from the first backup proves that the WAL is unbroken through all that has happened since.
    orders.create(Origin::Bucket { backup_id: &first_backup, time: &time });
    orders.wait_until_healthy(3);
    assert_eq!(orders.sql(MARKS), EVENTS);

    orders.namespace.wait_for_reason("WalShipping", "Shipping");
    mark(&orders, "reborn");
    let holds_the_new_history = format!("SELECT ({MARKS}) = '{EVENTS},reborn'");
    orders.protect(json!({"quickDrill": {"schedule": YEARLY, "sql": holds_the_new_history}}));
    orders.namespace.wait_for_reason("QuickDrillPassed", "Passed");
}

/// Unless the namespace changes, Kubernetes looks at it again only after half of its pods' grace period, which is minutes.
fn wait_until_namespace_is_gone(name: &str) {
    let mut polls = 0;
    wait::until("the namespace to go", || {
        polls += 1;
        let outcome = kubectl(&["annotate", "--overwrite", "namespace", name, &format!("polls={polls}")]).outcome();
        outcome.stderr.contains("NotFound")
    });
}

/// Returns the ID of the first backup, once both kinds of drill have passed.
fn start_and_protect(orders: &Orders, manager: &dyn Manager) -> String {
    let namespace = &orders.namespace;
    orders.create(Origin::Empty);
    orders.wait_until_healthy(3);
    manager.provide_role(orders);
    orders.grant();
    orders.sql("CREATE TABLE marks (n serial, mark text); CREATE TABLE noise (n int)");
    orders.protect(json!({"drill": {"schedule": YEARLY}, "quickDrill": {"schedule": YEARLY}}));
    let status = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    for drill in ["DrillPassed", "QuickDrillPassed"] {
        namespace.wait_for_reason(drill, "Passed");
    }
    status["backupId"].as_str().unwrap().to_owned()
}

/// Returns a time after the last event's mark.
fn go_through_every_event(orders: &Orders, manager: &dyn Manager) -> String {
    let primary = orders.primary();
    let standby = orders.find_member(|pod| pod["metadata"]["name"] != primary).unwrap();
    go_through(orders, "switchover", 3, || change_primary(orders, || manager.switch_over(orders, &standby)));
    go_through(orders, "failover", 3, || change_primary(orders, || manager.crash_primary(orders)));
    go_through(orders, "restart", 3, || restart_every_member(orders, manager));

    let member_on_n2 = orders.find_member(|pod| pod["spec"]["nodeName"] == "n2").unwrap();
    if orders.primary() != member_on_n2 {
        change_primary(orders, || manager.switch_over(orders, &member_on_n2));
        orders.wait_until_healthy(3);
    }
    go_through(orders, "drain", 3, || {
        kubectl(&["drain", "n2", "--delete-emptydir-data", "--timeout=170s"]).text();
        kubectl(&["uncordon", "n2"]).text();
    });
    go_through(orders, "scale-up", 4, || manager.scale_to(orders, 4));
    go_through(orders, "lost-volume", 4, || {
        let primary = orders.primary();
        let doomed = [format!("pvc/{}", manager.claim_of(&primary)), format!("pod/{primary}")];
        change_primary(orders, || drop(orders.namespace.kubectl(&["delete", "--timeout=170s"]).args(doomed).text()));
    })
}

/// Causes `event` under writes and beside a backup. Afterwards so many members must be well, with one window that is open.
fn go_through(orders: &Orders, name: &str, members: usize, event: impl FnOnce()) -> String {
    println!("{name}");
    let namespace = &orders.namespace;
    let _load = orders.write_load();
    let backup = namespace.back_up_now(name, "orders");
    namespace.wait_for(&backup, |backup| backup["status"]["attempts"] != 0 && backup["status"].is_object());
    event();
    orders.wait_until_healthy(members);
    namespace.ended(&backup, "Succeeded");

    let time = mark(orders, name);
    let policy = namespace.wait_for("backuppolicy/orders", |policy| condition(policy, "Ready")["status"] == "True");
    let windows = policy["status"]["wal"]["windows"].as_array().unwrap();
    assert_eq!(windows.iter().filter(|window| window["until"].is_null()).count(), 1, "{windows:#?}");
    time
}

/// Commits a word, waits until that is recoverable, and returns a time after it.
fn mark(orders: &Orders, word: &str) -> String {
    orders.sql(&format!("INSERT INTO marks (mark) VALUES ('{word}')"));
    let time = orders.sql("SELECT clock_timestamp()");
    orders.namespace.wait_until_recoverable(&time);
    time
}

/// Causes `event`, and waits until another member has become the primary.
fn change_primary(orders: &Orders, event: impl FnOnce()) {
    let old_primary = orders.primary();
    event();
    wait::until("another primary", || orders.primary() != old_primary);
}

fn restart_every_member(orders: &Orders, manager: &dyn Manager) {
    let uid_of = |pod: &Value| pod["metadata"]["uid"].clone();
    let old_uids: Vec<_> = orders.members().iter().map(uid_of).collect();
    manager.restart_every_member(orders);
    for uid in old_uids {
        wait::until("a member to be replaced", || orders.find_member(|pod| uid_of(pod) == uid).is_none());
    }
}
