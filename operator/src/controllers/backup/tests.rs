//! Tables of a Backup's next status, and of what is created for it.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tiptoe_crds::backup::{Backup, BackupStatus, Phase};

use super::members;
use super::start::{BackupStart, StartDecision};
use crate::controllers::admission::ReachedLimit;
use crate::controllers::attempt::jobs;
use crate::controllers::attempt::judge::Attempt;
use crate::controllers::attempt::log::JobLog;
use crate::controllers::lifecycle::Lifecycle;
use crate::target;
use crate::testing::{
    CREATED, backup, backup_event, config, container_status, ended_with, error_event, from_json, in_state, job,
    observed, patched, pod, policy, restore_event, seconds_later,
};

fn lifecycle(backup: &Backup, minutes_later: i64) -> Lifecycle<BackupStatus> {
    Lifecycle::new(backup, seconds_later(60 * minutes_later))
}

/// What the cluster holds when a Backup is to start.
#[derive(Default)]
struct StartScene {
    databases: Vec<Pod>,
    own_jobs: Vec<Job>,
    reached_limit: Option<ReachedLimit>,
    is_one_cluster: bool,
}

impl StartScene {
    fn with_databases(names: &[&str]) -> Self {
        Self { databases: names.iter().map(|name| pod(name, json!({}))).collect(), ..Self::default() }
    }

    fn busy() -> Self {
        Self { reached_limit: Some(ReachedLimit::Fleet), ..Self::with_databases(&["a"]) }
    }

    fn decide(self, backup: &Backup, minutes_later: i64) -> StartDecision {
        let policy = policy(json!({"spec": {"source": {"oneCluster": self.is_one_cluster}}}));
        let config = config(&[]);
        let targets = target::resolve(&policy, &observed(self.databases), &config);
        let start = BackupStart { backup, policy: &policy, own_jobs: &self.own_jobs, config: &config };
        start.decide(lifecycle(backup, minutes_later), targets, |_node| match self.reached_limit {
            Some(limit) => Err(limit),
            None => Ok(()),
        })
    }
}

fn attempt(pod_patch: Option<Value>) -> Attempt {
    Attempt { job: Some(job(json!({}))), pod: pod_patch.map(|patch| pod("attempt", patch)), ..Attempt::default() }
}

fn attempt_in(state: Value) -> Attempt {
    attempt(Some(in_state(state)))
}

fn with_ended_job(attempt: Attempt, type_: &str, reason: &str) -> Attempt {
    let condition = json!({"type": type_, "status": "True", "reason": reason});
    Attempt { job: Some(job(json!({"status": {"conditions": [condition]}}))), ..attempt }
}

fn follow(attempt_number: i32, attempt: &Attempt, minutes_later: i64) -> BackupStatus {
    let status = json!({"attempts": attempt_number, "jobName": "job", "backupId": "id", "node": "n1"});
    lifecycle(&backup("now", json!({"status": status})), minutes_later).follow(attempt, JobLog::default()).status
}

/// The phase, the Ready condition's reason, and whether there is a time to retry.
fn outcome(status: &BackupStatus) -> String {
    let retry = if status.retry_time.is_some() { ", with a retry time" } else { "" };
    format!("{:?} {}{retry}", status.phase, status.conditions[0].reason)
}

#[test]
fn no_attempt_stays_running_for_ever() {
    let no_secret = || attempt_in(json!({"waiting": {"reason": "CreateContainerConfigError", "message": "not found"}}));
    let reported = |reason| attempt_in(ended_with(1, error_event(reason)));
    let silent_node = patched(in_state(json!({"running": {}})), json!({"metadata": {"deletionTimestamp": CREATED}}));
    let evicted = json!({"status": {"phase": "Failed", "reason": "Evicted"}});
    for (attempt_number, attempt, minutes_later, expected) in [
        (1, attempt_in(json!({"running": {}})), 600, "Running Running"),
        (1, no_secret(), 9, "Pending SecretMissing"),
        (1, no_secret(), 10, "Failed SecretMissing"),
        (1, attempt(None), 10, "Failed StartTimedOut"),
        (1, reported("LoginFailed"), 1, "Failed LoginFailed"),
        (1, reported("BucketUnreachable"), 1, "Running BucketUnreachable, with a retry time"),
        (4, reported("BucketUnreachable"), 1, "Failed BucketUnreachable"),
        (1, with_ended_job(reported("Terminated"), "Failed", "DeadlineExceeded"), 1, "Failed TimedOut"),
        (1, with_ended_job(attempt(None), "Complete", ""), 1, "Running PodLost, with a retry time"),
        (1, attempt(Some(evicted)), 1, "Running PodLost, with a retry time"),
        (1, attempt(Some(silent_node)), 3, "Running PodLost, with a retry time"),
        (1, attempt_in(json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}})), 1, "Failed OutOfMemory"),
        (1, Attempt::default(), 1, "Running PodLost, with a retry time"),
        (1, attempt_in(ended_with(0, restore_event())), 1, "Failed SidecarCrashed"),
    ] {
        let status = follow(attempt_number, &attempt, minutes_later);
        assert_eq!(outcome(&status), expected);
        assert_eq!(status.backup_id.is_none(), status.phase == Phase::Failed, "{expected}");
    }
}

