//! Judging one attempt from its Job, its pod, and the cluster's Events about them.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Event as ClusterEvent, Pod};
use tiptoe_api::event::Event;

use crate::reporting::clock;
use crate::reporting::problem::Problem;
use crate::target::pod_security_problem;

/// Past its grace period by this much, a pod's kubelet is taken for gone.
const NODE_SILENCE: SignedDuration = SignedDuration::from_mins(2);

#[derive(Default)]
pub struct Attempt {
    pub job: Option<Job>,
    pub pod: Option<Pod>,
    /// Warnings about the pod, or about the Job while it has none.
    pub cluster_events: Vec<ClusterEvent>,
    /// What the sidecar has printed, from the start and the end of its log.
    pub log: Vec<Event>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// With what is in the way, if anything is.
    Starting(Option<Problem>),
    Running,
    /// With the result that the sidecar reported.
    Succeeded(Event),
    /// A transient problem earns another attempt.
    Failed(Problem),
}

impl Attempt {
    fn state(&self) -> Option<&ContainerState> {
        let status = self.pod.as_ref()?.status.as_ref()?;
        let is_done = |state: &&ContainerState| state.terminated.as_ref().is_some_and(|end| end.exit_code == 0);
        self.init_state().filter(|state| !is_done(state)).or(status
            .container_statuses
            .as_ref()?
            .first()?
            .state
            .as_ref())
    }

    pub fn init_state(&self) -> Option<&ContainerState> {
        self.pod
            .as_ref()?
            .status
            .as_ref()?
            .init_container_statuses
            .as_ref()?
            .iter()
            .find(|it| it.name == "restore")?
            .state
            .as_ref()
    }

    /// How the main container ended.
    pub fn end(&self) -> Option<&ContainerStateTerminated> {
        self.pod.as_ref()?.status.as_ref()?.container_statuses.as_ref()?.first()?.state.as_ref()?.terminated.as_ref()
    }

    pub fn is_running(&self) -> bool {
        self.state().is_some_and(|state| state.running.is_some())
    }

    pub fn has_started(&self) -> bool {
        self.state().is_some_and(|state| state.running.is_some() || state.terminated.is_some())
    }

    fn job_condition(&self, types: &[&str]) -> Option<&str> {
        let conditions = self.job.as_ref()?.status.as_ref()?.conditions.as_ref()?;
        let found = conditions.iter().find(|c| types.contains(&c.type_.as_str()) && c.status == "True")?;
        Some(found.reason.as_deref().unwrap_or_default())
    }

    pub fn judge(&self, start_timeout: SignedDuration, now: Timestamp) -> Verdict {
        let terminated = self.state().and_then(|state| state.terminated.as_ref());
        let result = terminated.and_then(|end| serde_json::from_str(end.message.as_deref()?).ok());
        if let Some(done @ (Event::Backup(_) | Event::Restore(_))) = result {
            return Verdict::Succeeded(done);
        }
        // Running again is always safe: a backup that was stored is found by its ID, and only reported.
        let lost = |cause: &str| {
            Verdict::Failed(Problem::transient("PodLost", cause, "check the node, and what deletes pods"))
        };
        let Some(job) = &self.job else { return lost("the Job was deleted") };
        let ended = self.job_condition(&["Failed", "FailureTarget", "Complete"]);
        if ended == Some("DeadlineExceeded") {
            let hint = "raise the timeout, or look at the progress in this status for what was slow";
            return Verdict::Failed(Problem::stalled("TimedOut", "it did not finish in time", hint));
        }
        if let Some(Event::Error(failure)) = result {
            return Verdict::Failed(failure.into());
        }
        let status = self.pod.as_ref().and_then(|pod| pod.status.clone()).unwrap_or_default();
        if let Some(reason) = status.reason.filter(|_| status.phase.as_deref() == Some("Failed")) {
            return lost(&format!("the node stopped the pod: {reason}: {}", status.message.unwrap_or_default()));
        }
        let deleted = self.pod.as_ref().and_then(|pod| pod.metadata.deletion_timestamp.as_ref()).map(clock::from_api);
        match (terminated, deleted) {
            (Some(end), _) => Verdict::Failed(crashed(end)),
            (_, Some(due)) if now > due + NODE_SILENCE => lost("the pod's node stopped answering"),
            (_, None) if ended.is_some() => lost("the pod went away before it reported a result"),
            _ if self.has_started() => Verdict::Running,
            _ => {
                // A drill's second container has its own wait, however long the first one took.
                let restored = self.init_state().and_then(|it| it.terminated.as_ref()?.finished_at.as_ref());
                let since = restored.map_or(clock::created(job), clock::from_api);
                self.starting(now.duration_since(since) >= start_timeout, start_timeout)
            }
        }
    }

