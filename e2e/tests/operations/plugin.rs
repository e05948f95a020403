//! `kubectl tiptoe` and RepositoryTasks, in all that the guide does not show.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT, condition, path_with_plugin};
use tiptoe_e2e::minio::SECRET_KEY;
use tiptoe_e2e::postgres::PASSWORD;
use tiptoe_e2e::versioned::VersionedBucket;
use tiptoe_e2e::wait;

fn first_backup_id(namespace: &Namespace) -> String {
    namespace.ended(&namespace.backup_named("orders-first"), "Succeeded")["backupId"].as_str().unwrap().to_owned()
}

#[test]
fn stored_backups_are_verified_on_a_schedule_and_unpinned_and_deleted() {
    let namespace = Namespace::new("upkeep");
    let bucket = VersionedBucket::create(S3_ENDPOINT, "upkeep");
    namespace.plugin("status").outcome().fails(1, &["nothing is backed up"]);
    let spec = json!({"storage": {"s3": {"bucket": "upkeep", "prefix": ""}}, "verify": {"schedule": "* * * * *"}});
    namespace.policy("orders", spec).ok();
    namespace.wait_for_reason("Ready", "NoMatch");
    let unprotected = namespace.plugin("status --json").outcome();
    assert_eq!((unprotected.code, &unprotected.last_json()["recoverableUntil"]), (Some(1), &Value::Null));

    namespace.database("orders-db", |_| {});
    let first = first_backup_id(&namespace);
    namespace.wait_for_reason("Verified", "Succeeded");
    assert!(namespace.plugin("status").text().contains("only the ends of backups"));

    let manifest = namespace.plugin("backup --pin --type=full --name=pinned --dry-run").text();
    assert!(namespace.try_get("backups.tiptoe.dev/pinned").is_none());
    namespace.kubectl(&["apply", "--filename=-"]).with_input(&manifest).ok();
    let pinned = namespace.ended("backups.tiptoe.dev/pinned", "Succeeded")["backupId"].as_str().unwrap().to_owned();
    namespace.plugin(&format!("delete --backup {pinned}")).outcome().fails(1, &["BackupPinned"]);
    assert!(namespace.plugin(&format!("unpin --backup {pinned}")).text().ends_with("is not pinned"));
    // A scheduled verify may be reading it, in which case the task tries again by itself.
    namespace.plugin(&format!("delete --backup {pinned}")).text();
    assert_eq!(bucket.tiptoe().ids(), [first.as_str()]);
    namespace.plugin("pin --backup absent").outcome().fails(1, &["BackupNotFound"]);
    let lacking_id = json!({"policyRef": {"name": "orders"}, "action": "delete"});
    let task = json!({"apiVersion": "tiptoe.dev/v1alpha1", "kind": "RepositoryTask", "metadata": {"name": "a"}, "spec": lacking_id});
    namespace.apply(task).fails(1, &["need backupId"]);

    let pack = bucket.visible_keys().into_iter().find(|key| key.ends_with(".pack")).unwrap();
    bucket.curl(&format!("/{pack}")).args(["-X", "DELETE"]).text();
    let verified = namespace.plugin("verify --quick").outcome().fails(1, &["RepositoryDamaged"]);
    assert_eq!(verified.stdout.trim(), format!("damaged  {first}"));
    namespace.wait_for_reason("Verified", "RepositoryDamaged");
    assert_eq!(namespace.plugin("status").outcome().code, Some(1));
    wait::until("the metric", || namespace.metric("tiptoe_verified") == Some(0.0));
    let is_scheduled = |task: &&Value| !task["metadata"]["ownerReferences"].is_null();
    wait::until("only the latest to stay", || {
        namespace.list("repositorytasks").iter().filter(is_scheduled).count() == 1
    });
}

