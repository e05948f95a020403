//! A site is a primary, its standby, a WAL shipper beside each, and their repository.
//!
//! It lasts through several rounds, each of which has one fault, so harm that a round does can show in a later one.
//! Two things belong to it: the writer, which keeps changing rows, and the judge, which restores and checks them.

use std::fs;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, noise};
use tiptoe_e2e::minio::{ACCESS_KEY, Minio, SECRET_KEY};
use tiptoe_e2e::other_stores::OtherStore;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

use crate::dice::Dice;
use crate::faults::{Fault, FaultyProxy, KillScope, S3_TIMEOUT, kill_database};
use crate::judge::{ExpectedRows, Judge, assert_orderly_end, read_row_state};
use crate::tally::Counts;
use crate::workload::{Commit, SCHEMA, Writer};

/// The index of the primary in [`Site::nodes`].
pub const PRIMARY: usize = 0;
/// The index of the standby in [`Site::nodes`].
pub const STANDBY: usize = 1;

/// How to reach a real S3 server on loopback.
#[derive(Clone, Copy)]
pub struct StoreAccess {
    port: u16,
    access_key: &'static str,
    secret_key: &'static str,
}

impl StoreAccess {
    pub fn to_minio(minio: &Minio) -> Self {
        Self { port: minio.port, access_key: ACCESS_KEY, secret_key: SECRET_KEY }
    }

    pub fn to_other_store(store: &OtherStore) -> Self {
        let [access_key, secret_key] = store.keys;
        Self { port: store.port, access_key, secret_key }
    }
}

/// A database server and the shipper beside it.
pub struct Node {
    /// This is `None` until [`Site::heal`] starts a shipper, and again once a fault has killed it.
    pub shipper: Option<Shipper>,
    pub server: Server,
}

/// The fields are dropped in order, so the writer stops before the servers do, and their files go last.
pub struct Site {
    pub dice: Dice,
    writer: Option<Writer>,
    /// The primary comes first. There is no standby between a promotion and [`Self::heal`].
    pub nodes: Vec<Node>,
    /// This reaches the store through `proxy`, whereas the judge's own goes straight there.
    pub tiptoe: Tiptoe,
    pub proxy: FaultyProxy,
    /// The port of the store itself, on loopback.
    pub store_port: u16,
    pub judge: Judge,
    /// The ID of the latest backup that succeeded.
    pub latest_backup: String,
    /// A commit from the previous round, after that round's backup. The next check restores to its time.
    previous_rounds_commit: Option<Commit>,
    names_given: u32,
    scratch: Scratch,
}

impl Site {
    /// Sets a site up and takes its first backup. The seed picks PostgreSQL's version and the repository's settings.
    pub fn new(store: StoreAccess, seed: u64, repository_format: u32) -> Self {
        let mut dice = Dice::new(seed);
        let scratch = Scratch::default();
        let proxy = FaultyProxy::start(store.port);
        let major = dice.pick(&[14, 15, 16, 17, 18, 18]);
        let direct = choose_repository_settings(store, seed, &scratch, &mut dice)
            .env("TIPTOE_REPOSITORY_FORMAT", repository_format.to_string());
        let proxied = direct.env("AWS_ENDPOINT_URL", &proxy.url);
        let primary = create_primary(major, &scratch, &mut dice);

        let mut site = Self {
            dice,
            writer: None,
            nodes: vec![Node { shipper: None, server: primary }],
            tiptoe: proxied.env("TIPTOE_S3_TIMEOUT", S3_TIMEOUT.as_secs().to_string()),
            proxy,
            store_port: store.port,
            judge: Judge::new(direct, major),
            latest_backup: String::new(),
            previous_rounds_commit: None,
            names_given: 0,
            scratch,
        };
        site.heal();
        site.back_up();
        site
    }

    pub fn primary(&self) -> &Server {
        &self.nodes[PRIMARY].server
    }

    /// Returns a name such as `backup-3` that this site has not given before.
    fn new_name(&mut self, kind: &str) -> String {
        self.names_given += 1;
        format!("{kind}-{}", self.names_given)
    }

