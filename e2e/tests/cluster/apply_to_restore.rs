//! The main story: apply the example policy beside a database under writes, and restore what it stored.

use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::{Namespace, lab};
use tiptoe_e2e::minio::SECRET_KEY;
use tiptoe_e2e::postgres::PASSWORD;
use tiptoe_e2e::wait;

/// The first of `files` that exists in the pod's cgroup on n1, whichever cgroup version the host has.
fn cgroup_number(pod: &Value, files: [&str; 2]) -> u64 {
    let script = r#"find /sys/fs/cgroup -path "*/pod$1/$2" -o -path "*/pod$1/$3" 2>/dev/null | head -n 1 | xargs cat"#;
    let uid = pod["metadata"]["uid"].as_str().unwrap();
    lab(&["node", "n1", "sh", "-c", script, "sh", uid, files[0], files[1]]).text().parse().unwrap()
}

fn assert_no_secret_is_shown(namespace: &Namespace, sidecar: &Value) {
    let selector = "--selector=app.kubernetes.io/name=tiptoe";
    let operator = Command::new("kubectl").args(["logs", "--namespace=tiptoe", selector, "--tail=-1"]).text();
    for line in operator.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok(), "not JSON: {line}");
    }

    let own = namespace.kubectl(&["logs", sidecar["metadata"]["name"].as_str().unwrap()]).text();
    let objects = namespace.kubectl(&["get", "backuppolicies,backups,jobs,events", "--output=json"]).text();
    for text in [operator, own, objects] {
        assert!(!text.is_empty());
        assert!(!text.contains(PASSWORD), "{text}");
        assert!(!text.contains(SECRET_KEY), "{text}");
    }
}

#[test]
fn from_kubectl_apply_to_a_restored_database() {
    let namespace = Namespace::new("story");
    let scratch = Scratch::default();
    namespace.database("orders-db", |_| {});
    namespace.exec("orders-db", &["pgbench", "--initialize", "--quiet", "--scale=5"]).text();
    let _load = namespace.exec("orders-db", &["pgbench", "--client=2", "--rate=200", "--time=600"]).start();
    let transactions = || namespace.sql("orders-db", "SELECT count(*) FROM pgbench_history").parse::<u64>().unwrap();
    let committed = wait::for_value("pgbench to commit", || Some(transactions()).filter(|count| *count > 100));

    namespace.policy("orders", json!({})).ok();
    let first = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    assert_eq!(first["plan"]["ioMode"], "direct");
    assert_eq!(first["node"], "n1");
    assert!(first["impact"]["cpuMillis"].as_u64() > Some(0), "{first:#}");
    assert!(first["impact"]["probeBefore"].is_object(), "{first:#}");

    let policy =
        namespace.wait_for("backuppolicy/orders", |policy| policy["status"]["lastBackupId"] == first["backupId"]);
    assert!(policy["status"]["nextScheduleTime"].as_str().unwrap().ends_with("T03:00:00Z"));
    namespace.kubectl(&["wait", "--for=condition=Ready", "--timeout=10s", "backuppolicy/orders"]).text();
    assert!(namespace.kubectl(&["get", "backups"]).text().contains(first["backupId"].as_str().unwrap()));
    namespace.restore_and_judge(&first, &scratch).assert_balanced_with_at_least(committed);

    // A second backup, on demand, is slow enough to look at while it runs. The governor would make its cgroup idle.
    namespace.policy("orders", json!({"tuning": {"maxReadRate": "5Mi", "floorPercent": 100}})).ok();
    let committed = transactions();
    let backup = namespace.back_up_now("now", "orders");

    let sidecar = namespace.copying_pod(&backup);
    let database = namespace.get("pod/orders-db");
    let container = &sidecar["spec"]["containers"][0];
    assert_eq!(container["securityContext"]["privileged"], true);
    assert_eq!(sidecar["spec"]["preemptionPolicy"], "Never");
    assert_eq!(sidecar["spec"]["priority"], -1);
    let weight = |pod| cgroup_number(pod, ["cpu.shares", "cpu.weight"]);
    assert_eq!(weight(&sidecar), weight(&database) / 4);
    let planned = &policy["status"]["targets"][0]["plan"]["memoryBytes"];
    assert_eq!(cgroup_number(&sidecar, ["memory.limit_in_bytes", "memory.max"]), *planned);

    let running = namespace.get(&backup)["status"].take();
    assert_eq!(running["phase"], "Running", "{running:#}");
    assert!(running["progress"]["percent"].as_u64().unwrap() < 100, "{running:#}");
    assert_no_secret_is_shown(&namespace, &sidecar);

    let second = namespace.ended(&backup, "Succeeded");
    namespace.describes(&backup, &["Succeeded"]);
    namespace.restore_and_judge(&second, &scratch).assert_balanced_with_at_least(committed);
    wait::until("finished Jobs and pods to go", || {
        namespace.list("jobs").is_empty() && namespace.list("pods").len() == 1
    });

    namespace.kubectl(&["delete", "backuppolicies,backups", "--all"]).text();
    assert_eq!(namespace.repository().list().len(), 2, "deleting the objects deletes no stored backup");
}

#[test]
fn a_killed_sidecar_is_replaced_and_the_backup_is_stored_once() {
    let namespace = Namespace::new("killed");
    namespace.database("orders-db", |_| {});
    namespace.policy("orders", json!({"tuning": {"maxReadRate": "2Mi"}})).ok();
    let backup = namespace.backup_named("orders-first");
    let sidecar = namespace.copying_pod(&backup);
    namespace.kubectl(&["delete", "pod", sidecar["metadata"]["name"].as_str().unwrap()]).text();

    let status = namespace.ended(&backup, "Succeeded");
    assert_eq!(status["attempts"], 2);
    let stored = namespace.repository().list();
    let stored_ids: Vec<_> = stored.iter().map(|backup| &backup["id"]).collect();
    assert_eq!(stored_ids, [&status["backupId"]]);
}
