use jiff::SignedDuration;
use kube::ResourceExt;
use serde_json::{Value, json};
use tiptoe_crds::backup::Backup;

use super::decide::{Decision, Moment, decide};
use crate::reporting::status::Health;
use crate::settings::schedule::Schedule;
use crate::target;
use crate::testing::{backup, config, observed, pod, policy, time};

fn decided(patch: Value, backups: &[Backup], now: &str) -> Decision {
    let policy = policy(patch);
    let targets = target::resolve(&policy, &observed(vec![pod("db", json!({}))]), &config(&[]));
    decide(
        &policy,
        &targets,
        &backups.iter().collect::<Vec<_>>(),
        Moment { now: time(now), spread: SignedDuration::ZERO, gaps: &[], shipping_problem: None },
    )
}

fn finished(name: &str, phase: &str, day: u32) -> Backup {
    let at = format!("2026-03-{day:02}T03:10:00Z");
    let ready = json!({"type": "Ready", "status": "False", "reason": "LoginFailed", "message": "why", "lastTransitionTime": at});
    let owner = json!({"apiVersion": "v", "kind": "BackupPolicy", "name": "orders", "uid": "uid-orders"});
    let status = json!({"phase": phase, "completionTime": at, "policyGeneration": 1, "backupId": name, "progress": {"stage": "", "percent": 0, "doneBytes": 0, "totalBytes": 0, "bytesPerSecond": 0}, "conditions": [ready]});
    backup(name, json!({"metadata": {"ownerReferences": [owner]}, "status": status}))
}

#[test]
fn backups_start_when_due_and_only_then() {
    let ran = json!({"lastScheduleTime": "2026-03-01T12:00:00Z"});
    let running = || vec![backup("busy", json!({"status": {"phase": "Running"}}))];
    let failed = || vec![finished("bad", "Failed", 1)];
    for (patch, backups, now, expected) in [
        (json!({}), vec![], "2026-03-01T12:00:01Z", Some("orders-first")),
        (json!({"status": ran}), vec![], "2026-03-02T02:59:59Z", None),
        (json!({"status": ran}), vec![], "2026-03-02T03:00:00Z", Some("orders-20260302-0300")),
        (json!({"status": ran}), running(), "2026-03-02T03:00:00Z", None),
        (json!({"status": ran, "spec": {"suspend": true}}), vec![], "2026-03-02T03:00:00Z", None),
        (
            json!({"status": ran, "spec": {"timeZone": "Europe/Berlin"}}),
            vec![],
            "2026-03-02T02:00:00Z",
            Some("orders-20260302-0200"),
        ),
        (json!({"status": ran}), failed(), "2026-03-01T13:00:00Z", None),
        (json!({"status": ran, "metadata": {"generation": 2}}), failed(), "2026-03-01T13:00:00Z", Some("orders-edit2")),
    ] {
        let name = decided(patch.clone(), &backups, now).create.map(|backup| backup.name_any());
        assert_eq!(name.as_deref().map(|name| name.rsplit_once('-').unwrap().0), expected, "{patch} at {now}");
    }
}

#[test]
fn three_hundred_missed_runs_become_one() {
    let now = "2026-12-26T12:00:00Z";
    let first = decided(json!({"status": {"lastScheduleTime": "2026-03-01T12:00:00Z"}}), &[], now);
    assert!(first.create.is_some());
    let second = decided(json!({"status": first.status}), &[], "2026-12-26T12:00:09Z");
    assert!(second.create.is_none());
    assert_eq!(second.status, first.status, "at rest nothing is written");
}

#[test]
fn a_bad_schedule_stalls_the_policy() {
    for (spec, cause) in [
        (json!({"schedule": "0 0 3 * * *"}), "five cron fields"),
        (json!({"schedule": "0 3 31 2 *"}), "never comes"),
        (json!({"timeZone": "Mars/Olympus"}), "tz database"),
    ] {
        let decision = decided(json!({"spec": spec}), &[], "2026-03-01T12:00:00Z");
        assert!(decision.create.is_none());
        assert!(matches!(&decision.health, Health::Troubled(p) if p.message.contains(cause)), "{:?}", decision.health);
    }
}

