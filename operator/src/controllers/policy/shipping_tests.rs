//! Whatever is wrong with shipping, status says so. The Argo CD check and the alerts have tables of their own, over the
//! conditions and the metric that are tested here.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tiptoe_api::failure::{Failure, Reason};
use tiptoe_api::wal::Shipping;
use tiptoe_crds::policy::{BackupPolicy, PolicyStatus};

use super::decide::{self, Moment};
use super::shipping::{self, Case, Decision, Shipper};
use super::{add_conditions, drill};
use crate::metrics::{Lag, WalFigures};
use crate::reporting::clock;
use crate::reporting::problem::Problem;
use crate::target;
use crate::testing::{config, observed, patched, pod, policy, time};

const FROM: &str = "2026-03-01T13:00:01Z";
const LAST_STORED: &str = "2026-03-01T14:00:00Z";
const NOW: &str = "2026-03-01T14:00:45Z";

fn shipping_policy() -> BackupPolicy {
    let wal = json!({"windows": [{"systemId": "7", "timeline": 1, "from": FROM}]});
    let status = json!({"wal": wal, "clusters": [{"systemId": "7"}], "lastScheduleTime": FROM});
    policy(json!({"spec": {"wal": {"enabled": true}}, "status": status}))
}

fn report(patch: Value) -> Shipping {
    let window = json!({
        "cluster": "7", "timeline": 1, "timelineId": "1", "from": "2026-03-01T13:00:00Z", "until": LAST_STORED,
        "fromLsn": "0/1", "untilLsn": "0/2",
    });
    let survey = json!({"time": LAST_STORED, "cluster": "7", "windows": [window]});
    patched(
        json!({"holdsWal": true, "storedLsn": "0/2", "lagBytes": 0, "lagMillis": 0, "gaps": 0, "survey": survey}),
        patch,
    )
}

fn decided(shippers: &[Shipper], remembers: bool) -> (Decision, PolicyStatus) {
    let (mut policy, now) = (shipping_policy(), time(NOW));
    let targets = target::resolve(&policy, &observed(vec![pod("db", json!({}))]), &config(&[]));
    let window_ends = BTreeMap::from([("7".to_owned(), time(LAST_STORED))]);
    let earlier_figures =
        remembers.then_some(WalFigures { lag: Lag::Reported(Duration::ZERO), lag_bytes: None, window_ends });
    let shipping =
        shipping::decide(Case { policy: &policy, targets: &targets, shippers, earlier_figures, now }, &config(&[]));
    policy.status.as_mut().unwrap().wal = shipping.status.clone();
    let moment = Moment { now, spread: SignedDuration::ZERO, gaps: &[], shipping_problem: shipping.problem.as_ref() };
    let mut status = decide::decide(&policy, &targets, &[], moment).status;
    add_conditions(&mut status, &[], &shipping, &drill::Decision::default(), now);
    (shipping, status)
}

fn shipper(pod_patch: Value, said: Option<Result<Shipping, Problem>>) -> Shipper {
    let mut wanted = json!(decided(&[], false).0.create[0]);
    let container = json!({"name": "tiptoe", "ready": true, "image": "", "imageID": "", "restartCount": 0, "state": {"running": {}}});
    wanted["status"] = json!({"containerStatuses": [container]});
    Shipper { pod: patched::<Pod>(wanted, pod_patch), said }
}

fn running(patch: Value) -> Vec<Shipper> {
    vec![shipper(json!({}), Some(Ok(report(patch))))]
}

fn waiting(reason: &str) -> Value {
    let state = json!({"waiting": {"reason": reason}});
    json!({"status": {"containerStatuses": [{"name": "tiptoe", "ready": false, "image": "", "imageID": "", "restartCount": 3, "state": state}]}})
}

fn condition<'a>(status: &'a PolicyStatus, type_: &str) -> (&'a str, &'a str) {
    let found = status.conditions.iter().find(|condition| condition.type_ == type_).unwrap();
    (&found.status, &found.reason)
}

fn window_end(status: &PolicyStatus) -> Option<Timestamp> {
    status.wal.as_ref().unwrap().windows[0].until.as_ref().map(clock::from_api)
}

#[test]
fn a_sound_shipper_leaves_the_window_open() {
    let (shipping, status) = decided(&running(json!({"lagMillis": 4000})), true);
    assert_eq!((condition(&status, "Ready").0, condition(&status, "WalShipping").0), ("True", "True"));
    assert_eq!((window_end(&status), shipping.figures.unwrap().lag.seconds(Timestamp::MAX)), (None, 4.0));
}

#[test]
fn every_failure_shows_in_the_conditions_the_lag_and_the_window() {
    let mut table = vec![
        ("Starting".to_owned(), vec![]),
        ("Starting".into(), vec![shipper(json!({}), None)]),
        ("Starting".into(), running(json!({"survey": null}))),
        ("SecretMissing".into(), vec![shipper(waiting("CreateContainerConfigError"), None)]),
        ("ImageUnavailable".into(), vec![shipper(waiting("ErrImageNeverPull"), None)]),
        ("ShipperStopped".into(), vec![shipper(waiting("CrashLoopBackOff"), Some(Ok(report(json!({})))))]),
        ("BacklogLimit".into(), running(json!({"holdsWal": false}))),
        ("NeedsBackup".into(), running(json!({"survey": {"needsBackup": "gap"}}))),
        ("Lagging".into(), running(json!({"lagMillis": 31_000}))),
        ("StandbyCutOff".into(), running(json!({"isCutOff": true}))),
    ];
    for reason in Reason::ALL {
        let failure = Failure::new(reason, "cause", "remedy");
        table.push((reason.to_string(), running(json!({"problem": failure}))));
        table.push((reason.to_string(), vec![shipper(waiting("CrashLoopBackOff"), Some(Err(failure.into())))]));
    }
    for (reason, shippers) in table {
        let (shipping, status) = decided(&shippers, true);
        for type_ in ["Ready", "WalShipping"] {
            assert_eq!(condition(&status, type_), ("False", reason.as_str()));
        }
        assert_eq!(window_end(&status), Some(time(LAST_STORED)), "{reason}");
        let lag = shipping.figures.unwrap().lag;
        assert!(lag.seconds(time(NOW) + SignedDuration::from_secs(60)) >= 60.0, "{reason}");
    }
}

#[test]
fn what_nobody_reports_is_never_taken_for_stored() {
    let (shipping, status) = decided(&[], false);
    let figures = shipping.figures.unwrap();
    assert_eq!(
        (window_end(&status), figures.lag, figures.lag_bytes),
        (Some(time(FROM)), Lag::GrowingSince(time(FROM)), None)
    );

    let (_, status) = decided(&running(json!({"survey": {"windows": [], "needsBackup": "gap"}})), true);
    assert_eq!(status.wal.unwrap().windows, []);
}

#[test]
fn a_shipper_that_is_being_deleted_is_replaced_at_once_and_only_once() {
    let leaving = || shipper(json!({"metadata": {"deletionTimestamp": NOW}}), Some(Ok(report(json!({})))));
    let name = leaving().pod.name_any();
    let created = decided(&[leaving()], true).0.create;
    assert_eq!(created.iter().map(Pod::name_any).collect::<Vec<_>>(), [format!("{name}-2")]);

    let replacement = || shipper(json!({"metadata": {"name": format!("{name}-2")}}), Some(Ok(report(json!({})))));
    for shippers in [vec![leaving(), replacement()], vec![replacement()]] {
        let (shipping, _) = decided(&shippers, true);
        assert!(shipping.create.is_empty() && shipping.delete.is_empty() && shipping.problem.is_none());
    }
}