#[test]
fn history_and_extract_need_no_privilege_and_take_any_name() {
    let namespace = Namespace::new("undo");
    namespace.database("orders-db", |_| {});
    namespace.sql("orders-db", r#"CREATE TABLE "-it's $(odd)" AS SELECT generate_series(1, 500) AS n"#);
    namespace.policy("orders", json!({"privileged": false, "wal": {"enabled": true, "maxDelay": "1s"}})).ok();
    first_backup_id(&namespace);
    namespace.wait_for_reason("WalShipping", "Shipping");
    namespace.sql("orders-db", r#"DELETE FROM "-it's $(odd)""#);
    namespace.wait_until_recoverable(&namespace.sql("orders-db", "SELECT now()"));

    let history = namespace.plugin("history").outcome().ok();
    assert!(history.stdout.contains("delete          500"), "{}", history.stdout);
    let mut undo = Command::new("bash");
    undo.env("PATH", path_with_plugin()).args(["-c", history.stderr.lines().last().unwrap()]).text();
    assert_eq!(namespace.sql("orders-db", r#"SELECT count(*) FROM recovered."-it's $(odd)""#), "500");
    undo.outcome().fails(1, &["already exists", "nothing was loaded"]);
    namespace.plugin("extract --database postgres --table absent").outcome().fails(1, &["absent", "commits nothing"]);
    wait::until("the Clones to go", || namespace.list("clones").is_empty());
}

#[test]
fn a_clone_stays_and_keeps_its_writes_from_the_database() {
    let namespace = Namespace::new("cloned");
    namespace.database("orders-db", |_| {});
    namespace.sql("orders-db", "CREATE TABLE t AS SELECT generate_series(1, 500) AS n");
    namespace.policy("orders", json!({})).ok();
    first_backup_id(&namespace);

    assert!(namespace.plugin("clone --dry-run").text().contains("kind: Clone"));
    assert!(namespace.list("clones").is_empty());

    let created = namespace.plugin("clone --name trial --writable --wait").outcome().ok();
    assert!(created.stderr.trim_end().ends_with("--clone trial"), "{}", created.stderr);
    let in_clone = |sql: &str| namespace.plugin("psql --clone trial -- -Atc").arg(sql).text();
    assert_eq!(in_clone("DELETE FROM t WHERE n > 100"), "DELETE 400");
    assert_eq!(in_clone("SELECT count(*) FROM t"), "100");
    assert_eq!(namespace.sql("orders-db", "SELECT count(*) FROM t"), "500");
}

#[test]
fn a_report_holds_the_logs_and_no_secret() {
    let namespace = Namespace::new("reported");
    namespace.database("orders-db", |_| {});
    namespace
        .policy(
            "orders",
            json!({"wal": {"enabled": true}, "drill": {"schedule": "@yearly", "sql": "SELECT 'hunter2'::int"}}),
        )
        .ok();
    namespace.wait_for_reason("DrillPassed", "ChecksFailed");
    let failing =
        namespace.create("Clone", "failing", json!({"policyRef": {"name": "orders"}, "sql": "SELECT 'hunter2'::int"}));
    namespace.create(
        "Clone",
        "masked",
        json!({"policyRef": {"name": "orders"}, "sql": "CREATE ROLE masked PASSWORD 'hunter2'"}),
    );
    namespace.wait_for(&failing, |clone| condition(clone, "Ready")["reason"] == "ServerFailed");
    assert_eq!(namespace.plugin("psql --clone masked -- -Atc").arg("SELECT 6 * 7").text(), "42");
    assert_eq!(namespace.plugin("psql --clone masked -- -c").arg("SELECT 1 / 0").outcome().code, Some(1));
    assert!(namespace.plugin("logs").text().contains(r#""event":"shipping""#));

    let scratch = Scratch::default();
    namespace.plugin("report --output").arg(scratch.path("report.tar")).text();
    let report = String::from_utf8(fs::read(scratch.path("report.tar")).unwrap()).unwrap();
    for wanted in [r#""event":"shipping""#, r#""kind": "BackupPolicy""#, "BackupCreated", r#""level":"INFO""#] {
        assert!(report.contains(wanted), "{wanted}");
    }
    for secret in ["hunter2", PASSWORD, SECRET_KEY] {
        assert_eq!(report.lines().find(|line| line.contains(secret)), None);
    }
}
