//! Rounds on the lab's cluster, in which the leading operator is killed somewhere in a Backup's life.

use std::thread::sleep;

use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, kill_leader};

use crate::dice::Dice;
use crate::judge::{Expected, Judge};
use crate::tally::Counts;
use crate::writer::{Ledger, SCHEMA, Writer};

pub struct Cluster {
    namespace: Namespace,
    judge: Judge,
    dice: Dice,
}

impl Cluster {
    pub fn new(seed: u64) -> Self {
        let namespace = Namespace::new(&format!("torture-{seed}"));
        namespace.database("orders-db", |_| {});
        namespace.sql("orders-db", SCHEMA);
        let judge =
            Judge { tiptoe: namespace.repository(), major: 18, ledger: Ledger::default(), floors: Default::default() };
        let mut cluster = Self { namespace, judge, dice: Dice::new(seed) };
        let _writer = cluster.write();
        let (wal, tuning) = (json!({"enabled": true, "maxDelay": "1s"}), json!({"maxReadRate": "10Mi"}));
        cluster.namespace.policy("orders", json!({"wal": wal, "tuning": tuning, "retention": {"keepLast": 2}})).ok();
        cluster.namespace.wait_for_reason("WalShipping", "Shipping");
        cluster
    }

    fn write(&mut self) -> Writer {
        let psql = ["psql", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"];
        Writer::start(self.namespace.exec("orders-db", &psql), 18, &self.judge.ledger, self.dice.split())
    }

    pub fn round(&mut self, number: u64) -> Counts {
        let writer = self.write();
        let floor = self.namespace.sql("orders-db", "SELECT steps FROM progress").parse().expect("a count");
        let backup = self.namespace.back_up_now(&format!("round-{number}"), "orders");
        sleep(self.dice.millis(0..5000));
        let landed = self.namespace.get(&backup)["status"]["completionTime"].is_null();
        kill_leader();
        let id = self.namespace.ended(&backup, "Succeeded")["backupId"].as_str().expect("an ID").to_owned();
        drop(writer);

        let (state, time) = self.judge.ledger.entries().last.clone().expect("it has committed");
        self.namespace.wait_until_recoverable(&time);
        // The policy's own first backup has no floor.
        self.judge.floors.insert(id.clone(), floor);
        self.judge.tiptoe.ids().into_iter().for_each(|id| _ = self.judge.floors.entry(id).or_default());
        let listed = self.judge.every_listed_backup();
        assert!(listed.contains(&id), "{id} succeeded, and only {listed:?} are listed");
        self.judge.restore(&[], &Expected::Exactly(&state));
        self.judge.tiptoe.command(&["verify"]).text();
        Counts { rounds: 1, landed: landed.into(), judged: listed.len() as u64 + 1, ..Counts::default() }
    }
}
