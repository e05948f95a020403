//! On a node that the database saturates, a backup gets at most a quarter of the database's CPU, and still ends.
//!
//! The governor is off, so that only the cgroups and the sidecar's own hold are at work. These run
//! one at a time, since each takes every CPU.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, lab, merge};
use tiptoe_e2e::node_database::NodeDatabase;

/// Links make gigabytes to read out of little space: enough to outlast the sample on a fast machine.
const GROW: &str = "pgbench --initialize --quiet --scale=10; psql --command=CHECKPOINT
    cd \"$(psql --no-align --tuples-only --command='SHOW data_directory')/base\"
    for oid in $(seq 900001 900047); do mkdir $oid; ln 5/* $oid; done";

/// A script that keeps every CPU busy with queries.
fn burn() -> String {
    let clients = 2 * std::thread::available_parallelism().unwrap().get();
    format!(
        "echo 'SELECT sum(n) FROM generate_series(1, 20000) n' | pgbench --no-vacuum --file=- --client={clients} --time=900"
    )
}

/// The CPU time that a node's processes have used so far.
struct CpuTicks {
    database: f64,
    sidecar: f64,
}

fn cpu_ticks(node: &str) -> CpuTicks {
    let stats = lab(&["node", node, "sh", "-c", "cat /proc/[0-9]*/stat; true"]).text();
    CpuTicks { database: sum_ticks(&stats, "(postgres) "), sidecar: sum_ticks(&stats, "(tiptoe) ") }
}

/// Adds up the user and system time in those lines of `/proc/PID/stat` that hold `name`.
fn sum_ticks(stats: &str, name: &str) -> f64 {
    let after_names = stats.lines().filter_map(|line| Some(line.split_once(name)?.1));
    // `utime` and `stime` are the twelfth and thirteenth fields after the name.
    let times = after_names.flat_map(|fields| fields.split(' ').skip(11).take(2));
    times.map(|ticks| ticks.parse::<f64>().unwrap()).sum()
}

/// Backs up by the policy `spec` while `load` runs, and compares the CPU time of the two for a few seconds.
fn assert_fair(namespace: &Namespace, node: &str, mut spec: Value, mut load: Command) {
    let _load = load.start();
    merge(&mut spec, json!({"tuning": {"floorPercent": 100}, "postgres": {"checkpoint": "fast"}}));
    namespace.policy("orders", spec).ok();
    let backup = namespace.backup_named("orders-first");
    namespace.copying_pod(&backup);

    let before = cpu_ticks(node);
    // This is the length of the sample, not a wait for something.
    std::thread::sleep(Duration::from_secs(3));
    let after = cpu_ticks(node);
    assert!(after.sidecar > before.sidecar, "the backup ended or stood still during the sample: give it more to read");

    let database = after.database - before.database;
    let sidecar = after.sidecar - before.sidecar;
    println!(
        "{}: the sidecar took {sidecar} ticks against the database's {database}: {:.3}",
        namespace.name,
        sidecar / database
    );
    assert!(sidecar <= database / 4.0);

    namespace.ended(&backup, "Succeeded");
}

fn beside_a_pod(name: &str, resources: Value) {
    let namespace = Namespace::new(name);
    namespace.database("orders-db", |pod| {
        pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "n2"});
        for list in ["initContainers", "containers"] {
            pod["spec"][list][0]["resources"] = resources.clone();
        }
    });
    namespace.exec("orders-db", &["sh", "-ec", GROW]).text();
    assert_fair(&namespace, "n2", json!({}), namespace.exec("orders-db", &["sh", "-c", &burn()]));
    namespace.kubectl(&["delete", "pod", "orders-db"]).text();
}

#[test]
fn a_guaranteed_database() {
    let millicores = std::thread::available_parallelism().unwrap().get() * 900;
    let most = json!({"cpu": format!("{millicores}m"), "memory": "1Gi"});
    beside_a_pod("guaranteed", json!({"requests": most, "limits": most}));
}

#[test]
fn a_burstable_database() {
    beside_a_pod("burstable", json!({"requests": {"cpu": "1"}}));
}

#[test]
fn a_best_effort_database() {
    beside_a_pod("best-effort", json!({}));
}

#[test]
fn a_database_on_the_node_itself() {
    let namespace = Namespace::new("host-fairness");
    let database = NodeDatabase::start(&["node", "n2"]);
    database.shell(GROW).text();
    assert_fair(&namespace, "n2", NodeDatabase::policy("n2"), database.shell(&burn()));
}
