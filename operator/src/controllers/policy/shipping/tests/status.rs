//! Whatever is wrong with shipping, status says so. The Argo CD check and the alerts have tables of their own, over the
//! conditions and the metric that are tested here.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tiptoe_api::failure::{Failure, Reason};
use tiptoe_crds::policy::PolicyStatus;

use super::scene::{FROM, LAST_STORED, NOW, ShippingScene, shipper, shipper_of};
use crate::controllers::policy::shipping::WalGap;
use crate::controllers::policy::shipping::shipper::{ObservedShipper, ShipperReport};
use crate::metrics::wal::WalLag;
use crate::reporting::clock;
use crate::reporting::conditions::ConditionType;
use crate::testing::{pod, time};

/// The condition's status and reason.
fn condition(status: &PolicyStatus, type_: ConditionType) -> String {
    let found = type_.find_in(&status.conditions).unwrap();
    format!("{} {}", found.status, found.reason)
}

fn window_end(status: &PolicyStatus) -> Option<Timestamp> {
    status.wal.as_ref().unwrap().windows[0].until.as_ref().map(clock::from_api)
}

fn reporting(state_patch: Value) -> ShippingScene {
    ShippingScene::with_shippers(vec![shipper().reporting(state_patch)])
}

/// The policy matches the databases `a` and `b`.
fn two_databases(shipper_of_a: ObservedShipper, shipper_of_b: ObservedShipper) -> ShippingScene {
    ShippingScene::with_shippers(vec![shipper_of_a, shipper_of_b]).with_databases(&["a", "b"])
}

#[test]
fn a_sound_shipper_leaves_the_window_open() {
    let outcome = reporting(json!({"lagMillis": 4000})).decide();
    assert_eq!(condition(&outcome.policy_status, ConditionType::Ready), "True Scheduled");
    assert_eq!(condition(&outcome.policy_status, ConditionType::WalShipping), "True Shipping");
    assert_eq!(window_end(&outcome.policy_status), None);
    assert_eq!(outcome.shipping.figures.unwrap().lag.seconds(Timestamp::MAX), 4.0);
}

#[test]
fn every_failure_shows_in_the_conditions_the_lag_and_the_window() {
    let only = |shipper| ShippingScene::with_shippers(vec![shipper]);
    let mut table = vec![
        ("Starting".to_owned(), ShippingScene::with_shippers(vec![])),
        ("Starting".into(), only(shipper().silent())),
        ("Starting".into(), reporting(json!({"survey": null}))),
        ("SecretMissing".into(), only(shipper().waiting("CreateContainerConfigError").silent())),
        ("ImageUnavailable".into(), only(shipper().waiting("ErrImageNeverPull").silent())),
        ("ShipperStopped".into(), only(shipper().waiting("CrashLoopBackOff"))),
        ("BacklogLimit".into(), reporting(json!({"holdsWal": false}))),
        ("NeedsBackup".into(), reporting(json!({"survey": {"needsBackup": "gap"}}))),
        ("Lagging".into(), reporting(json!({"lagMillis": 30_001}))),
        ("StandbyCutOff".into(), reporting(json!({"isCutOff": true}))),
    ];
    for reason in Reason::ALL {
        let failure = Failure::new(reason, "cause", "remedy");
        table.push((reason.to_string(), reporting(json!({"problem": failure}))));
        let exited =
            ObservedShipper { report: Some(ShipperReport::Exit(failure)), ..shipper().waiting("CrashLoopBackOff") };
        table.push((reason.to_string(), only(exited)));
    }
    for (reason, scene) in table {
        let outcome = scene.decide();
        for type_ in [ConditionType::Ready, ConditionType::WalShipping] {
            assert_eq!(condition(&outcome.policy_status, type_), format!("False {reason}"));
        }
        assert_eq!(window_end(&outcome.policy_status), Some(time(LAST_STORED)), "{reason}");
        let lag = outcome.shipping.figures.unwrap().lag;
        assert!(lag.seconds(time(NOW) + SignedDuration::from_secs(60)) >= 60.0, "{reason}");
    }
}

