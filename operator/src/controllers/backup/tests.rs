use jiff::SignedDuration;
use serde_json::{Value, json};
use tiptoe_crds::backup::{Backup, Phase};

use super::decide::{Case, Decision};
use crate::controllers::admission::Place;
use crate::controllers::run::attempt::Attempt;
use crate::target;
use crate::testing::{CREATED, backup, config, observed, patched, pod, policy, time};

fn case(backup: &Backup, minutes_later: i64) -> Case<'_> {
    let start_timeout = SignedDuration::from_mins(10);
    Case { backup, start_timeout, now: time(CREATED) + SignedDuration::from_mins(minutes_later) }
}

fn attempt(job_condition: Option<(&str, &str)>, pod_patch: Option<Value>) -> Attempt {
    let conditions: Vec<_> =
        job_condition.iter().map(|(t, reason)| json!({"type": t, "status": "True", "reason": reason})).collect();
    let job = json!({"metadata": {"creationTimestamp": CREATED}, "status": {"conditions": conditions}});
    Attempt { job: Some(patched(job, json!({}))), pod: pod_patch.map(|patch| pod("run", patch)), ..Attempt::default() }
}

fn in_state(state: Value) -> Option<Value> {
    let container =
        json!({"name": "tiptoe", "ready": false, "image": "", "imageID": "", "restartCount": 0, "state": state});
    Some(json!({"status": {"containerStatuses": [container]}}))
}

fn reported(reason: &str) -> Option<Value> {
    let message = json!({"event": "error", "reason": reason, "message": "m", "hint": "h"}).to_string();
    in_state(json!({"terminated": {"exitCode": 1, "message": message}}))
}

fn outcome(decision: &Decision) -> (Phase, &str, bool) {
    (decision.status.phase, &decision.status.conditions[0].reason, decision.status.retry_time.is_some())
}

#[test]
fn no_attempt_stays_running_for_ever() {
    let no_secret = || in_state(json!({"waiting": {"reason": "CreateContainerConfigError", "message": "not found"}}));
    let mut silent_node = in_state(json!({"running": {}})).unwrap();
    silent_node["metadata"] = json!({"deletionTimestamp": CREATED});
    let oom = in_state(json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}));
    let evicted = json!({"status": {"phase": "Failed", "reason": "Evicted"}});
    for (attempts, attempt, minutes, expected) in [
        (1, attempt(None, in_state(json!({"running": {}}))), 600, (Phase::Running, "Running", false)),
        (1, attempt(None, no_secret()), 9, (Phase::Pending, "SecretMissing", false)),
        (1, attempt(None, no_secret()), 10, (Phase::Failed, "SecretMissing", false)),
        (1, attempt(None, None), 10, (Phase::Failed, "StartTimedOut", false)),
        (1, attempt(None, reported("LoginFailed")), 1, (Phase::Failed, "LoginFailed", false)),
        (1, attempt(None, reported("BucketUnreachable")), 1, (Phase::Running, "BucketUnreachable", true)),
        (4, attempt(None, reported("BucketUnreachable")), 1, (Phase::Failed, "BucketUnreachable", false)),
        (
            1,
            attempt(Some(("Failed", "DeadlineExceeded")), reported("Terminated")),
            1,
            (Phase::Failed, "TimedOut", false),
        ),
        (1, attempt(Some(("Complete", "")), None), 1, (Phase::Running, "PodLost", true)),
        (1, attempt(None, Some(evicted)), 1, (Phase::Running, "PodLost", true)),
        (1, attempt(None, Some(silent_node)), 3, (Phase::Running, "PodLost", true)),
        (1, attempt(None, oom), 1, (Phase::Failed, "OutOfMemory", false)),
        (1, Attempt::default(), 1, (Phase::Running, "PodLost", true)),
    ] {
        let backup = backup("now", json!({"status": {"attempts": attempts, "jobName": "job", "backupId": "id"}}));
        let decision = case(&backup, minutes).follow(&attempt);
        assert_eq!(outcome(&decision), expected);
        assert_eq!(decision.status.backup_id.is_none(), expected.0 == Phase::Failed);
    }
}

