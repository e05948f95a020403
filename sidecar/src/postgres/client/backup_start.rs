//! Starting a backup without holding up replay or vacuum.
//!
//! `pg_backup_start` waits for a checkpoint, which takes minutes when it is spread, and like any query it holds a
//! snapshot meanwhile. That stops a standby's replay at the first conflict, and on a primary it keeps vacuum from
//! the dead rows of the login's database. Where either could happen, the call is only used to set the checkpoint off,
//! and is cancelled. The wait takes place outside any query, and a second call then finds little left to write.

use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use super::session::{Checkpoint, QUERY_TIMEOUT, Session, explain, interrupted, lsn, query, query_one, try_query};
use crate::host::io::dir::Dir;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::Control;
use crate::reporting::error::Result;

const ACTION: &str = "start the backup";
/// `checkpoint_timeout` is a day at most, and one checkpoint may have to wait for another.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(2 * 86_400);
/// How long a call that is to be cancelled may hold its snapshot.
const BRIEF: Duration = Duration::from_millis(400);
const POLL: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// A server that invalidates idle slots would take ours at the end of a long checkpoint, so that counts too.
const IS_LONG_CALL_HARMFUL: &str = "
    SELECT EXISTS (SELECT FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'm') AND relpersistence <> 't')
               OR coalesce(current_setting('idle_replication_slot_timeout', true), '0') <> '0',
           extract(epoch FROM current_setting('checkpoint_timeout')::interval)::int";

impl Session {
    /// Returns where the backup's WAL starts. The session then holds that WAL.
    pub fn start_backup(&self, label: &str, checkpoint: Checkpoint, data_dir: &Dir) -> Result<Lsn> {
        let row = query_one(&self.client, ACTION, IS_LONG_CALL_HARMFUL, &[], QUERY_TIMEOUT)?;
        let is_long_call_harmful: bool = row.get(0);
        let checkpoint_timeout = Duration::from_secs(row.get::<_, i32>(1).unsigned_abs().into());
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        let (mut pace, mut time_limit) = (checkpoint, BRIEF);
        loop {
            if !self.server.standby && (pace == Checkpoint::Fast || !is_long_call_harmful) {
                let start = self.call_start(label, pace, Duration::ZERO)?;
                return start.ok_or_else(|| interrupted(ACTION, "it was cancelled"));
            }
            let redo_before = Control::read(data_dir)?.redo;
            if let Some(start) = self.call_start(label, pace, time_limit)? {
                return Ok(start);
            }
            if pace == Checkpoint::Fast {
                time_limit += BRIEF / 4;
            }
            // A standby that had no restartpoint to make leaves pg_control as it is, so it is asked again.
            let patience = if self.server.standby { pause } else { checkpoint_timeout };
            pause = (2 * pause).min(MAX_PAUSE);
            if self.wait_for_checkpoint(data_dir, redo_before, patience)? || began.elapsed() >= checkpoint_timeout {
                pace = Checkpoint::Fast;
            }
        }
    }

    /// Returns whether one has ended.
    fn wait_for_checkpoint(&self, data_dir: &Dir, redo_before: Lsn, patience: Duration) -> Result<bool> {
        let began = Instant::now();
        while began.elapsed() < patience {
            if self.is_closed() {
                return Err(interrupted(ACTION, "the connection was closed"));
            }
            if Control::read(data_dir)?.redo != redo_before {
                return Ok(true);
            }
            std::thread::sleep(POLL);
        }
        Ok(false)
    }

    /// `None` if the call was cancelled, which leaves the session at rest. A `time_limit` of zero is none.
    fn call_start(&self, label: &str, pace: Checkpoint, time_limit: Duration) -> Result<Option<Lsn>> {
        self.hold_wal()?;
        if !self.server.standby {
            // A primary's backup starts at a new checkpoint, so the WAL before now need not outlast that.
            let position = self.progress()?.position;
            self.release_wal_before(position, position)?;
        }
        let sql = match self.server.major_version {
            14 => "SELECT pg_start_backup($1, $2, false)::text",
            _ => "SELECT pg_backup_start($1, $2)::text",
        };
        self.set_statement_timeout(time_limit)?;
        let is_fast = pace == Checkpoint::Fast;
        let answer = try_query(&self.client, ACTION, sql, &[&label, &is_fast], CHECKPOINT_TIMEOUT)?;
        let cancellations = [SqlState::QUERY_CANCELED, SqlState::T_R_SERIALIZATION_FAILURE];
        let start = match answer {
            Ok(rows) => rows.first().map(lsn).transpose()?,
            Err(error) if error.code().is_some_and(|code| cancellations.contains(code)) => None,
            // An earlier call was cancelled just after it had started the backup.
            Err(error) if !time_limit.is_zero() && self.stop_backup().is_ok() => {
                tracing::debug!("starting the backup again: {error}");
                None
            }
            Err(error) => return Err(explain(ACTION, &error)),
        };
        self.set_statement_timeout(Duration::ZERO)?;
        if start.is_none() {
            self.rest()?;
        }
        Ok(start)
    }

    fn set_statement_timeout(&self, limit: Duration) -> Result<()> {
        let sql = "SELECT set_config('statement_timeout', $1, false)";
        query(&self.client, "set up the session", sql, &[&limit.as_millis().to_string()], QUERY_TIMEOUT).map(drop)
    }
}
