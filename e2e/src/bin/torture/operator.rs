//! Runs rounds on a Kubernetes cluster. In each, the operator's leader is killed somewhere in a Backup's life.
//!
//! The Backup must still succeed, and the judge must find the right rows in all that the repository then offers.

use std::thread::sleep;

use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, kill_leader};

use crate::dice::Dice;
use crate::judge::{ExpectedRows, Judge};
use crate::tally::Counts;
use crate::workload::{SCHEMA, Writer};

const DATABASE_POD: &str = "orders-db";
/// The version of PostgreSQL that the pod runs.
const MAJOR: u32 = 18;
const POLICY: &str = "orders";

/// A namespace with one database, and a policy that backs it up, ships its WAL and prunes its repository.
pub struct ClusterSite {
    namespace: Namespace,
    judge: Judge,
    dice: Dice,
}

impl ClusterSite {
    /// Starts the database and applies the policy, and returns once WAL is being shipped.
    pub fn new(seed: u64) -> Self {
        let namespace = Namespace::new(&format!("torture-{seed}"));
        namespace.database(DATABASE_POD, |_| {});
        namespace.sql(DATABASE_POD, SCHEMA);
        let judge = Judge::new(namespace.repository(), MAJOR);
        let mut site = Self { namespace, judge, dice: Dice::new(seed) };

        let _writer = site.start_writer();
        let spec = json!({
            "wal": {"enabled": true, "maxDelay": "1s"},
            "tuning": {"maxReadRate": "10Mi"},
            "retention": {"keepLast": 2},
        });
        site.namespace.policy(POLICY, spec).ok();
        site.namespace.wait_for_reason("WalShipping", "Shipping");
        site
    }

    /// Starts a thread that changes the database's rows until the result is dropped.
    fn start_writer(&mut self) -> Writer {
        let psql = ["psql", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"];
        Writer::start(self.namespace.exec(DATABASE_POD, &psql), MAJOR, &self.judge.ledger, self.dice.split())
    }

    /// Runs a round and returns its counts. It panics if any check fails.
    pub fn run_round(&mut self, number: u64) -> Counts {
        let writer = self.start_writer();
        let steps_before = self.namespace.sql(DATABASE_POD, "SELECT steps FROM progress").parse().expect("a count");
        let backup = self.namespace.back_up_now(&format!("round-{number}"), POLICY);
        sleep(self.dice.millis(0..5000));
        let is_still_running = self.namespace.get(&backup)["status"]["completionTime"].is_null();
        kill_leader();
        let status = self.namespace.ended(&backup, "Succeeded");
        let backup_id = status["backupId"].as_str().expect("an ID");
        drop(writer);

        self.judge.steps_before_backup.insert(backup_id.to_owned(), steps_before);
        let judged = self.check_everything(backup_id);
        Counts { rounds: 1, landed: is_still_running.into(), judged, ..Counts::default() }
    }

    /// Checks every listed backup and the latest point in time, and returns how many restores that took.
    fn check_everything(&mut self, latest_backup: &str) -> u64 {
        let last_commit = self.judge.ledger.last_commit();
        self.namespace.wait_until_recoverable(&last_commit.time_after);
        // The policy takes its first backup by itself, at a time that is not known, so any state will do for that one.
        for id in self.judge.tiptoe.ids() {
            self.judge.steps_before_backup.entry(id).or_insert(0);
        }

        let listed = self.judge.check_listed_backups();
        let is_listed = listed.iter().any(|id| id == latest_backup);
        assert!(is_listed, "{latest_backup} succeeded, and only {listed:?} are listed");
        self.judge.check_restore(&[], &ExpectedRows::Exactly(&last_commit.state));
        self.judge.tiptoe.command(&["verify"]).text();
        listed.len() as u64 + 1
    }
}
