//! Writes and DDL, and the ledger of every state that they put the rows in.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::wait;

use crate::dice::Dice;

pub const SCHEMA: &str = include_str!("schema.sql");

/// None changes what `items` holds.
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

/// How many transactions there have been, and a digest of all rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub steps: u64,
    digest: String,
}

impl State {
    pub fn parse(row: &str) -> Self {
        let (steps, digest) = row.split_once('|').expect("two columns");
        Self { steps: steps.parse().expect("a count"), digest: digest.to_owned() }
    }
}

#[derive(Default)]
pub struct Entries {
    /// Noted before the commit, whose answer a crash may swallow.
    pub states: HashSet<State>,
    /// The latest commit, and a time by the database's clock between it and the next.
    pub last: Option<(State, String)>,
    pub commits: u64,
    pub ddl: u64,
}

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Entries>>);

impl Ledger {
    pub fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().expect("no panic holds this lock")
    }

    pub fn wait_for_commits(&self) {
        let before = self.entries().commits;
        wait::until("the writer to commit", || self.entries().commits > before + 2);
    }
}

/// Reconnects by itself, and stops when dropped.
pub struct Writer {
    is_stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    /// `psql` must print bare rows, and end at an error.
    pub fn start(mut psql: Command, major: u32, ledger: &Ledger, mut dice: Dice) -> Self {
        let (is_stopping, shared) = (Arc::<AtomicBool>::default(), ledger.clone());
        let stop = is_stopping.clone();
        let thread = thread::spawn(move || {
            while !stop.load(Relaxed) {
                let mut session = psql.start();
                while !stop.load(Relaxed) && write(&mut session, major, &shared, &mut dice).is_some() {}
            }
        });
        let writer = Self { is_stopping, thread: Some(thread) };
        ledger.wait_for_commits();
        writer
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.is_stopping.store(true, Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

/// The last row of the answer; `None` once the session is lost.
fn ask(session: &mut Running, sql: &str) -> Option<String> {
    writeln!(session.child().stdin.as_mut()?, "{sql}; SELECT 'end';").ok()?;
    let mut last = String::new();
    for line in BufReader::new(session.child().stdout.as_mut()?).lines() {
        match line.ok()? {
            line if line == "end" => return Some(last),
            line => last = line,
        }
    }
    None
}

fn write(session: &mut Running, major: u32, ledger: &Ledger, dice: &mut Dice) -> Option<()> {
    thread::sleep(Duration::from_millis(20));
    if dice.one_in(25) {
        // Before 15, that strategy is the only one and has no name.
        ask(
            session,
            &dice.pick(&DDL).replace(" STRATEGY FILE_COPY", if major < 15 { "" } else { " STRATEGY FILE_COPY" }),
        )?;
        ledger.entries().ddl += 1;
    }
    let (kind, low, salt) = (dice.within(0..5), dice.within(0..24_000), dice.within(0..1 << 40));
    let high = low + dice.within(0..100);
    let state = State::parse(&ask(session, &format!("BEGIN; SELECT * FROM step({kind}, {low}, {high}, {salt})"))?);
    ledger.entries().states.insert(state.clone());
    let time = ask(session, "COMMIT; SELECT clock_timestamp()")?;
    let mut entries = ledger.entries();
    (entries.last, entries.commits) = (Some((state, time)), entries.commits + 1);
    Some(())
}
