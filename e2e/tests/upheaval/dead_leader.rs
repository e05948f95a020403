//! The leader dies in the middle of a backup.

use std::process::Command;

use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, kill_leader, metrics};
use tiptoe_e2e::wait;

#[test]
fn the_other_replica_takes_over_with_the_same_job_and_the_same_metrics() {
    let namespace = Namespace::new("leader");
    namespace.database("orders-db", |_| {});

    // The first backup fails, which gives the next leader a failure to count.
    namespace.policy("orders", json!({"postgres": {"database": "absent"}})).ok();
    namespace.ended(&namespace.backup_named("orders-first"), "Failed");

    namespace.policy("orders", json!({"tuning": {"maxReadRate": "700Ki"}})).ok();
    let backup = namespace.backup_named("orders-edit");
    let sidecar = namespace.copying_pod(&backup);
    kill_leader();

    assert_eq!(namespace.ended(&backup, "Succeeded")["attempts"], 1);
    let created =
        namespace.kubectl(&["get", "events", "--field-selector=reason=SuccessfulCreate", "--output=name"]).text();
    assert_eq!(created.lines().count(), 2, "one pod for each Backup, the last of them {}", sidecar["metadata"]["name"]);

    wait::until("the old failure to be counted", || {
        metrics().contains(r#"tiptoe_backup_failures_total{namespace="leader",policy="orders"} 1"#)
    });
    Command::new("promtool").args(["check", "metrics"]).with_input(&metrics()).ok();
}
