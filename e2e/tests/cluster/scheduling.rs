//! The cron schedule.

use serde_json::json;
use tiptoe_e2e::kube::Namespace;

#[test]
fn a_schedule_runs_after_the_first_backup() {
    let namespace = Namespace::new("cron");
    namespace.database("orders-db", |_| {});
    namespace.policy("orders", json!({"schedule": "* * * * *"})).ok();
    namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    let scheduled = namespace.backup_named("orders-2");
    let id = namespace.ended(&scheduled, "Succeeded")["backupId"].take();
    assert_eq!(namespace.repository().list()[1]["id"], id);
    let metadata = namespace.get(&scheduled)["metadata"].take();
    assert!(metadata["annotations"].is_null() && metadata["labels"].is_null(), "nothing is copied from the policy");
}