#[test]
fn a_cluster_wide_pod_security_default_fails_the_backup_at_once() {
    let event = json!({"metadata": {}, "involvedObject": {}, "reason": "FailedCreate", "message": "violates PodSecurity \"baseline\""});
    let attempt = Attempt { cluster_events: vec![patched(event, json!({}))], ..attempt(None, None) };
    let backup = backup("now", json!({"status": {"attempts": 1, "jobName": "job"}}));
    assert_eq!(outcome(&case(&backup, 0).follow(&attempt)), (Phase::Failed, "PodSecurityRefused", false));
}

#[test]
fn several_matches_each_get_a_backup_and_one_failure_fails_the_whole() {
    let (policy, config, mut parent) = (policy(json!({})), config(&[]), backup("now", json!({})));
    let targets = target::resolve(&policy, &observed(vec![pod("a", json!({})), pod("b", json!({}))]), &config);
    let Decision { status, mut members, job, .. } = case(&parent, 0).start(&policy, targets, &config, |_| None);
    assert!(job.is_none());
    assert_eq!(members.iter().map(|member| member.spec.target.as_deref()).collect::<Vec<_>>(), [Some("a"), Some("b")]);

    parent.status = Some(status);
    members[0].status = Some(patched(json!({"phase": "Succeeded"}), json!({})));
    assert_eq!(case(&parent, 1).gather(&members).status.phase, Phase::Running);
    assert_eq!(outcome(&case(&parent, 1).gather(&members[..1])), (Phase::Failed, "MemberDeleted", false));
}

#[test]
fn one_backup_for_each_database_and_node_and_so_many_in_the_fleet() {
    let place = |policy: &str, target: Option<&str>, node| {
        Place::of(&backup("b", json!({"spec": {"policyRef": {"name": policy}, "target": target}})), node)
    };
    let running = [place("orders", Some("orders-0"), "n1"), place("users", None, "n2")];
    for (wanted, cap, obstacle) in [
        (place("orders", Some("orders-1"), "n3"), "--max-backups=3", ""),
        (place("orders", Some("orders-1"), "n3"), "--max-backups=2", "the fleet"),
        (place("orders", None, "n3"), "--max-backups=3", "this database"),
        (place("users", None, "n3"), "--max-backups=3", "this database"),
        (place("other", None, "n1"), "--max-backups=3", "node n1"),
        (place("other", None, "n1"), "--max-backups-per-node=2", ""),
    ] {
        let found = wanted.obstacle(&running, &config(&[cap])).unwrap_or_default();
        assert!(found.contains(obstacle) && found.is_empty() == obstacle.is_empty(), "{wanted:?} with {cap}: {found}");
    }
}

#[test]
fn time_in_the_queue_does_not_count_against_the_start_timeout() {
    let (mut waiting, policy) = (backup("now", json!({})), policy(json!({})));
    let targets = target::resolve(&policy, &observed(vec![pod("db", json!({}))]), &config(&[]));
    let queued = case(&waiting, 600).start(&policy, targets, &config(&[]), |_| Some("it is busy".into()));
    assert!(outcome(&queued) == (Phase::Pending, "Queued", false) && queued.job.is_none());
    waiting.status = Some(queued.status);
    let gone = target::resolve(&policy, &observed(vec![]), &config(&[]));
    assert_eq!(
        outcome(&case(&waiting, 601).start(&policy, gone, &config(&[]), |_| None)),
        (Phase::Pending, "NoMatch", true)
    );
}

#[test]
fn a_change_in_the_number_of_matches_does_not_let_a_blank_database_in() {
    let expected = |known: &[(Option<&str>, &str)], target: Option<&str>| {
        let one = |(target, id): &(Option<&str>, &str)| tiptoe_crds::policy::KnownCluster {
            target: target.map(Into::into),
            system_id: id.to_string(),
        };
        let known: Vec<_> = known.iter().map(one).collect();
        let ids = super::decide::expected_clusters(&known, target.map(String::from).as_ref());
        ids.into_iter().cloned().collect::<Vec<_>>().join(" ")
    };
    let (alone, both) = ([(None, "1")], [(Some("a"), "1"), (Some("b"), "2")]);
    assert_eq!([expected(&[], None), expected(&alone, None), expected(&alone, Some("a"))], ["", "1", "1"]);
    assert_eq!([expected(&both, None), expected(&both, Some("b")), expected(&both, Some("c"))], ["1 2", "2", ""]);
}
