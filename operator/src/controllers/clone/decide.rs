//! What a Clone needs next, and what its status says. Nothing here talks to the cluster.
//!
//! An attempt is one Job. A lost pod or a passing failure earns another, after a pause. Any other failure stands until the
//! spec changes, and so does expiry.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use tiptoe_api::event::RestoreSummary;
use tiptoe_crds::clone::{CloneSpec, CloneStatus, DatabaseClone};
use tiptoe_crds::restore::LastCommit;

use crate::cluster::{names, pods};
use crate::controllers::attempt::judge::{Attempt, AttemptVerdict};
use crate::reporting::clock;
use crate::reporting::conditions::ConditionBuilder;
use crate::reporting::health::Health;
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;
use crate::settings::{DEFAULT_START_TIMEOUT, fields};

const DEFAULT_TTL: SignedDuration = SignedDuration::from_hours(24);
/// Each attempt waits this much longer than the one before it did, up to the limit.
const RETRY_DELAY_STEP: SignedDuration = SignedDuration::from_secs(5);
const MAX_RETRY_DELAY: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, PartialEq)]
pub enum CloneStep {
    /// Its status stands: it has failed, or it is pausing before its next attempt.
    Wait,
    /// Its Job and its Service must go.
    Stop(Problem),
    Start,
    FollowAttempt {
        job_name: String,
    },
}

/// One Clone's status on its way to the next.
pub struct CloneProgress<'a> {
    clone: &'a DatabaseClone,
    pub status: CloneStatus,
    /// This is `None` until a transition says something new.
    pub health: Option<Health>,
    now: Timestamp,
}

impl<'a> CloneProgress<'a> {
    pub fn new(clone: &'a DatabaseClone, now: Timestamp) -> Self {
        let status =
            CloneStatus { observed_generation: clone.metadata.generation, ..clone.status.clone().unwrap_or_default() };
        Self { clone, status, health: None, now }
    }

    /// Brings the status in line with the spec, and says what is to be done.
    pub fn next_step(&mut self) -> CloneStep {
        let ttl = match fields::parse_duration("ttl", self.clone.spec.ttl.as_deref()) {
            Ok(ttl) => ttl.unwrap_or(DEFAULT_TTL),
            Err(problem) => return CloneStep::Stop(problem),
        };
        let expires_at = clock::created_at(self.clone) + ttl;
        self.status.expiry_time = Some(clock::to_api(expires_at));
        if self.now >= expires_at {
            let cause = format!("its time to live ended at {expires_at}");
            return CloneStep::Stop(Problem::stalled(
                StatusReason::Expired,
                cause,
                "delete it, or raise ttl to start it afresh",
            ));
        }
        if self.status.spec_hash != Some(self.spec_hash()) {
            return CloneStep::Start;
        }
        let is_pausing = self.status.retry_time.as_ref().is_some_and(|time| clock::from_api(time) > self.now);
        match self.status.job_name.clone() {
            Some(job_name) => CloneStep::FollowAttempt { job_name },
            None if self.status.failed || is_pausing => CloneStep::Wait,
            None => CloneStep::Start,
        }
    }

    /// Stands for all of the spec that a running pod depends on.
    fn spec_hash(&self) -> String {
        let spec = CloneSpec { ttl: None, ..self.clone.spec.clone() };
        names::short_hash(&serde_json::to_string(&spec).expect("a spec is plain data"))
    }

    /// The name follows from the attempt's number and the spec, so starting an attempt twice makes one Job.
    pub fn next_job_name(&self) -> String {
        names::child(self.clone, &format!("{}-{}", self.status.attempts + 1, &self.spec_hash()[..5]))
    }

    /// Records that nothing runs, because of `problem`. The next step that finds it gone starts afresh.
    pub fn stop(&mut self, problem: Problem) {
        self.forget_attempt();
        self.status.spec_hash = None;
        self.report(Health::Troubled(problem));
    }

    /// Records that the Job of [`Self::next_job_name`] has been created.
    pub fn start_attempt(&mut self) {
        let job_name = self.next_job_name();
        self.forget_attempt();
        self.status.job_name = Some(job_name);
        self.status.attempts += 1;
        self.status.spec_hash = Some(self.spec_hash());
        self.report_starting();
    }

    /// Records how the attempt is going. `opened` is what its pod says that it has opened, if that has been read.
    pub fn follow(&mut self, attempt: &Attempt, opened: Option<RestoreSummary>) {
        if let Some(summary) = opened {
            self.status.backup_id = Some(summary.id);
            self.status.last_commit =
                summary.last_commit.map(|commit| LastCommit { xid: commit.xid.into(), time: commit.time.to_string() });
        }
        match attempt.judge(DEFAULT_START_TIMEOUT, self.now) {
            AttemptVerdict::Failed(problem) => self.end_attempt(problem),
            AttemptVerdict::Starting { obstacle: Some(problem) } => self.report(Health::Troubled(problem)),
            _ if attempt.pod.as_ref().is_some_and(pods::is_ready) => {
                let message = format!(
                    "connect to {}.{} on port 5432",
                    self.clone.name_any(),
                    self.clone.namespace().unwrap_or_default()
                );
                self.report(Health::Ready { reason: StatusReason::Running, message });
            }
            _ => self.report_starting(),
        }
    }

    fn end_attempt(&mut self, problem: Problem) {
        self.forget_attempt();
        let problem = match problem.reason {
            StatusReason::OutOfMemory => {
                Problem::stalled(problem.reason, "its pod ran out of memory", "raise memoryLimit")
            }
            _ => problem,
        };
        if problem.is_transient() {
            let delay = (RETRY_DELAY_STEP * self.status.attempts).min(MAX_RETRY_DELAY);
            self.status.retry_time = Some(clock::to_api(self.now + delay));
        } else {
            self.status.failed = true;
        }
        self.report(Health::Troubled(problem));
    }

    fn forget_attempt(&mut self) {
        let status = &mut self.status;
        status.job_name = None;
        status.backup_id = None;
        status.last_commit = None;
        status.retry_time = None;
        status.failed = false;
    }

    fn report_starting(&mut self) {
        let message = match self.status.attempts {
            ..=1 => "starting the copy".to_owned(),
            _ => "starting the copy afresh, without what was written to it before".to_owned(),
        };
        self.report(Health::Working { reason: StatusReason::Starting, message });
    }

    fn report(&mut self, health: Health) {
        let builder = ConditionBuilder {
            previous: &self.status.conditions,
            generation: self.clone.metadata.generation,
            now: self.now,
        };
        self.status.conditions = health.conditions(&builder);
        self.health = Some(health);
    }
}
