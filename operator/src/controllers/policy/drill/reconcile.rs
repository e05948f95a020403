//! Observing a policy's running drill, and creating the Job of one that is due.
//!
//! The caller writes the status, and only then deletes the Job of a drill that has ended.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use tiptoe_crds::policy::{BackupPolicy, PolicyStatus};

use super::decide::{DrillDecision, DrillInputs};
use crate::controllers::attempt::jobs;
use crate::controllers::attempt::observe::observe_attempt;
use crate::controllers::context::ControllerContext;
use crate::reporting::problem::Problem;
use crate::settings::drill::DrillKind;
use crate::target::Targets;

pub fn asks_for_drills(policy: &BackupPolicy) -> bool {
    DrillKind::ALL.iter().any(|kind| kind.spec_in(&policy.spec).is_some())
}

/// Lists the Jobs of the policy's drills. A policy that neither asks for drills nor shows any costs no request.
pub async fn list_jobs(context: &ControllerContext, policy: &BackupPolicy) -> kube::Result<Vec<Job>> {
    let is_shown = |kind: &DrillKind| policy.status.as_ref().is_some_and(|status| kind.status_in(status).is_some());
    if !asks_for_drills(policy) && !DrillKind::ALL.iter().any(is_shown) {
        return Ok(Vec::new());
    }
    jobs::list(context, policy).await
}

/// `policy_status` is the policy's next one, and `drill_jobs` are those that [`list_jobs`] gave.
pub async fn reconcile(
    context: &ControllerContext,
    kind: DrillKind,
    policy: &BackupPolicy,
    policy_status: &PolicyStatus,
    targets: &Result<Targets, Problem>,
    drill_jobs: &[Job],
) -> kube::Result<DrillDecision> {
    let Some(drill) = kind.spec_in(&policy.spec) else { return Ok(DrillDecision::default()) };
    let now = Timestamp::now();
    let running_job_name = kind.status_in(policy_status).and_then(|status| status.job_name.as_deref());
    let running_job = running_job_name.and_then(|name| jobs::find(drill_jobs, name));
    let attempt = observe_attempt(context, running_job).await?;

    let inputs =
        DrillInputs { policy, kind, drill, policy_status, targets, attempt: &attempt, config: &context.config, now };
    let decision = inputs.decide();

    if let Some(job) = &decision.job_to_create
        && let Some(refusal) = jobs::create(context, job).await?
    {
        return Ok(inputs.blocked_by(refusal));
    }
    Ok(decision)
}