    /// Returns the ID for a backup of `nodes[node]` that is about to start, and tells the judge what it must hold.
    pub fn register_backup(&mut self, node: usize) -> String {
        let id = self.new_name("backup");
        let steps = self.nodes[node].server.sql("SELECT steps FROM progress").parse().expect("a count");
        self.judge.steps_before_backup.insert(id.clone(), steps);
        id
    }

    /// Backs the primary up with no fault in the way, so the backup must succeed.
    pub fn back_up(&mut self) {
        self.back_up_with(&[]);
    }

    /// Works as [`Self::back_up`] does, with further arguments.
    pub fn back_up_with(&mut self, more_arguments: &[&str]) {
        self.latest_backup = self.register_backup(PRIMARY);
        let arguments = [&["--id", &self.latest_backup, "--floor=100", "--lease-timeout=60"], more_arguments].concat();
        self.judge.tiptoe.login(self.primary()).back_up(&self.primary().dir, &arguments);
    }

    /// Kills the primary or its checkpointer, and waits until the server has recovered.
    pub fn crash_and_restart(&mut self) {
        const CHECKPOINTER_PID: &str = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'";
        let scope = if self.dice.one_in(2) { KillScope::WholeServer } else { KillScope::Checkpointer };
        let server = self.primary();
        let old_checkpointer = server.sql(CHECKPOINTER_PID);
        kill_database(server, scope);
        if scope == KillScope::WholeServer {
            wait::until("the server to start", || server.pg_ctl_start().outcome().code == Some(0));
        }
        wait::until("the server to recover", || {
            let answer = server.psql().args(["--command", CHECKPOINTER_PID]).outcome();
            answer.code == Some(0) && answer.stdout.trim() != old_checkpointer
        });
    }

    /// Loses the primary, with its shipper and whatever the standby had not received, and promotes the standby.
    pub fn fail_over(&mut self) {
        kill_database(self.primary(), KillScope::WholeServer);
        self.writer = None;
        self.nodes.remove(PRIMARY);
        self.primary().sql("SELECT pg_promote()");
        self.start_writer();
    }

    /// Starts the writer on the primary, unless it is running.
    pub fn start_writer(&mut self) {
        if self.writer.is_none() {
            let dice = self.dice.split();
            self.writer = Some(Writer::start(self.primary().psql(), self.judge.major, &self.judge.ledger, dice));
        }
    }

    /// Starts whichever of the writer, the standby and the shippers is missing, as an operator and a kubelet would.
    pub fn heal(&mut self) {
        self.start_writer();
        if self.nodes.len() == 1 {
            self.add_standby();
        }
        for Node { shipper, server } in &mut self.nodes {
            if let Some(ended) = shipper.take_if(|shipper| !shipper.process.is_alive()) {
                assert_orderly_end(&ended.process.finish());
            }
            if shipper.is_none() {
                *shipper = Some(Shipper::start(&self.tiptoe, server, &[]));
            }
        }
    }

    fn add_standby(&mut self) {
        self.primary().sql("SELECT pg_create_physical_replication_slot('standby', true)");
        let name = self.new_name("node");
        let server = self.primary().standby(&self.scratch.path(&name));
        self.nodes.push(Node { shipper: None, server });
    }

    /// Checks that all that the repository offers restores, and that the database is none the worse for `fault`.
    ///
    /// It leaves the writer stopped, and returns how many gaps it excused and how many restores it checked.
    pub fn check_everything(&mut self, fault: Option<Fault>) -> Counts {
        let mut counts = Counts::default();
        let mut this_rounds_commit = self.stop_writer_and_catch_up();
        if self.has_excused_gap(fault) {
            // Only a new backup makes the latest point recoverable again.
            counts.gaps += 1;
            self.start_writer();
            self.back_up();
            this_rounds_commit = self.stop_writer_and_catch_up();
        }

        let latest_state = self.judge.ledger.last_commit().state;
        assert_eq!(read_row_state(self.primary()), latest_state, "the database itself has wrong rows");
        for node in &self.nodes {
            // Besides the standby's slot, only the shipper's may be left.
            node.server.wait_for("count(*) = 1 FROM pg_replication_slots WHERE slot_name <> 'standby'");
        }

        let listed = self.judge.check_listed_backups();
        let latest_backup = &self.latest_backup;
        assert!(listed.contains(latest_backup), "{latest_backup} succeeded, and only {listed:?} are listed");
        self.judge.check_restore(&[], &ExpectedRows::Exactly(&latest_state));
        counts.judged += listed.len() as u64 + 1;
        if let Some(Commit { state, time_after }) = self.previous_rounds_commit.replace(this_rounds_commit) {
            self.judge.check_restore(&["--target-time", &time_after], &ExpectedRows::Exactly(&state));
            counts.judged += 1;
        }
        self.judge.tiptoe.command(&["verify"]).text();
        counts
    }

