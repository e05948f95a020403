//! Starting a backup without holding up replay or vacuum.
//!
//! `pg_backup_start` waits for a checkpoint, which takes minutes when it is spread, and like any query it holds a
//! snapshot meanwhile. That stops a standby's replay at the first conflict, and on a primary it keeps vacuum from
//! the dead rows of the login's database. Where either could happen, the call is only used to set the checkpoint off,
//! and is cancelled. The wait takes place outside any query, and a second call then finds little left to write.

use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use super::Session;
use super::failures::{interrupted, query_failed};
use super::query::{Query, QueryAnswer, SET_UP_SESSION, lsn_column};
use crate::host::io::dir::Dir;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::ControlFile;
use crate::reporting::error::Result;

const ACTION: &str = "start the backup";
/// `checkpoint_timeout` is a day at most, and one checkpoint may have to wait for another.
const START_CALL_TIMEOUT: Duration = Duration::from_secs(2 * 86_400);
/// How long a call that is to be cancelled may hold its snapshot at first.
const FIRST_TIME_LIMIT: Duration = Duration::from_millis(400);
/// Each cancelled call for a fast checkpoint gives the next this much longer, so that one succeeds in the end.
const TIME_LIMIT_STEP: Duration = Duration::from_millis(100);
const CONTROL_FILE_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The wait between two calls on a standby starts at this, and doubles.
const FIRST_STANDBY_WAIT: Duration = Duration::from_secs(2);
const MAX_STANDBY_WAIT: Duration = Duration::from_secs(60);

/// A long call harms a primary if the login's database has tables of its users, whose OIDs start at 16384. A server
/// that invalidates idle slots would take ours at the end of a long checkpoint, so that counts too.
const START_CONDITIONS_SQL: &str = "
    SELECT EXISTS (SELECT FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'm') AND relpersistence <> 't')
               OR coalesce(current_setting('idle_replication_slot_timeout', true), '0') <> '0' AS is_long_call_harmful,
           extract(epoch FROM current_setting('checkpoint_timeout')::interval)::int AS checkpoint_timeout_seconds";

/// How quickly the server is to make the checkpoint that a backup starts at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum CheckpointPace {
    /// Wait for a checkpoint at the server's usual pace.
    Spread,
    /// Ask for one at once, with a burst of writes.
    Fast,
}

/// What the server has said that bears on how to start.
struct StartConditions {
    /// Whether a primary would suffer from a call that lasts for a whole spread checkpoint.
    is_long_call_harmful: bool,
    checkpoint_timeout: Duration,
}

/// How one call of `pg_backup_start` has ended.
enum StartOutcome {
    /// The backup has started, and its WAL starts at this position.
    Started(Lsn),
    /// No start was reported, but the checkpoint that the call has set off goes on.
    Cancelled,
}

#[derive(PartialEq, Eq)]
enum CheckpointWait {
    Completed,
    TimedOut,
}

impl Session {
    /// Starts a backup, and returns where its WAL starts. The session then holds that WAL.
    pub fn start_backup(&self, label: &str, mut pace: CheckpointPace, data_dir: &Dir) -> Result<Lsn> {
        let conditions = self.fetch_start_conditions()?;
        let began_at = Instant::now();
        let mut standby_wait = FIRST_STANDBY_WAIT;
        let mut time_limit = FIRST_TIME_LIMIT;
        loop {
            let is_harmless_on_primary = pace == CheckpointPace::Fast || !conditions.is_long_call_harmful;
            if !self.server.standby && is_harmless_on_primary {
                return self.start_without_time_limit(label, pace);
            }
            let redo_before = ControlFile::read(data_dir)?.redo;
            if let StartOutcome::Started(start) = self.try_to_start(label, pace, Some(time_limit))? {
                return Ok(start);
            }
            if pace == CheckpointPace::Fast {
                time_limit += TIME_LIMIT_STEP;
            }

            // A standby that had no restartpoint to make leaves pg_control as it is, so it is soon asked again.
            let max_wait = if self.server.standby { standby_wait } else { conditions.checkpoint_timeout };
            standby_wait = (2 * standby_wait).min(MAX_STANDBY_WAIT);
            let wait = self.wait_for_checkpoint(data_dir, redo_before, max_wait)?;
            if wait == CheckpointWait::Completed || began_at.elapsed() >= conditions.checkpoint_timeout {
                pace = CheckpointPace::Fast;
            }
        }
    }

