//! The cron schedule, cancelling, and what GitOps tools do to a policy.

use std::process::Command;

use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, condition};
use tiptoe_e2e::wait;

#[test]
fn a_schedule_runs_after_the_first_backup() {
    let namespace = Namespace::new("cron");
    namespace.database("orders-db", |_| {});
    namespace.policy("orders", json!({"suspend": true})).ok();

    // Argo CD takes whatever bears this mark for its own, and prunes it, so the policy's children must not inherit it.
    for verb in ["label", "annotate"] {
        namespace.kubectl(&[verb, "backuppolicy/orders", "app.kubernetes.io/instance=argo"]).text();
    }

    let spec = json!({"schedule": "* * * * *", "wal": {"enabled": true}, "tuning": {"maxReadRate": "4Mi"}});
    namespace.policy("orders", spec).ok();
    let first = namespace.backup_named("orders-first");
    namespace.copying_pod(&first);
    let children = namespace.kubectl(&["get", "jobs,pods", "--output=json"]).text();
    assert!(children.contains("shipper"), "{children}");
    assert!(!children.contains("\"argo\""), "{children}");
    namespace.ended(&first, "Succeeded");

    // A scheduled Backup is named after its time, which begins with the year.
    let scheduled = namespace.backup_named("orders-2");
    let id = namespace.ended(&scheduled, "Succeeded")["backupId"].take();
    assert!(namespace.repository().list()[1..].iter().any(|backup| backup["id"] == id));
    let metadata = namespace.get(&scheduled)["metadata"].take();
    assert!(metadata["annotations"].is_null(), "nothing is copied from the policy");
    assert!(metadata["labels"].is_null(), "nothing is copied from the policy");
}

#[test]
fn a_backup_is_cancelled_and_a_policy_that_is_made_anew_loses_nothing() {
    let namespace = Namespace::new("cancel");
    namespace.database("orders-db", |_| {});
    namespace.policy("orders", json!({"tuning": {"maxReadRate": "100Ki"}})).ok();
    let slow = namespace.backup_named("orders-first");
    let annotations = namespace.copying_pod(&slow)["metadata"]["annotations"].take();
    assert_eq!(annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"], "true");
    assert_eq!(annotations["sidecar.istio.io/inject"], "false");

    let waiting = namespace.back_up_now("waiting", "orders");
    namespace.describes(&waiting, &["Queued", "another backup of this database"]);

    namespace.policy("orders", json!({})).ok();
    namespace.kubectl(&["annotate", &slow, "tiptoe.dev/cancel=true"]).text();
    assert_eq!(namespace.ended(&slow, "Failed")["conditions"][0]["reason"], "Cancelled");
    let kept = namespace.ended(&waiting, "Succeeded")["backupId"].take();
    assert_eq!(namespace.get("backuppolicy/orders")["metadata"]["generation"], 2, "only the user edits the spec");

    namespace.kubectl(&["delete", "backuppolicy/orders"]).text();
    wait::until("its own Backups to go", || namespace.try_get(&slow).is_none());
    namespace.policy("orders", json!({})).ok();
    namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    assert_eq!(namespace.repository().list().last().unwrap()["type"], "incremental");
    assert!(namespace.repository().ids().contains(&kept.as_str().unwrap().to_owned()));
    namespace.wait_for("backuppolicy/orders", |policy| condition(policy, "Ready")["status"] == "True");
}

#[test]
fn a_taken_name_costs_no_scheduled_backup() {
    let namespace = Namespace::new("taken");
    namespace.database("orders-db", |_| {});
    namespace.policy("orders", json!({})).ok();
    let first = namespace.backup_named("orders-first");

    // Another policy's Backup takes the name that the next minute's would get.
    let next = Command::new("date").args(["--utc", "--date=+1 minute", "+%Y%m%d-%H%M"]).text();
    let taken = first.trim_start_matches("backup.tiptoe.dev/").replace("first", &next);
    namespace.create("Backup", &taken, json!({"policyRef": {"name": "another"}}));

    let minute: u8 = next["YYYYMMDD-HH".len()..].parse().unwrap();
    namespace.policy("orders", json!({"schedule": format!("{minute} * * * *")})).ok();
    namespace.ended(&namespace.backup_named(&format!("{taken}-")), "Succeeded");
}
