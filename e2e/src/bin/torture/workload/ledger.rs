//! The ledger records every state that the writer has put the database's rows in.
//!
//! It lives outside the database, so no fault can harm it, and a restore is right only if its rows are in such a state.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};

use tiptoe_e2e::wait;

/// What the table `items` holds after one of the writer's transactions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowState {
    /// How many transactions there have been. Each calls `step()` once.
    pub steps: u64,
    /// A digest of all the rows.
    digest: String,
}

impl RowState {
    /// Parses `STEPS|DIGEST`, as psql prints it.
    pub fn parse(row: &str) -> Self {
        let (steps, digest) = row.split_once('|').expect("two columns");
        Self { steps: steps.parse().expect("a count"), digest: digest.to_owned() }
    }
}

/// A transaction whose commit the database has confirmed.
#[derive(Clone)]
pub struct Commit {
    pub state: RowState,
    /// A time by the database's clock between this commit and the next, so a restore to it must give `state`.
    pub time_after: String,
}

#[derive(Default)]
pub struct LedgerEntries {
    /// Each state is noted before its commit, since a crash may swallow the answer to a commit that took place.
    pub states: HashSet<RowState>,
    pub last_commit: Option<Commit>,
    pub commits: u64,
    /// How often the writer has run DDL between its transactions.
    pub ddl_runs: u64,
}

/// A handle to the entries, whose clones share them.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<LedgerEntries>>);

impl Ledger {
    pub fn lock(&self) -> MutexGuard<'_, LedgerEntries> {
        self.0.lock().expect("no panic holds this lock")
    }

    /// Panics if the writer has never committed.
    pub fn last_commit(&self) -> Commit {
        let last_commit = self.lock().last_commit.clone();
        last_commit.expect("it has committed")
    }

    /// Waits until the writer has committed three more times.
    pub fn wait_for_commits(&self) {
        let commits_before = self.lock().commits;
        wait::until("the writer to commit", || self.lock().commits > commits_before + 2);
    }
}
