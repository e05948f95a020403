//! The leader dies in the middle of a backup.

use std::process::Command;

use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, lab, leader, metrics};
use tiptoe_e2e::wait;

#[test]
fn the_other_replica_takes_over_with_the_same_job_and_the_same_metrics() {
    let namespace = Namespace::new("leader");
    namespace.database("orders-db", |_| {});
    namespace.policy("orders", json!({"postgres": {"database": "absent"}})).ok();
    namespace.ended(&namespace.backup_named("orders-first"), "Failed");
    namespace.policy("orders", json!({"tuning": {"maxReadRate": "700Ki"}})).ok();
    let backup = namespace.backup_named("orders-edit");
    let (sidecar, old) = (namespace.copying_pod(&backup), leader());

    // With no chance to hand the Lease over.
    let kill = r#"for pid in $(pgrep -f '^tiptoe-operator'); do if grep -qz "^HOSTNAME=$1$" "/proc/$pid/environ"; then kill -9 "$pid"; fi; done"#;
    lab(&["node", "n1", "sh", "-ec", kill, "sh", &old]).text();
    Command::new("kubectl").args(["delete", "pod", "--namespace=tiptoe", &old]).text();
    wait::until("a new leader", || leader() != old && metrics().contains("tiptoe_leader 1"));

    assert_eq!(namespace.ended(&backup, "Succeeded")["attempts"], 1);
    let created =
        namespace.kubectl(&["get", "events", "--field-selector=reason=SuccessfulCreate", "--output=name"]).text();
    assert_eq!(created.lines().count(), 2, "one pod for each Backup, the last of them {}", sidecar["metadata"]["name"]);
    wait::until("the old failure to be counted", || {
        metrics().contains(r#"tiptoe_backup_failures_total{namespace="leader",policy="orders"} 1"#)
    });
    Command::new("promtool").args(["check", "metrics"]).with_input(&metrics()).ok();
}