#[test]
fn the_last_outcome_shows_and_history_is_bounded() {
    let mut backups: Vec<_> = (1..=7).map(|day| finished(&format!("good-{day}"), "Succeeded", day)).collect();
    backups.push(finished("bad", "Failed", 8));
    let decision = decided(json!({}), &backups, "2026-03-08T12:00:00Z");
    assert_eq!(decision.delete, ["good-2", "good-1"]);
    assert_eq!(decision.status.last_backup_id.as_deref(), Some("good-7"));
    assert!(
        matches!(decision.health, Health::Troubled(p) if p.reason == "LoginFailed" && p.message == "Backup bad failed: why")
    );
}

#[test]
fn start_times_are_spread_by_policy_within_a_twentieth_of_the_period() {
    for (cron, most_seconds) in [("0 3 * * *", 300), ("* * * * *", 3)] {
        let schedule = Schedule::parse(cron, &policy(json!({})).spec).unwrap();
        let run = |n: u32| {
            schedule.run_after(time("2026-03-01T12:00:00Z"), SignedDuration::from_mins(5), &format!("{n}-uid")).unwrap()
        };
        let delays: Vec<_> = (0..200)
            .map(run)
            .map(|(time, start)| start.duration_since(time).as_secs_f64() / f64::from(most_seconds))
            .collect();
        let early = delays.iter().filter(|share| **share < 0.5).count();
        assert!(
            delays.iter().all(|share| (0.0..=1.0).contains(share)) && (60..140).contains(&early),
            "{cron}: {early}"
        );
    }
}

#[test]
fn each_failure_counts_once_and_a_first_backup_that_never_began_is_tried_again() {
    let mut failed = [finished("a", "Failed", 1), finished("b", "Failed", 2)];
    let ran = json!({"status": {"lastScheduleTime": "2026-03-02T03:00:00Z"}});
    let first = decided(ran.clone(), &failed, "2026-03-02T04:00:00Z");
    let again = decided(json!({"status": first.status}), &failed, "2026-03-02T04:00:00Z");
    assert!(first.status.failures == 2 && again.status.failures == 2 && again.create.is_none());
    failed[1].status.as_mut().unwrap().progress = None;
    assert!(decided(ran.clone(), &failed, "2026-03-02T03:14:00Z").create.is_none());
    assert!(decided(ran, &failed, "2026-03-02T03:15:00Z").create.is_some());
}

#[test]
fn a_rule_that_expires_backups_shows_until_a_backup_no_longer_warns_of_it() {
    let risk =
        |decision: &Decision| decision.status.conditions.iter().find(|it| it.type_ == "RetentionAtRisk").cloned();
    let mut warned = finished("warned", "Succeeded", 2);
    let warning = json!({"reason": "BucketExpiresBackups", "message": "after 3 days"});
    warned.status.as_mut().unwrap().warnings = vec![serde_json::from_value(warning).unwrap()];
    let first = decided(json!({}), &[warned], "2026-03-02T04:00:00Z");
    assert_eq!(risk(&first).unwrap().reason, "BucketExpiresBackups");

    let later = |backups: &[Backup]| decided(json!({"status": first.status}), backups, "2026-03-03T04:00:00Z");
    assert_eq!((risk(&later(&[])), risk(&later(&[finished("sound", "Succeeded", 3)]))), (risk(&first), None));
}

#[test]
fn a_replaced_cluster_is_forgotten_at_every_target_so_that_no_drill_takes_it() {
    let mut upgraded = finished("upgraded", "Succeeded", 2);
    let outcome = upgraded.status.as_mut().unwrap();
    (outcome.system_id, outcome.replaced_system_ids) = (Some("18".into()), vec!["17".into()]);
    let clusters =
        json!([{"systemId": "17"}, {"target": "db", "systemId": "17"}, {"target": "other", "systemId": "5"}]);
    let status = decided(json!({"status": {"clusters": clusters}}), &[upgraded], "2026-03-02T04:00:00Z").status;
    assert_eq!(status.clusters.iter().map(|known| &known.system_id).collect::<Vec<_>>(), ["18", "18", "5"]);
}