    /// Prunes all but the latest backup, after which no earlier moment is due to be recoverable.
    pub fn keep_only_latest_backup(&mut self) {
        self.judge.tiptoe.command(&["prune", "--keep-last=1"]).text();
        self.previous_rounds_commit = None;
    }

    /// Stops the writer, and waits until the standby and the archive have all that it wrote.
    ///
    /// It returns one of the last commits, but not the very last, so that a restore to its time has to stop early.
    fn stop_writer_and_catch_up(&mut self) -> Commit {
        self.judge.ledger.wait_for_commits();
        let recent_commit = self.judge.ledger.last_commit();
        self.judge.ledger.wait_for_commits();
        self.writer = None;

        let position = self.primary().wal_position();
        self.nodes[STANDBY].server.wait_for(&format!("pg_last_wal_replay_lsn() >= '{position}'"));
        for Node { shipper, server } in &mut self.nodes {
            shipper.as_mut().expect("healed").catch_up(server);
        }
        recent_commit
    }

    /// Says whether a gap in the WAL archive stops a restore to the latest point, after a fault that may cause one.
    fn has_excused_gap(&self, fault: Option<Fault>) -> bool {
        let dry_run = self.judge.tiptoe.restore(&self.scratch.path("probe")).arg("--dry-run").outcome();
        let has_failed = dry_run.code != Some(0);
        has_failed && fault.is_some_and(Fault::may_lose_wal) && dry_run.last_json()["reason"] == "WalGap"
    }
}

/// Returns a `tiptoe` that goes straight to the store. The dice choose its codec, and whether it encrypts.
fn choose_repository_settings(store: StoreAccess, seed: u64, scratch: &Scratch, dice: &mut Dice) -> Tiptoe {
    let tiptoe = Tiptoe::on_s3(&format!("http://127.0.0.1:{}", store.port), &format!("backups/site-{seed}"))
        .env("AWS_ACCESS_KEY_ID", store.access_key)
        .env("AWS_SECRET_ACCESS_KEY", store.secret_key)
        .env("TIPTOE_COMPRESSION", dice.pick(&["lz4", "lz4", "zstd"]))
        .env("TIPTOE_LEASE_TIMEOUT", "6")
        .env("TIPTOE_LOG", "warn");
    let is_encrypted = dice.one_in(2);
    if !is_encrypted {
        return tiptoe;
    }
    let key_file = scratch.path("key");
    fs::write(&key_file, noise(seed, 32)).expect("room in scratch");
    tiptoe.env("TIPTOE_KEY_FILE", key_file)
}

/// Starts a server with the writer's tables, which recycles its WAL soon. The dice choose whether it summarizes WAL.
fn create_primary(major: u32, scratch: &Scratch, dice: &mut Dice) -> Server {
    let server = Server::create(major, &scratch.path("node-0"), &["--wal-segsize=1"]);
    server.configure("max_wal_size = 16MB\nmin_wal_size = 2MB\nprimary_slot_name = standby");
    if major >= 17 && !dice.one_in(3) {
        server.configure("summarize_wal = on");
    }
    server.restart();
    // The template holds a third of the files, which each restore would have to sync.
    server.sql("ALTER DATABASE template1 IS_TEMPLATE false; DROP DATABASE template1");
    server.sql(SCHEMA);
    server
}
