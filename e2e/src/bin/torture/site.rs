//! A primary, its standby, a shipper beside each and their repository, which last through several rounds.

use std::fs;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, noise};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

use crate::dice::Dice;
use crate::fault::{self, Fault};
use crate::hop::{self, Hop};
use crate::judge::{Expected, Judge, STATE};
use crate::tally::Counts;
use crate::writer::{Ledger, SCHEMA, State, Writer};

/// A real S3 server on loopback.
#[derive(Clone, Copy)]
pub struct Store {
    pub port: u16,
    pub keys: [&'static str; 2],
}

pub struct Node {
    pub shipper: Option<Shipper>,
    pub server: Server,
}

pub struct Site {
    pub dice: Dice,
    pub writer: Option<Writer>,
    /// The primary first.
    pub nodes: Vec<Node>,
    /// Through the hop. The judge's own goes straight to the store.
    pub tiptoe: Tiptoe,
    pub hop: Hop,
    pub judge: Judge,
    /// The latest backup that succeeded.
    pub latest: String,
    /// A commit that came after it, and a time to restore that to.
    mark: Option<(State, String)>,
    names: u32,
    pub scratch: Scratch,
}

impl Site {
    pub fn new(store: Store, seed: u64) -> Self {
        let (mut dice, scratch, hop) = (Dice::new(seed), Scratch::default(), Hop::new(store.port));
        let major = dice.pick(&[14, 15, 16, 17, 18, 18]);
        let mut direct = Tiptoe::on_s3(&format!("http://127.0.0.1:{}", store.port), &format!("backups/site-{seed}"))
            .env("AWS_ACCESS_KEY_ID", store.keys[0])
            .env("AWS_SECRET_ACCESS_KEY", store.keys[1])
            .env("TIPTOE_COMPRESSION", dice.pick(&["lz4", "lz4", "zstd"]))
            .env("TIPTOE_LEASE_TIMEOUT", "6")
            .env("TIPTOE_LOG", "warn");
        if dice.one_in(2) {
            fs::write(scratch.path("key"), noise(seed, 32)).expect("room in scratch");
            direct = direct.env("TIPTOE_KEY_FILE", scratch.path("key"));
        }
        let tiptoe =
            direct.env("AWS_ENDPOINT_URL", &hop.url).env("TIPTOE_S3_TIMEOUT", hop::TIMEOUT.as_secs().to_string());

        let server = Server::create(major, &scratch.path("node-0"), &["--wal-segsize=1"]);
        server.configure("max_wal_size = 16MB\nmin_wal_size = 2MB\nprimary_slot_name = standby");
        if major >= 17 && !dice.one_in(3) {
            server.configure("summarize_wal = on");
        }
        server.restart();
        // A third of the files, which each restore has to sync.
        server.sql("ALTER DATABASE template1 IS_TEMPLATE false; DROP DATABASE template1");
        server.sql(SCHEMA);
        let judge = Judge { tiptoe: direct, major, ledger: Ledger::default(), floors: Default::default() };
        let nodes = vec![Node { shipper: None, server }];
        let latest = String::new();
        let mut site = Self { dice, writer: None, nodes, tiptoe, hop, judge, latest, mark: None, names: 0, scratch };
        site.heal();
        site.back_up();
        site
    }

    pub fn primary(&self) -> &Server {
        &self.nodes[0].server
    }

    pub fn new_name(&mut self, kind: &str) -> String {
        self.names += 1;
        format!("{kind}-{}", self.names)
    }

    pub fn new_backup_id(&mut self, node: usize) -> String {
        let (id, steps) = (self.new_name("backup"), self.nodes[node].server.sql("SELECT steps FROM progress"));
        self.judge.floors.insert(id.clone(), steps.parse().expect("a count"));
        id
    }

    /// With no fault on, it must succeed.
    pub fn back_up(&mut self) {
        self.latest = self.new_backup_id(0);
        let arguments = ["--id", &self.latest, "--floor=100", "--lease-timeout=60"];
        self.judge.tiptoe.login(self.primary()).back_up(&self.primary().dir, &arguments);
    }

