//! What Backups, Restores and drills share: a Job for each attempt, watched until it has a result.

pub mod attempt;
pub mod observe;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Resource, ResourceExt};
use tiptoe_api::event::Event;
use tiptoe_crds::backup::{Progress, Warning};

use super::context::{Context, status_code, tolerating};
use crate::cluster::names::RUN_LABEL;
use crate::reporting::clock;
use crate::reporting::problem::Problem;

/// Progress comes from a log, which cannot be watched.
pub const POLL: Duration = Duration::from_secs(3);
const CANCEL_ANNOTATION: &str = "tiptoe.dev/cancel";
const MAX_ATTEMPTS: i32 = 4;
const FIRST_RETRY_DELAY: SignedDuration = SignedDuration::from_secs(10);
const MAX_WARNINGS: usize = 20;

pub fn cancellation(object: &impl Resource) -> Option<Problem> {
    let is_asked = object.annotations().get(CANCEL_ANNOTATION).is_some_and(|value| value != "false");
    is_asked.then(|| {
        Problem::stalled(
            "Cancelled",
            format!("it was stopped by the annotation {CANCEL_ANNOTATION}"),
            "create another to go on",
        )
    })
}

/// When to try again and what to say until then, unless this failure is final.
pub fn retry(problem: &Problem, attempts: i32, now: Timestamp) -> Option<(Time, Problem)> {
    let message = format!("attempt {attempts} of {MAX_ATTEMPTS} failed: {}", problem.message);
    let due = || clock::to_api(now + FIRST_RETRY_DELAY * (1 << (attempts - 1).max(0)));
    (problem.transient && attempts < MAX_ATTEMPTS).then(|| (due(), Problem { message, ..problem.clone() }))
}

pub fn absorb(event: &Event, shown: &mut Option<Progress>, warnings: &mut Vec<Warning>) {
    match event {
        Event::Progress(progress) => {
            *shown = Some(Progress {
                stage: format!("{:?}", progress.stage),
                // 100 is for one that has succeeded.
                percent: (progress.done_bytes / (progress.total_bytes / 100).max(1)).min(99) as i64,
                done_bytes: progress.done_bytes as i64,
                total_bytes: progress.total_bytes as i64,
                bytes_per_second: progress.bytes_per_second as i64,
            });
        }
        Event::Warning(warning) => {
            let warning = Warning { reason: warning.reason.clone(), message: warning.message.clone() };
            if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        _ => {}
    }
}

pub fn completed(last: Option<Progress>, bytes: u64) -> Option<Progress> {
    let (done_bytes, total_bytes) = (bytes as i64, bytes as i64);
    Some(Progress { stage: "Done".into(), percent: 100, done_bytes, total_bytes, ..last.unwrap_or_default() })
}

pub async fn jobs_of(context: &Context, owner: &impl Resource) -> kube::Result<Vec<Job>> {
    let selector = format!("{RUN_LABEL}={}", owner.uid().unwrap_or_default());
    Ok(context.api::<Job>(owner).list(&ListParams::default().labels(&selector)).await?.items)
}

/// A finished pod blocks deleting a claim, so it goes as soon as its result is recorded.
pub async fn delete_all_but(context: &Context, jobs: &[Job], current: &Option<String>) -> kube::Result<()> {
    for job in jobs.iter().filter(|job| job.metadata.name != *current) {
        tolerating(404, context.api::<Job>(job).delete(&job.name_any(), &DeleteParams::background()).await)?;
    }
    Ok(())
}

/// Returns why the cluster refuses it, if it does. Creating it twice conflicts harmlessly.
pub async fn create(context: &Context, job: &Job) -> kube::Result<Option<Problem>> {
    refusal("Job", context.api(job).create(&PostParams::default(), job).await)
}

pub fn refusal<T>(kind: &str, created: kube::Result<T>) -> kube::Result<Option<Problem>> {
    let Err(error) = tolerating(409, created) else { return Ok(None) };
    let (cause, hint) =
        (format!("the cluster refuses the {kind}: {error}"), "check podLabels, quotas and admission rules");
    match status_code(&error) {
        Some(400 | 422) => Ok(Some(Problem::stalled(&format!("{kind}Refused"), cause, hint))),
        Some(403) => Ok(Some(Problem::transient(&format!("{kind}Refused"), cause, hint))),
        _ => Err(error),
    }
}