#[test]
fn a_cluster_wide_pod_security_default_fails_the_backup_at_once() {
    let message = "violates PodSecurity \"baseline\"";
    let event = json!({"metadata": {}, "involvedObject": {}, "reason": "FailedCreate", "message": message});
    let attempt = Attempt { cluster_events: vec![from_json(event)], ..attempt(None) };
    assert_eq!(outcome(&follow(1, &attempt, 0)), "Failed PodSecurityRefused");
}

#[test]
fn a_stored_backup_succeeds_however_its_sidecar_ends() {
    for (exit_code, corrupt_pages, warnings) in
        [(0, None, vec![]), (3, Some(2), vec![]), (137, None, vec!["PruneFailed"])]
    {
        let result = patched(backup_event(), json!({"corruptPages": corrupt_pages.unwrap_or(0)}));
        let status = follow(1, &attempt_in(ended_with(exit_code, result)), 1);
        assert_eq!(outcome(&status), "Succeeded Succeeded");
        assert!(status.conditions[0].message.starts_with("backup b1: read 2"), "{:?}", status.conditions);
        assert_eq!(status.warnings.iter().map(|warning| &warning.reason).collect::<Vec<_>>(), warnings);
        assert_eq!(status.corrupt_pages, corrupt_pages);
        assert_eq!([status.read_bytes, status.stored_bytes, status.resumed_bytes], [Some(2048), Some(1024), None]);
        assert_eq!([status.backup_id.unwrap(), status.system_id.unwrap()], ["b1", "7"]);
    }
}

#[test]
fn a_backup_gets_a_job_once_its_database_is_ready_and_it_is_let_in() {
    let first_job_name = jobs::name_for_attempt(&backup("now", json!({})), 1);
    let left_by_dead_leader = vec![job(json!({"metadata": {"name": first_job_name}}))];
    let not_ready = vec![pod("a", json!({"status": null}))];
    for (target, scene, expected) in [
        (None, StartScene::with_databases(&["a"]), "Pending Starting"),
        (Some("b"), StartScene::with_databases(&["a", "b"]), "Pending Starting"),
        (Some("c"), StartScene::with_databases(&["a"]), "Pending NoMatch"),
        (None, StartScene { databases: not_ready, ..StartScene::default() }, "Pending SourceNotReady"),
        (None, StartScene::busy(), "Pending Queued"),
        (None, StartScene { own_jobs: left_by_dead_leader, ..StartScene::busy() }, "Pending Starting"),
    ] {
        let decision = scene.decide(&backup("now", json!({"spec": {"target": target}})), 0);
        let status = decision.update.status;
        assert_eq!(outcome(&status), expected);
        assert_eq!(status.policy_generation, Some(1));
        assert_eq!(decision.job.map(|job| job.name_any()), status.job_name);
        assert_eq!(status.job_name.is_some(), expected == "Pending Starting");
        if status.job_name.is_some() {
            assert_eq!(status.conditions[0].message, format!("waiting for Job {first_job_name} to start"));
            assert!(status.backup_id.unwrap().starts_with("20260301T120000Z-"));
            assert_eq!(status.node.as_deref(), Some("n1"));
        }
    }
}

#[test]
fn time_in_the_queue_does_not_count_against_the_start_timeout() {
    let mut waiting = backup("now", json!({}));
    let queued = StartScene::busy().decide(&waiting, 600);
    assert_eq!(outcome(&queued.update.status), "Pending Queued");
    assert!(queued.job.is_none());

    waiting.status = Some(queued.update.status);
    let database_gone = StartScene::default().decide(&waiting, 601);
    assert_eq!(outcome(&database_gone.update.status), "Pending NoMatch, with a retry time");
}