    fn starting(&self, overdue: bool, start_timeout: SignedDuration) -> Verdict {
        match self.obstacle() {
            Some(problem) if !problem.transient => Verdict::Failed(problem),
            obstacle if !overdue => Verdict::Starting(obstacle),
            obstacle => {
                let unknown =
                    || Problem::stalled("StartTimedOut", "the pod is still pending", "check the node's kubelet");
                Verdict::Failed(gave_up_waiting(obstacle.unwrap_or_else(unknown), start_timeout))
            }
        }
    }

    pub fn obstacle(&self) -> Option<Problem> {
        let event = |reasons: &[&str]| {
            let matching =
                self.cluster_events.iter().filter(|e| e.reason.as_deref().is_some_and(|r| reasons.contains(&r)));
            matching.max_by_key(|event| event.last_timestamp.clone())?.message.clone()
        };
        let Some(pod) = &self.pod else {
            let cause = format!("the cluster refuses the pod: {}", event(&["FailedCreate"])?);
            return Some(match cause.contains("violates PodSecurity") {
                true => pod_security_problem(&cause),
                false => Problem::transient(
                    "PodRefused",
                    cause,
                    "check the namespace's quota, LimitRange and admission rules",
                ),
            });
        };
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        if let Some(unscheduled) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False") {
            let requests = pod.spec.as_ref()?.containers.first()?.resources.as_ref()?.requests.as_ref()?;
            let requests: Vec<_> = requests.iter().map(|(name, quantity)| format!("{name} {}", quantity.0)).collect();
            // The scheduler's remarks on preemption only confuse, as this pod never preempts.
            let why = unscheduled.message.as_deref()?.split(" preemption:").next()?;
            let cause = format!("the pod ({}) cannot be scheduled: {why}", requests.join(", "));
            let hint = "free what is short on its node, or create the claim; a ReadWriteOncePod volume cannot be shared, so use ReadWriteOnce";
            return Some(Problem::transient("Unschedulable", cause, hint));
        }
        let waiting = self.state().and_then(|state| state.waiting.clone()).unwrap_or_default();
        let cause = format!("the pod cannot start: {}", waiting.message.unwrap_or_default());
        match waiting.reason.as_deref() {
            Some("CreateContainerConfigError") => Some(Problem::transient(
                "SecretMissing",
                cause,
                "create the Secret, with username and password, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name its keys in secretRef",
            )),
            Some(reason) if reason.contains("Image") => Some(Problem::transient(
                "ImageUnavailable",
                cause,
                "check the chart's image values and imagePullSecrets",
            )),
            Some("CreateContainerError") => {
                Some(Problem::transient("ContainerFailed", cause, "check the node's container runtime"))
            }
            _ => event(&["FailedMount", "FailedAttachVolume"]).map(|why| {
                let hint = "check that the path or Secret exists, and that two pods on one node may share the volume";
                Problem::transient("MountFailed", format!("the pod cannot mount a volume: {why}"), hint)
            }),
        }
    }
}

pub fn gave_up_waiting(problem: Problem, waited: SignedDuration) -> Problem {
    Problem { message: format!("gave up after {waited:#}: {}", problem.message), transient: false, ..problem }
}

fn crashed(end: &ContainerStateTerminated) -> Problem {
    if end.reason.as_deref() == Some("OOMKilled") {
        return Problem::stalled(
            "OutOfMemory",
            "the sidecar ran out of memory",
            "check the node's free memory, and report this as a bug",
        );
    }
    let last_words = end.message.as_deref().unwrap_or("it printed nothing");
    let last_words = &last_words[last_words.ceil_char_boundary(last_words.len().saturating_sub(600))..];
    let cause = format!("the sidecar exited with code {}: {last_words}", end.exit_code);
    match end.exit_code {
        // Killed by a signal, or finished with its result lost.
        0 | 129.. => Problem::transient("PodLost", cause, "check the node, and what deletes pods"),
        _ => Problem::stalled("SidecarCrashed", cause, "check that the chart's image has the operator's version"),
    }
}
