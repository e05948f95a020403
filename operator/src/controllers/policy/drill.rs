//! A policy's drills: starting one when it is due, and recording how it went.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use tiptoe_api::event::Event;
use tiptoe_crds::drill::{Drill, DrillResult, DrillStatus};
use tiptoe_crds::policy::{BackupPolicy, KnownCluster, PolicyStatus};

use crate::cluster::names;
use crate::controllers::context::Context;
use crate::controllers::run;
use crate::controllers::run::attempt::{Attempt, Verdict};
use crate::controllers::run::observe;
use crate::reporting::clock;
use crate::reporting::problem::Problem;
use crate::settings::DEFAULT_START_TIMEOUT;
use crate::settings::schedule::Schedule;
use crate::target::Targets;
use crate::workload;

#[derive(Default)]
pub struct Decision {
    pub status: Option<DrillStatus>,
    /// Why a drill that is due cannot start.
    pub problem: Option<Problem>,
    pub wake: Option<Timestamp>,
    /// Those that exist, for deleting once the status is written.
    pub jobs: Vec<Job>,
}

/// `status` is the policy's next one.
pub async fn reconcile(
    context: &Context,
    policy: &BackupPolicy,
    status: &PolicyStatus,
    targets: &Result<Targets, Problem>,
) -> kube::Result<Decision> {
    if policy.spec.drill.is_none() && status.drill.is_none() {
        return Ok(Decision::default());
    }
    let (jobs, now) = (run::jobs_of(context, policy).await?, Timestamp::now());
    let Some(drill) = &policy.spec.drill else { return Ok(Decision { jobs, ..Decision::default() }) };
    let (mut own, mut problem, mut wake) = (status.drill.clone().unwrap_or_default(), None, None);
    if own.job_name.is_some() {
        let job = jobs.iter().find(|job| job.metadata.name == own.job_name).cloned();
        match judge(&observe::attempt(context, job, false).await?, now) {
            Some(result) => {
                own.last_success_time = result.passed.then(|| result.completion_time.clone()).or(own.last_success_time);
                (own.job_name, own.last_result) = (None, Some(result));
            }
            None => wake = Some(now + run::POLL),
        }
    } else {
        let spread = SignedDuration::from_secs(context.config.start_spread.into());
        match next_run(policy, drill, &own, spread) {
            Err(invalid) => problem = Some(invalid),
            Ok((_, start)) if start > now => wake = Some(start),
            Ok(_) if policy.spec.suspend || status.clusters.is_empty() => {}
            Ok((suffix, _)) => {
                let cluster = next_cluster(status, own.system_id.as_ref());
                let name = names::child(policy, &format!("drill-{suffix}"));
                let job = targets.as_ref().map_err(Clone::clone).and_then(|targets| {
                    let named = targets.all.iter().find(|it| Some(&it.name) == cluster.target.as_ref());
                    workload::drill::build(
                        name.clone(),
                        (policy, drill),
                        &cluster.system_id,
                        named.unwrap_or(targets.chosen()[0]),
                        &context.config,
                    )
                });
                problem = match job {
                    Ok(job) => run::create(context, &job).await?,
                    Err(problem) => Some(problem),
                };
                if problem.is_none() {
                    (own.job_name, own.system_id, own.last_schedule_time) =
                        (Some(name), Some(cluster.system_id.clone()), Some(clock::to_api(now)));
                }
            }
        }
    }
    Ok(Decision { status: Some(own), problem, wake, jobs })
}

/// Each system identifier of the present targets in turn, however many targets share it.
fn next_cluster<'a>(status: &'a PolicyStatus, last: Option<&String>) -> &'a KnownCluster {
    let is_gone = |it: &KnownCluster| match &it.target {
        Some(name) => status.targets.iter().all(|target| target.name != *name),
        None => status.clusters.len() > 1 && status.targets.len() > 1,
    };
    let next = status.clusters.iter().min_by_key(|it| (is_gone(it), Some(&it.system_id) <= last, &it.system_id));
    next.expect("a drill waits for a backup")
}

/// What to name it, and when it starts. The first starts at once, and missed ones become one.
fn next_run(
    policy: &BackupPolicy,
    drill: &Drill,
    own: &DrillStatus,
    spread: SignedDuration,
) -> Result<(String, Timestamp), Problem> {
    let schedule = Schedule::parse(&drill.schedule, &policy.spec)?;
    let Some(last) = own.last_schedule_time.as_ref().map(clock::from_api) else {
        return Ok(("first".into(), Timestamp::UNIX_EPOCH));
    };
    let never = || Problem::invalid_spec("drill.schedule names a time that never comes", "correct it");
    let (time, start) = schedule.run_after(last, spread, &policy.uid().unwrap_or_default()).ok_or_else(never)?;
    Ok((time.strftime("%m%d-%H%M").to_string(), start))
}

/// `None` while it is running.
pub fn judge(attempt: &Attempt, now: Timestamp) -> Option<DrillResult> {
    let restore = attempt.init_state().and_then(|state| state.terminated.as_ref());
    let backup_id = match restore.and_then(|end| serde_json::from_str(end.message.as_deref()?).ok()) {
        Some(Event::Restore(summary)) => Some(summary.id),
        _ => None,
    };
    let hint = "restore it by hand to look into it, and keep older backups";
    let failure = match attempt.end().filter(|_| backup_id.is_some()) {
        Some(end) if end.exit_code == 0 => None,
        Some(end) if end.exit_code == 1 => {
            Some(Problem::stalled("ChecksFailed", end.message.as_deref().unwrap_or("the checks failed"), hint))
        }
        Some(end) if end.reason.as_deref() == Some("OOMKilled") => {
            Some(Problem::stalled("OutOfMemory", "the server ran out of memory", "raise drill.memoryLimit"))
        }
        _ => match attempt.judge(DEFAULT_START_TIMEOUT, now) {
            Verdict::Failed(problem) => Some(problem),
            _ => return None,
        },
    };
    let ended = attempt.end().and_then(|end| end.finished_at.as_ref()).map_or(now, clock::from_api);
    let seconds = restore
        .and_then(|it| it.started_at.as_ref())
        .map_or(0, |start| ended.duration_since(clock::from_api(start)).as_secs());
    let passed = (
        "Passed".to_owned(),
        format!("backup {} was restored and checked in {seconds} s", backup_id.as_deref().unwrap_or_default()),
    );
    let (reason, message) = failure.clone().map_or(passed, |it| (it.reason, it.message));
    Some(DrillResult {
        passed: failure.is_none(),
        reason,
        message,
        completion_time: clock::to_api(now),
        seconds,
        backup_id,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_present_cluster_has_its_turn() {
        let clusters = [("a-0", "1"), ("a-1", "1"), ("gone", "2"), ("b", "3")];
        let clusters = clusters.map(|(target, id)| json!({"target": target, "systemId": id}));
        let targets = ["a-0", "a-1", "b"].map(|name| json!({"name": name}));
        let status = serde_json::from_value(json!({"clusters": clusters, "targets": targets})).unwrap();
        let after = |last: Option<&str>| &next_cluster(&status, last.map(String::from).as_ref()).system_id;
        assert_eq!([after(None), after(Some("1")), after(Some("3"))], ["1", "3", "1"]);
    }
}
