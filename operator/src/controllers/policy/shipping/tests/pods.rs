//! Which shipper pods are created and deleted.

use kube::ResourceExt;
use serde_json::json;
use tiptoe_api::failure::{Failure, Reason};

use super::scene::{ShippingScene, shipper, shipper_of};
use crate::controllers::policy::shipping::shipper::ObservedShipper;
use crate::testing::pod;

/// Each row says what is done, with `new` for the name of the pod that the policy wants for the database `db`.
#[track_caller]
fn assert_changes<const ROWS: usize>(table: [(ShippingScene, &str); ROWS]) {
    let wanted_name = shipper().pod.name_any();
    for (row, (scene, expected)) in table.into_iter().enumerate() {
        let decision = scene.decide().shipping;
        let created = decision.pods_to_create.iter().map(|pod| format!("create {}", pod.name_any()));
        let deleted = decision.pods_to_delete.iter().map(|name| format!("delete {name}"));
        let changes: Vec<_> = created.chain(deleted).collect();
        assert_eq!(changes.join(", ").replace(&wanted_name, "new"), expected, "row {row}");
    }
}

fn with_suffix(suffix: &str) -> ObservedShipper {
    let name = shipper().pod.name_any() + suffix;
    shipper().with_pod(json!({"metadata": {"name": name}}))
}

#[test]
fn a_shipper_that_is_being_deleted_is_replaced_at_once_and_only_once() {
    let scene = ShippingScene::with_shippers;
    assert_changes([
        (scene(vec![]), "create new"),
        (scene(vec![shipper()]), ""),
        (scene(vec![shipper().leaving()]), "create new-2"),
        (scene(vec![shipper().leaving(), with_suffix("-2")]), ""),
        (scene(vec![with_suffix("-2")]), ""),
        (scene(vec![shipper().leaving(), with_suffix("-2").leaving()]), "create new-3"),
        (scene(vec![shipper().leaving(), with_suffix("-2").leaving(), with_suffix("-3").leaving()]), ""),
    ]);
    for shippers in [vec![shipper().leaving(), with_suffix("-2")], vec![with_suffix("-2")]] {
        assert_eq!(scene(shippers).decide().shipping.problem, None);
    }
}

#[test]
fn an_outdated_shipper_goes_only_once_its_successor_holds_the_wal() {
    let succeeded_by = |successor| ShippingScene::with_shippers(vec![shipper().outdated(), successor]);
    let failure = Failure::new(Reason::BucketNotFound, "cause", "remedy");
    let stopped = || shipper().outdated().waiting("CrashLoopBackOff");
    assert_changes([
        (ShippingScene::with_shippers(vec![shipper().outdated()]), "create new"),
        (succeeded_by(shipper()), "delete old"),
        (succeeded_by(shipper().silent()), ""),
        (succeeded_by(shipper().reporting(json!({"holdsWal": false}))), ""),
        (succeeded_by(shipper().reporting(json!({"storedLsn": null}))), ""),
        (succeeded_by(shipper().reporting(json!({"problem": failure}))), ""),
        (succeeded_by(shipper().leaving()), "create new-2"),
        (succeeded_by(shipper_of("a")).with_databases(&["a", "db"]), "create new"),
        (ShippingScene::with_shippers(vec![stopped()]), "create new"),
        (ShippingScene::with_shippers(vec![stopped(), shipper().silent()]), "delete old"),
        (ShippingScene::with_shippers(vec![shipper().outdated().leaving(), shipper()]), ""),
    ]);
}

#[test]
fn a_shipper_goes_with_its_database_but_not_for_a_mistake_in_the_policy() {
    let scene = || ShippingScene::with_shippers(vec![shipper()]);
    let off = || json!({"spec": {"wal": {"enabled": false}}});
    let in_phase =
        |phase: &str| ShippingScene::with_shippers(vec![shipper().with_pod(json!({"status": {"phase": phase}}))]);
    assert_changes([
        (scene().with_databases(&[]), "delete new"),
        (ShippingScene::with_shippers(vec![shipper(), shipper_of("a")]).with_databases(&["a"]), "delete new"),
        (ShippingScene { databases: vec![pod("db", json!({"status": null}))], ..scene() }, ""),
        (scene().with_policy(json!({"spec": {"timeout": "0s"}})), ""),
        (scene().with_policy(off()), "delete new"),
        (ShippingScene::with_shippers(vec![shipper().leaving()]).with_policy(off()), ""),
        (in_phase("Failed"), "delete new"),
        (in_phase("Succeeded"), "delete new"),
        (in_phase("Running"), ""),
    ]);
    assert_eq!(scene().with_policy(off()).decide().policy_status.wal, None);
}
