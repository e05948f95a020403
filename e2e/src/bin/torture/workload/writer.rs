//! The writer is a thread that changes rows and runs DDL through `psql`, for as long as it is kept.
//!
//! It notes in the ledger every state that it puts the rows in, so that a restore can be checked against them.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tiptoe_e2e::command::{Run, Running};

use super::ledger::{Commit, Ledger, RowState};
use crate::dice::Dice;

const PAUSE_BETWEEN_TRANSACTIONS: Duration = Duration::from_millis(20);

/// These statements create, rewrite and drop files, but none of them changes the digest of `items`.
const DDL: [&str; 11] = [
    "VACUUM items",
    "VACUUM (FREEZE) items",
    "VACUUM FULL items",
    "REINDEX TABLE items",
    "ALTER TABLE items ADD COLUMN IF NOT EXISTS extra int DEFAULT 7",
    "ALTER TABLE items DROP COLUMN IF EXISTS extra",
    "DROP TABLE IF EXISTS copy; CREATE TABLE copy AS SELECT * FROM items LIMIT 5000; CREATE INDEX ON copy (id)",
    "CREATE TABLE IF NOT EXISTS copy (); TRUNCATE copy",
    "DROP TABLE IF EXISTS fleeting; CREATE UNLOGGED TABLE fleeting AS SELECT * FROM items LIMIT 2000",
    "DROP DATABASE IF EXISTS other; CREATE DATABASE other TEMPLATE template0 STRATEGY FILE_COPY; DROP DATABASE other",
    "SELECT pg_switch_wal(); CHECKPOINT",
];

/// The writer reconnects by itself, and stops when it is dropped.
pub struct Writer {
    is_stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    /// Starts writing to a server of version `major`, and returns after the first few commits.
    ///
    /// The command `psql` must print bare rows, and end at an error.
    pub fn start(psql: Command, major: u32, ledger: &Ledger, dice: Dice) -> Self {
        let is_stopping = Arc::<AtomicBool>::default();
        let write_loop = WriteLoop { psql, major, ledger: ledger.clone(), dice, is_stopping: Arc::clone(&is_stopping) };
        let writer = Self { is_stopping, thread: Some(thread::spawn(move || write_loop.run())) };
        ledger.wait_for_commits();
        writer
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.is_stopping.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

/// What the writer's thread owns.
struct WriteLoop {
    psql: Command,
    major: u32,
    ledger: Ledger,
    dice: Dice,
    is_stopping: Arc<AtomicBool>,
}

impl WriteLoop {
    fn run(mut self) {
        while !self.is_stopping.load(Relaxed) {
            let mut session = PsqlSession(self.psql.start());
            // A fault may end the session at any time, and the next one carries on.
            self.write_until_stopped(&mut session).ok();
        }
    }

    fn write_until_stopped(&mut self, session: &mut PsqlSession) -> Result<(), SessionLost> {
        while !self.is_stopping.load(Relaxed) {
            thread::sleep(PAUSE_BETWEEN_TRANSACTIONS);
            if self.dice.one_in(25) {
                self.run_ddl(session)?;
            }
            self.change_rows(session)?;
        }
        Ok(())
    }

    fn run_ddl(&mut self, session: &mut PsqlSession) -> Result<(), SessionLost> {
        let mut sql = self.dice.pick(&DDL).to_owned();
        if self.major < 15 {
            // Before PostgreSQL 15, this strategy is the only one and has no name.
            sql = sql.replace(" STRATEGY FILE_COPY", "");
        }
        session.query_last_row(&sql)?;
        self.ledger.lock().ddl_runs += 1;
        Ok(())
    }

    /// Deletes or rewrites a random range of rows, in one transaction.
    fn change_rows(&mut self, session: &mut PsqlSession) -> Result<(), SessionLost> {
        // Kind 0 deletes the rows, and the other kinds write rows of different widths.
        let kind = self.dice.within(0..5);
        let first_id = self.dice.within(0..24_000);
        let salt = self.dice.within(0..1 << 40);
        let last_id = first_id + self.dice.within(0..100);

        let step = format!("BEGIN; SELECT * FROM step({kind}, {first_id}, {last_id}, {salt})");
        let state = RowState::parse(&session.query_last_row(&step)?);
        // The state is noted first, since a crash may swallow the answer to a commit that took place.
        self.ledger.lock().states.insert(state.clone());
        let time_after = session.query_last_row("COMMIT; SELECT clock_timestamp()")?;

        let mut entries = self.ledger.lock();
        entries.last_commit = Some(Commit { state, time_after });
        entries.commits += 1;
        Ok(())
    }
}

/// A running `psql` that reads statements from its standard input.
struct PsqlSession(Running);

/// `psql` has ended, because a statement failed or the server went away.
struct SessionLost;

impl PsqlSession {
    /// Runs statements, and returns the last row that they print, which is empty if they print none.
    fn query_last_row(&mut self, sql: &str) -> Result<String, SessionLost> {
        let stdin = self.0.child().stdin.as_mut().ok_or(SessionLost)?;
        // The extra row marks the end of the answer.
        writeln!(stdin, "{sql}; SELECT 'end';").map_err(|_| SessionLost)?;

        let stdout = self.0.child().stdout.as_mut().ok_or(SessionLost)?;
        let mut last_row = String::new();
        for line in BufReader::new(stdout).lines() {
            let line = line.map_err(|_| SessionLost)?;
            if line == "end" {
                return Ok(last_row);
            }
            last_row = line;
        }
        Err(SessionLost)
    }
}
