//! What is done alike to a Patroni that runs alone and to one under Zalando's operator.

use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::wait;

use crate::orders::Orders;

/// Sends a request to the primary's Patroni. That refuses some until it has seen its other members' latest state.
fn ask_primary(orders: &Orders, method: &str, path: &str, body: Value) {
    let pod = orders.namespace.get(&format!("pod/{}", orders.primary()));
    let url = format!("http://{}:8008/{path}", pod["status"]["podIP"].as_str().unwrap());
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--noproxy", "*", "--request", method, "--data", &body.to_string(), &url]);
    wait::until(&format!("Patroni to accept {method} /{path}"), || curl.outcome().code == Some(0));
}

pub fn switch_over(orders: &Orders, candidate: &str) {
    ask_primary(orders, "POST", "switchover", json!({"leader": orders.primary(), "candidate": candidate}));
}

/// Ends the primary's server without a checkpoint. Patroni is first told to fail over instead of starting it again.
pub fn crash_primary(orders: &Orders) {
    ask_primary(orders, "PATCH", "config", json!({"primary_start_timeout": 0}));
    let primary = orders.primary();
    let read_settings = ["psql", "-Atc", "SELECT pg_read_file('patroni.dynamic.json')"];
    wait::until("Patroni to take the setting", || {
        orders.namespace.exec(&primary, &read_settings).outcome().stdout.contains("primary_start_timeout")
    });
    let crash = "COPY (SELECT) TO PROGRAM 'kill -QUIT $(head -n 1 postmaster.pid)'";
    orders.namespace.exec(&primary, &["psql", "-c", crash]).outcome();
}

/// Gives the member whose `label` has `value`, once its server has left recovery.
pub fn labelled_primary(orders: &Orders, label: &str, value: &str) -> Option<String> {
    let name = orders.find_member(|pod| pod["metadata"]["labels"][label] == value)?;
    let answer = orders.namespace.exec(&name, &["psql", "-Atc", "SELECT pg_is_in_recovery()"]).outcome().stdout;
    (answer.trim() == "f").then_some(name)
}