    pub fn crash_and_restart(&mut self) {
        let whole = self.dice.one_in(2);
        let server = self.primary();
        let checkpointer = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'";
        let old = server.sql(checkpointer);
        fault::kill_database(server, whole);
        wait::until("the server to start", || !whole || server.pg_ctl_start().outcome().code == Some(0));
        wait::until("the server to recover", || {
            let answer = server.psql().args(["--command", checkpointer]).outcome();
            answer.code == Some(0) && answer.stdout.trim() != old
        });
    }

    /// The primary's node is lost, with its shipper, and whatever the standby had not received.
    pub fn fail_over(&mut self) {
        fault::kill_database(self.primary(), true);
        self.writer = None;
        self.nodes.remove(0);
        self.primary().sql("SELECT pg_promote()");
        self.write();
    }

    pub fn write(&mut self) {
        if self.writer.is_none() {
            let dice = self.dice.split();
            self.writer = Some(Writer::start(self.primary().psql(), self.judge.major, &self.judge.ledger, dice));
        }
    }

    /// Does what an operator and a kubelet would.
    pub fn heal(&mut self) {
        self.write();
        if self.nodes.len() == 1 {
            self.primary().sql("SELECT pg_create_physical_replication_slot('standby', true)");
            let name = self.new_name("node");
            let server = self.primary().standby(&self.scratch.path(&name));
            self.nodes.push(Node { shipper: None, server });
        }
        for Node { shipper, server } in &mut self.nodes {
            if let Some(ended) = shipper.take_if(|shipper| !shipper.process.is_alive()) {
                crate::round::assert_orderly(&ended.process.finish());
            }
            shipper.get_or_insert_with(|| Shipper::start(&self.tiptoe, server, &[]));
        }
    }

    /// Stops the writer, and waits until the standby and the archive have all that it wrote.
    pub fn settle(&mut self) -> (State, String) {
        self.judge.ledger.wait_for_commits();
        let mark = self.judge.ledger.entries().last.clone().expect("it has committed");
        self.judge.ledger.wait_for_commits();
        self.writer = None;
        let position = self.primary().wal_position();
        self.nodes[1].server.wait_for(&format!("pg_last_wal_replay_lsn() >= '{position}'"));
        for Node { shipper, server } in &mut self.nodes {
            shipper.as_mut().expect("healed").catch_up(server);
        }
        mark
    }

    /// Everything that the repository offers must restore, and the database must be none the worse.
    pub fn pass_judgement(&mut self, fault: Option<Fault>, counts: &mut Counts) {
        let mut mark = self.settle();
        let probe = self.judge.tiptoe.restore(&self.scratch.path("probe")).arg("--dry-run").outcome();
        if probe.code != Some(0) && fault.is_some_and(Fault::may_lose_wal) && probe.last_json()["reason"] == "WalGap" {
            counts.gaps += 1;
            self.write();
            self.back_up();
            mark = self.settle();
        }
        let now = self.judge.ledger.entries().last.clone().expect("it has committed").0;
        assert_eq!(State::parse(&self.primary().sql(STATE)), now, "the database itself has wrong rows");
        for Node { server, .. } in &self.nodes {
            // The shipper's.
            server.wait_for("count(*) = 1 FROM pg_replication_slots WHERE slot_name <> 'standby'");
        }

        let listed = self.judge.every_listed_backup();
        assert!(listed.contains(&self.latest), "{} succeeded, and only {listed:?} are listed", self.latest);
        self.judge.restore(&[], &Expected::Exactly(&now));
        counts.judged += listed.len() as u64 + 1;
        if let Some((state, time)) = self.mark.replace(mark) {
            self.judge.restore(&["--target-time", &time], &Expected::Exactly(&state));
            counts.judged += 1;
        }
        self.judge.tiptoe.command(&["verify"]).text();
    }
}
