//! Listing, creating and deleting the Jobs of a Backup, a Restore, a Clone or a policy's drills.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::api::{DeleteParams, ListParams};
use kube::{Resource, ResourceExt};

use crate::cluster::names::{self, RUN_LABEL};
use crate::cluster::requests;
use crate::controllers::context::ControllerContext;
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;

/// How often a Job is looked at. Its progress comes from a log, which cannot be watched.
pub const POLL_INTERVAL: Duration = Duration::from_secs(3);

/// The name follows from the attempt's number, so starting an attempt twice makes one Job.
pub fn name_for_attempt(owner: &impl Resource, attempt_number: i32) -> String {
    names::child(owner, &attempt_number.to_string())
}

pub async fn list(context: &ControllerContext, owner: &impl Resource) -> kube::Result<Vec<Job>> {
    let selector = format!("{RUN_LABEL}={}", owner.uid().unwrap_or_default());
    let listed = context.api_beside::<Job>(owner).list(&ListParams::default().labels(&selector)).await?;
    Ok(listed.items)
}

pub fn find<'a>(jobs: &'a [Job], name: &str) -> Option<&'a Job> {
    jobs.iter().find(|job| job.metadata.name.as_deref() == Some(name))
}

/// Returns why the cluster refuses the Job, if it does. Creating it twice does no harm.
pub async fn create(context: &ControllerContext, job: &Job) -> kube::Result<Option<Problem>> {
    requests::create_or_explain(&context.api_beside(job), job, StatusReason::JobRefused).await
}

/// A finished pod blocks deleting a claim, so its Job goes as soon as the result is recorded.
pub async fn delete_all_but(context: &ControllerContext, jobs: &[Job], names_to_keep: &[&str]) -> kube::Result<()> {
    for job in jobs {
        if !names_to_keep.contains(&job.name_any().as_str()) {
            let api = context.api_beside::<Job>(job);
            requests::delete_if_present(&api, &job.name_any(), &DeleteParams::background()).await?;
        }
    }
    Ok(())
}