#[test]
fn a_backup_that_is_still_queued_at_its_deadline_fails() {
    let mut waiting = backup("now", json!({}));
    waiting.status = Some(StartScene::busy().decide(&waiting, 10).update.status);
    for (minutes_later, expected) in [(1449, "Pending Queued"), (1450, "Failed QueueTimedOut")] {
        assert_eq!(outcome(&StartScene::busy().decide(&waiting, minutes_later).update.status), expected);
    }
}

#[test]
fn standbys_that_are_behind_are_passed_over_until_one_member_is_left() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let mut object = backup("now", json!({}));
    for name in names {
        let scene = StartScene { is_one_cluster: true, ..StartScene::with_databases(&names) };
        let StartDecision { job, update, .. } = scene.decide(&object, 0);
        assert_eq!(update.status.target.as_deref(), Some(name));
        assert_eq!(json!(job).to_string().contains("--refuse-stale-standby"), name != "f");
        object.status = Some(update.status);
        let refused = attempt_in(ended_with(75, error_event("StandbyBehind")));
        object.status = Some(lifecycle(&object, 0).follow(&refused, JobLog::default()).status);
        assert_eq!(object.phase(), Phase::Running);
    }
}

#[test]
fn a_meshs_container_is_not_taken_for_the_sidecar() {
    let proxy = container_status("istio-proxy", json!({"running": {}}));
    let sidecar = container_status("tiptoe", ended_with(0, backup_event()));
    let attempt = attempt(Some(json!({"status": {"containerStatuses": [proxy, sidecar]}})));
    assert_eq!(outcome(&follow(1, &attempt, 1)), "Succeeded Succeeded");
}

#[test]
fn several_matches_each_get_a_backup_and_one_failure_fails_the_whole() {
    let mut parent = backup("now", json!({}));
    let StartDecision { job, mut members, update } = StartScene::with_databases(&["a", "b"]).decide(&parent, 0);
    assert!(job.is_none());
    assert_eq!(members.iter().map(|member| member.spec.target.as_deref()).collect::<Vec<_>>(), [Some("a"), Some("b")]);

    parent.status = Some(update.status);
    members[0].status = Some(from_json(json!({"phase": "Succeeded"})));
    assert_eq!(members::follow(lifecycle(&parent, 1), &members).status.phase, Phase::Running);
    assert_eq!(outcome(&members::follow(lifecycle(&parent, 1), &members[..1]).status), "Failed MemberDeleted");

    members[1].status = Some(follow(1, &attempt_in(ended_with(1, error_event("LoginFailed"))), 1));
    let failed = members::follow(lifecycle(&parent, 1), &members).status;
    assert_eq!(outcome(&failed), "Failed LoginFailed");
    assert_eq!(failed.conditions[0].message, "b: m. Hint: h");
}

#[test]
fn a_parent_adds_up_its_members_and_keeps_the_result_of_one_that_was_deleted() {
    let listed = json!([
        {"target": "a", "backup": "deleted", "phase": "Succeeded", "systemId": "1"},
        {"target": "b", "backup": "second", "phase": "Running"},
        {"target": "c", "backup": "third", "phase": "Running"},
    ]);
    let parent = backup("now", json!({"status": {"members": listed}}));
    let warnings = ["Harmless", "PruneFailed", "KeyLost"].map(|reason| json!({"reason": reason, "message": "m"}));
    let succeeded =
        json!({"phase": "Succeeded", "systemId": "2", "readBytes": 10, "storedBytes": 3, "warnings": warnings});
    let found = ["second", "third"].map(|name| backup(name, json!({"status": succeeded})));

    let status = members::follow(lifecycle(&parent, 1), &found).status;
    assert_eq!(status.conditions[0].message, "backed up 3 databases");
    assert_eq!([status.read_bytes, status.stored_bytes, status.corrupt_pages], [Some(20), Some(6), None]);
    assert_eq!(json!(status.warnings), json!([warnings[2]]));
    let system_ids: Vec<_> = status.members.iter().map(|member| member.system_id.as_deref()).collect();
    assert_eq!(system_ids, [Some("1"), Some("2"), Some("2")]);
}
