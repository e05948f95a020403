//! Argo CD upgrades the first release's chart to this one, under a running shipper.
//!
//! `e2e/test upgrade` puts the first release's source in `FIRST_RELEASE_SOURCE`, and its image on the node.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT, merge, read_objects};
use tiptoe_e2e::{project, setting, wait};

use crate::argo::{self, Argo};
use crate::site::{Controller, Health, Site};

/// After each round, the server would recycle any WAL that no slot holds.
const WRITE_AND_RECYCLE: &str = "while psql -v ON_ERROR_STOP=1 -c 'INSERT INTO t DEFAULT VALUES' \
                                 -c 'SELECT pg_switch_wal()' -c CHECKPOINT >/dev/null; do sleep 0.5; done";

/// Commits the chart in `source` in the place of any other, and has it installed with the image `localhost/IMAGE`.
fn roll_out(site: &Site, source: PathBuf, image: &str) {
    Command::new("rm").arg("-rf").arg(site.work_tree().join("tiptoe")).text();
    Command::new("cp").arg("-r").arg(source.join("charts/tiptoe")).arg(site.work_tree()).text();
    site.commit();
    let image = json!({"repository": format!("localhost/{image}"), "tag": "dev", "pullPolicy": "Never"});
    Argo(site).install_chart(json!({"image": image}));
}

fn wait_until_every_shipper_runs(namespace: &Namespace, image: &str) {
    let runs_image = |pod: &Value| pod["spec"]["containers"][0]["image"] == format!("localhost/{image}:dev");
    wait::until(&format!("every shipper to run {image}"), || {
        let shippers = namespace.shippers();
        !shippers.is_empty() && shippers.iter().all(runs_image)
    });
}

#[test]
fn from_the_first_release_with_no_gap() {
    let mut site = Site::new("argocd");
    argo::start(&mut site);
    let namespace = Namespace::new("gitops");
    roll_out(&site, setting("FIRST_RELEASE_SOURCE"), "first-release");
    namespace.database("orders-db", |_| {});
    namespace.sql("orders-db", "CREATE TABLE t (n serial)");

    let mut policy = read_objects("examples/policy.yaml").remove(0);
    let spec = json!({"wal": {"enabled": true}, "storage": {"s3": {"endpoint": S3_ENDPOINT, "prefix": "gitops"}}});
    merge(&mut policy, json!({"metadata": {"namespace": null}, "spec": spec}));
    fs::create_dir(site.work_tree().join("gitops")).unwrap();
    fs::write(site.work_tree().join("gitops/policy.yaml"), policy.to_string()).unwrap();
    site.commit();
    Argo(&site).follow_folder();
    let first_backup = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    namespace.wait_for_reason("WalShipping", "Shipping");
    wait_until_every_shipper_runs(&namespace, "first-release");

    let _writer = namespace.exec("orders-db", &["sh", "-c", WRITE_AND_RECYCLE]).start();
    roll_out(&site, project(""), "tiptoe");
    wait_until_every_shipper_runs(&namespace, "tiptoe");
    Argo(&site).wait_for(Health::Sound);
    Argo(&site).assert_no_drift();

    // Without its table, the writer ends.
    namespace.sql("orders-db", "ALTER TABLE t RENAME TO written");
    let rows = namespace.sql("orders-db", "SELECT count(*) FROM written");
    assert_ne!(rows, "0");
    let time = namespace.sql("orders-db", "SELECT now()");
    namespace.wait_until_recoverable(&time);
    let policy = namespace.wait_for_reason("WalShipping", "Shipping");
    assert_eq!(policy["status"]["wal"]["windows"].as_array().unwrap().len(), 1, "{policy:#}");
    assert_eq!(namespace.repository().ids(), [first_backup["backupId"].as_str().unwrap()]);
    namespace.restore_and_start("restored", json!({"target": {"time": time}}));
    assert_eq!(namespace.sql("restored", "SELECT count(*) FROM written"), rows);

    let next_backup = namespace.ended(&namespace.back_up_now("next", "orders"), "Succeeded");
    assert_eq!(next_backup["type"], "incremental", "{next_backup:#}");
}