    fn fetch_start_conditions(&self) -> Result<StartConditions> {
        let row = Query::new(ACTION, START_CONDITIONS_SQL).fetch_row(&self.client, &[])?;
        let checkpoint_timeout_seconds: i32 = row.get("checkpoint_timeout_seconds");
        Ok(StartConditions {
            is_long_call_harmful: row.get("is_long_call_harmful"),
            checkpoint_timeout: Duration::from_secs(checkpoint_timeout_seconds.unsigned_abs().into()),
        })
    }

    /// Waits for the checkpoint inside the call. Only someone else can cancel such a call, and then the backup fails.
    fn start_without_time_limit(&self, label: &str, pace: CheckpointPace) -> Result<Lsn> {
        match self.try_to_start(label, pace, None)? {
            StartOutcome::Started(start) => Ok(start),
            StartOutcome::Cancelled => Err(interrupted(ACTION, "it was cancelled")),
        }
    }

    /// Waits, with no query, until `pg_control` shows a checkpoint other than the one that starts at `redo_before`.
    fn wait_for_checkpoint(&self, data_dir: &Dir, redo_before: Lsn, max_wait: Duration) -> Result<CheckpointWait> {
        let began_at = Instant::now();
        while began_at.elapsed() < max_wait {
            if self.is_closed() {
                return Err(interrupted(ACTION, "the connection was closed"));
            }
            if ControlFile::read(data_dir)?.redo != redo_before {
                return Ok(CheckpointWait::Completed);
            }
            std::thread::sleep(CONTROL_FILE_POLL_INTERVAL);
        }
        Ok(CheckpointWait::TimedOut)
    }

    /// Takes hold of WAL and calls `pg_backup_start`, which the server cancels after `time_limit`. A call that was
    /// cancelled leaves the session holding no WAL.
    fn try_to_start(&self, label: &str, pace: CheckpointPace, time_limit: Option<Duration>) -> Result<StartOutcome> {
        self.hold_wal()?;
        if !self.server.standby {
            // A primary's backup starts at a new checkpoint, so the WAL before now need not outlast that.
            let position = self.progress()?.position;
            self.release_wal_before(position, position)?;
        }
        self.set_statement_timeout(time_limit)?;
        let outcome = match self.call_backup_start(label, pace)? {
            Ok(rows) => match rows.first() {
                Some(row) => StartOutcome::Started(lsn_column(row, "lsn")?),
                None => StartOutcome::Cancelled,
            },
            Err(error) if is_cancellation(&error) => StartOutcome::Cancelled,
            // If there is a backup to stop, an earlier call was cancelled just after it had started that backup.
            Err(error) if time_limit.is_some() && self.stop_backup().is_ok() => {
                tracing::debug!("starting the backup again: {error}");
                StartOutcome::Cancelled
            }
            Err(error) => return Err(query_failed(ACTION, &error)),
        };
        self.set_statement_timeout(None)?;
        if let StartOutcome::Cancelled = outcome {
            self.stop_holding_wal()?;
        }
        Ok(outcome)
    }

    fn call_backup_start(&self, label: &str, pace: CheckpointPace) -> Result<QueryAnswer> {
        let sql = match self.server.major_version {
            14 => "SELECT pg_start_backup($1, $2, false)::text AS lsn",
            _ => "SELECT pg_backup_start($1, $2)::text AS lsn",
        };
        let is_fast = pace == CheckpointPace::Fast;
        Query::new(ACTION, sql).with_timeout(START_CALL_TIMEOUT).fetch_answer(&self.client, &[&label, &is_fast])
    }

    fn set_statement_timeout(&self, time_limit: Option<Duration>) -> Result<()> {
        // PostgreSQL takes 0 for no limit.
        let millis = time_limit.unwrap_or(Duration::ZERO).as_millis().to_string();
        let sql = "SELECT set_config('statement_timeout', $1, false)";
        Query::new(SET_UP_SESSION, sql).execute(&self.client, &[&millis])
    }
}

/// A standby reports a query that it has cancelled for a conflict with replay as a serialization failure.
fn is_cancellation(error: &tokio_postgres::Error) -> bool {
    matches!(error.code(), Some(&SqlState::QUERY_CANCELED | &SqlState::T_R_SERIALIZATION_FAILURE))
}
