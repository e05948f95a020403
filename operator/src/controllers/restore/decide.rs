//! A Restore's next status. Nothing here talks to the cluster.

use jiff::Timestamp;
use tiptoe_api::event::{Event, RestoreSummary};
use tiptoe_api::size;
use tiptoe_crds::backup::Phase;
use tiptoe_crds::restore::{Restore, RestoreStatus};

use crate::controllers::run;
use crate::controllers::run::attempt::{Attempt, Verdict, gave_up_waiting};
use crate::reporting::clock;
use crate::reporting::problem::Problem;
use crate::reporting::status::Health;
use crate::settings::DEFAULT_START_TIMEOUT;

pub struct Decision {
    pub status: RestoreStatus,
    pub health: Health,
}

/// One Restore at one moment.
pub struct Case<'a> {
    pub restore: &'a Restore,
    pub now: Timestamp,
}

impl Case<'_> {
    pub fn status(&self) -> RestoreStatus {
        self.restore.status.clone().unwrap_or_default()
    }

    fn conclude(&self, status: RestoreStatus, health: Health) -> Decision {
        let observed_generation = self.restore.metadata.generation;
        let conditions = health.conditions(&status.conditions, observed_generation, self.now);
        Decision { status: RestoreStatus { observed_generation, conditions, ..status }, health }
    }

    fn end(&self, status: RestoreStatus, phase: Phase, health: Health) -> Decision {
        let completion_time = Some(clock::to_api(self.now));
        self.conclude(RestoreStatus { phase, completion_time, job_name: None, retry_time: None, ..status }, health)
    }

    pub fn fail(&self, status: RestoreStatus, problem: Problem) -> Decision {
        self.end(status, Phase::Failed, Health::Troubled(Problem { transient: false, ..problem }))
    }

    pub fn blocked(&self, problem: Problem) -> Decision {
        let since = self.status().retry_time.as_ref().map_or(clock::created(self.restore), clock::from_api);
        match (problem.transient, self.now.duration_since(since) < DEFAULT_START_TIMEOUT) {
            (true, true) => self.conclude(self.status(), Health::Troubled(problem)),
            (true, false) => self.fail(self.status(), gave_up_waiting(problem, DEFAULT_START_TIMEOUT)),
            (false, _) => self.fail(self.status(), problem),
        }
    }

    pub fn started(&self, job_name: String) -> Decision {
        let mut status = RestoreStatus { job_name: Some(job_name), retry_time: None, progress: None, ..self.status() };
        status.attempts += 1;
        status.start_time.get_or_insert(clock::to_api(self.now));
        self.conclude(status, starting())
    }

    pub fn follow(&self, attempt: &Attempt) -> Decision {
        let mut status = self.status();
        attempt.log.iter().for_each(|event| run::absorb(event, &mut status.progress, &mut status.warnings));
        let running = |status| RestoreStatus { phase: Phase::Running, ..status };
        match attempt.judge(DEFAULT_START_TIMEOUT, self.now) {
            Verdict::Starting(obstacle) => self.conclude(status, obstacle.map_or_else(starting, Health::Troubled)),
            Verdict::Running => self.conclude(running(status), Health::Working("Running", "restoring".into())),
            Verdict::Succeeded(Event::Restore(summary)) => self.succeed(status, summary),
            Verdict::Succeeded(_) => self
                .fail(status, Problem::stalled("SidecarCrashed", "it reported no restore", "check the chart's image")),
            Verdict::Failed(problem) => match run::retry(&problem, status.attempts, self.now) {
                Some((due, problem)) => self.conclude(
                    running(RestoreStatus { job_name: None, retry_time: Some(due), ..status }),
                    Health::Troubled(problem),
                ),
                None => self.fail(status, problem),
            },
        }
    }

    fn succeed(&self, status: RestoreStatus, summary: RestoreSummary) -> Decision {
        let RestoreSummary { id, written_bytes, recovers_to, timeline, seconds, .. } = summary;
        let message = format!(
            "restored backup {id}: wrote {}, {seconds:.1} s; start PostgreSQL on it",
            size::format(written_bytes)
        );
        let (progress, timeline) = (run::completed(status.progress.clone(), written_bytes), timeline.map(i64::from));
        let status = RestoreStatus { backup_id: Some(id), recovers_to, timeline, progress, ..status };
        self.end(status, Phase::Succeeded, Health::Ready("Succeeded", message))
    }
}

fn starting() -> Health {
    Health::Working("Starting", "waiting for the Job to start".into())
}
