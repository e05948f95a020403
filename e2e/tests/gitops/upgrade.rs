//! Each GitOps controller upgrades the first release's chart to this one, under a running shipper.
//!
//! `e2e/test` puts the first release's source in `FIRST_RELEASE_SOURCE`, and its image on the node.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::Namespace;
use tiptoe_e2e::{project, setting, wait};

use crate::argo::{self, Argo};
use crate::flux::{self, Flux};
use crate::site::{Controller, Health, Site};

/// After each round, the server would recycle any WAL that no slot holds.
const WRITE_AND_RECYCLE: &str = "while psql -v ON_ERROR_STOP=1 -c 'INSERT INTO t DEFAULT VALUES' \
                                 -c 'SELECT pg_switch_wal()' -c CHECKPOINT >/dev/null; do sleep 0.5; done";

fn wait_until_every_shipper_runs(namespace: &Namespace, image: &str) {
    let runs_image = |pod: &Value| pod["spec"]["containers"][0]["image"] == format!("localhost/{image}:dev");
    wait::until(&format!("every shipper to run {image}"), || {
        let shippers = namespace.shippers();
        !shippers.is_empty() && shippers.iter().all(runs_image)
    });
}

#[test]
fn under_argocd() {
    let mut site = Site::new("argocd");
    argo::start(&mut site);
    upgrade_with_no_gap(&site, &Argo(&site));
}

#[test]
fn under_flux() {
    let mut site = Site::new("flux");
    flux::start(&mut site);
    upgrade_with_no_gap(&site, &Flux(&site));
}

fn upgrade_with_no_gap(site: &Site, controller: &dyn Controller) {
    let namespace = Namespace::new("gitops");
    site.roll_out(controller, &setting("FIRST_RELEASE_SOURCE"), "first-release");
    namespace.database("orders-db", |_| {});
    namespace.sql("orders-db", "CREATE TABLE t (n serial)");

    site.commit_object("policy.yaml", &namespace.policy_manifest("orders", json!({"wal": {"enabled": true}})));
    controller.follow_folder();
    let first_backup = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    namespace.wait_for_reason("WalShipping", "Shipping");
    wait_until_every_shipper_runs(&namespace, "first-release");

    let _writer = namespace.exec("orders-db", &["sh", "-c", WRITE_AND_RECYCLE]).start();
    site.roll_out(controller, &project(""), "tiptoe");
    wait_until_every_shipper_runs(&namespace, "tiptoe");
    controller.wait_for(Health::Sound);
    controller.assert_no_drift();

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
