//! What a Restore's status says of its attempts, and of their result. Nothing here talks to the cluster.

use tiptoe_api::event::Event;
use tiptoe_api::size;
use tiptoe_crds::restore::{LastCommit, RestoreStatus};

use crate::controllers::attempt::judge::Attempt;
use crate::controllers::lifecycle::{LifecycleFields, LifecycleStatus, completed_progress};
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;

impl LifecycleStatus for RestoreStatus {
    fn fields(&mut self) -> LifecycleFields<'_> {
        LifecycleFields {
            phase: &mut self.phase,
            observed_generation: &mut self.observed_generation,
            conditions: &mut self.conditions,
            job_name: &mut self.job_name,
            attempts: &mut self.attempts,
            retry_time: &mut self.retry_time,
            start_time: &mut self.start_time,
            completion_time: &mut self.completion_time,
            progress: &mut self.progress,
            warnings: &mut self.warnings,
        }
    }

    fn starting_message(&self) -> String {
        "waiting for the Job to start".into()
    }

    fn running_message(&self) -> String {
        "restoring".into()
    }

    fn record_result(&mut self, result: Event, _attempt: &Attempt) -> Result<String, Problem> {
        let Event::Restore(summary) = result else {
            let hint = "check the chart's image";
            return Err(Problem::stalled(StatusReason::SidecarCrashed, "it reported no restore", hint));
        };
        let written = size::format(summary.written_bytes);
        let message = format!(
            "restored backup {}: wrote {written}, {:.1} s; start PostgreSQL on it",
            summary.id, summary.seconds
        );
        self.progress = Some(completed_progress(self.progress.take(), summary.written_bytes));
        self.backup_id = Some(summary.id);
        self.recovers_to = summary.recovers_to;
        self.last_commit =
            summary.last_commit.map(|commit| LastCommit { xid: commit.xid.into(), time: commit.time.to_string() });
        self.timeline = summary.timeline.map(i64::from);
        Ok(message)
    }
}