#[test]
fn the_gravest_problem_among_the_shippers_shows_with_its_database() {
    let lagging = |shipper: ObservedShipper| shipper.reporting(json!({"lagMillis": 80_001}));
    let cut_off_from =
        |cluster: &str| shipper_of("a").reporting(json!({"isCutOff": true, "survey": {"cluster": cluster}}));
    let pair = |first, second| ShippingScene::with_shippers(vec![first, second]);
    let patient = || json!({"spec": {"wal": {"maxDelay": "1m"}}});
    let not_ready = vec![pod("db", json!({"status": null}))];
    for (row, (scene, expected)) in [
        (reporting(json!({"lagMillis": 30_000})), "none"),
        (reporting(json!({"lagMillis": 80_000})).with_policy(patient()), "none"),
        (reporting(json!({"lagMillis": 80_001})).with_policy(patient()), "db: WAL has waited for over 80s"),
        (two_databases(shipper_of("a").silent(), lagging(shipper_of("b"))), "b: WAL has waited"),
        (two_databases(lagging(shipper_of("a")), lagging(shipper_of("b"))), "a: WAL has waited"),
        (two_databases(cut_off_from("7"), shipper_of("b")), "none"),
        (two_databases(cut_off_from("8"), shipper_of("b")), "only standbys are shipped"),
        (pair(shipper().outdated(), shipper().silent()), "none"),
        (pair(shipper().outdated(), shipper().waiting("ErrImagePull").silent()), "db: the pod cannot start"),
        (pair(shipper(), lagging(shipper().outdated())), "none"),
        (pair(shipper().outdated(), lagging(shipper().leaving())), "none"),
        (ShippingScene { databases: not_ready, ..ShippingScene::with_shippers(vec![]) }, "pod db is not ready"),
        (reporting(json!({})).with_databases(&[]), "source.podSelector matches no pod"),
    ]
    .into_iter()
    .enumerate()
    {
        let message = scene.decide().shipping.problem.map_or("none".to_owned(), |problem| problem.message);
        assert!(message.starts_with(expected), "row {row}: {message}");
    }
}

#[test]
fn while_something_is_wrong_the_lag_grows_from_the_earliest_time_that_is_known() {
    let troubled = || reporting(json!({"holdsWal": false, "lagMillis": 5000}));
    let condition_since = |status: &str, since: &str| {
        let condition = json!({"type": "WalShipping", "status": status, "reason": "R", "message": "m", "lastTransitionTime": since});
        json!({"status": {"conditions": [condition]}})
    };
    for (scene, expected) in [
        (troubled(), "2026-03-01T14:00:40Z"),
        (troubled().with_policy(condition_since("False", "2026-03-01T14:00:20Z")), "2026-03-01T14:00:20Z"),
        (troubled().with_policy(condition_since("False", "2026-03-01T14:00:44Z")), "2026-03-01T14:00:40Z"),
        (troubled().with_policy(condition_since("True", "2026-03-01T14:00:20Z")), "2026-03-01T14:00:40Z"),
        (two_databases(shipper_of("a"), shipper_of("b").silent()), LAST_STORED),
        (troubled().with_databases(&[]), LAST_STORED),
    ] {
        assert_eq!(scene.decide().shipping.figures.unwrap().lag, WalLag::GrowingSince(time(expected)));
    }
}

#[test]
fn the_lag_in_bytes_is_known_only_if_every_shipper_knows_its_own() {
    let behind_by =
        |database, bytes: u64| shipper_of(database).reporting(json!({"lagBytes": bytes, "lagMillis": bytes}));
    let sound = two_databases(behind_by("a", 3000), behind_by("b", 2000)).decide().shipping.figures.unwrap();
    assert_eq!(sound.lag_bytes, Some(3000));
    assert_eq!(sound.lag.seconds(time(NOW)), 3.0);
    for other in [shipper_of("b").silent(), shipper_of("b").reporting(json!({"isLagBytesUnknown": true}))] {
        assert_eq!(two_databases(behind_by("a", 3000), other).decide().shipping.figures.unwrap().lag_bytes, None);
    }
}

#[test]
fn what_nobody_reports_is_never_taken_for_stored() {
    let after_restart = ShippingScene { earlier_figures: None, ..ShippingScene::with_shippers(vec![]) }.decide();
    let figures = after_restart.shipping.figures.unwrap();
    assert_eq!(window_end(&after_restart.policy_status), Some(time(FROM)));
    assert_eq!(figures.lag, WalLag::GrowingSince(time(FROM)));
    assert_eq!(figures.lag_bytes, None);

    let without_backup = reporting(json!({"survey": {"windows": [], "needsBackup": "gap"}})).decide();
    assert_eq!(without_backup.policy_status.wal.unwrap().windows, []);
}

#[test]
fn answered_gaps_are_remembered_until_all_is_well() {
    let with_gap = reporting(json!({"survey": {"needsBackup": "gap"}})).decide().shipping;
    assert_eq!(with_gap.gaps, [WalGap { name: "gap".into(), checked_at: time(LAST_STORED) }]);
    assert_eq!(with_gap.status.unwrap().gaps_answered, ["old"]);

    let sound = reporting(json!({})).decide().shipping;
    assert!(sound.gaps.is_empty() && sound.status.unwrap().gaps_answered.is_empty());
}
