//! A primary under writes, a standby that is next in line, and a witness that follows each primary in turn.

use std::process::Command;

use serde_json::json;
use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::kube::Namespace;
use tiptoe_e2e::{postgres, wait};

/// Its shipper lives through the whole soak. Its name sorts last, so that it is never the one that is backed up.
pub const WITNESS: &str = "witness";

pub struct Members<'a> {
    namespace: &'a Namespace,
    /// The primary is `db-N`, and the standby the next one.
    generation: u32,
    load: Option<Running>,
}

fn name(generation: u32) -> String {
    format!("db-{generation:02}")
}

impl<'a> Members<'a> {
    pub fn start_primary(namespace: &'a Namespace) -> Self {
        let members = Self { namespace, generation: 0, load: None };
        namespace.database(&members.primary(), |_| {});
        let trust = "printf 'host %s postgres all trust\\n' all replication >>/var/lib/postgresql/data/pg_hba.conf";
        namespace.exec(&members.primary(), &["sh", "-c", trust]).text();
        namespace.sql(&members.primary(), "SELECT pg_reload_conf(); CREATE TABLE marks (n int)");
        members.client("pgbench", &members.primary()).args(["--initialize", "--quiet"]).text();
        members
    }

    /// Call once there is a backup.
    pub fn add_standbys_and_write(&mut self) {
        self.add_standby(&name(1));
        self.add_standby(WITNESS);
        self.start_writing();
    }

    pub fn primary(&self) -> String {
        name(self.generation)
    }

    /// The primary, the standby and the witness, in that order.
    pub fn all(&self) -> [String; 3] {
        [self.primary(), name(self.generation + 1), WITNESS.into()]
    }

    fn address(&self, member: &str) -> String {
        self.namespace.get(&format!("pod/{member}"))["status"]["podIP"].as_str().unwrap().to_owned()
    }

    fn client(&self, program: &str, member: &str) -> Command {
        let mut command = Command::new(postgres::bin(18).join(program));
        command.env("PGHOST", self.address(member)).env("PGUSER", "postgres").env("PGDATABASE", "postgres");
        command
    }

    pub fn sql(&self, member: &str, sql: &str) -> String {
        let mut psql = self.client("psql", member);
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]);
        psql.with_input(sql).ok().stdout.trim().to_owned()
    }

    fn conninfo(&self) -> String {
        format!("host={} user=postgres", self.address(&self.primary()))
    }

    /// Each standby is itself a restore. The primary keeps the WAL that it needs until it streams.
    fn add_standby(&self, member: &str) {
        self.sql(&self.primary(), "ALTER SYSTEM SET wal_keep_size = '160MB'; SELECT pg_reload_conf()");
        self.namespace.restore_and_start(member, json!({"standby": {"primaryConninfo": self.conninfo()}}));
        self.wait_for_replay(member);
        self.namespace.kubectl(&["label", "pod", member, "app=orders-db"]).text();
    }

    fn wait_for_replay(&self, member: &str) {
        let position = self.sql(&self.primary(), "SELECT pg_current_wal_flush_lsn()");
        wait::until("replay", || self.sql(member, &format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) == "t");
    }

    fn start_writing(&mut self) {
        let arguments = ["--client=2", "--rate=25", "--time=86400", "--no-vacuum"];
        self.load = Some(self.client("pgbench", &self.primary()).args(arguments).start());
    }

    pub fn assert_writing(&mut self) {
        assert!(self.load.as_mut().unwrap().is_alive(), "the writes have stopped");
    }

    /// The primary's pod is deleted under its writes. The witness is held back, so that it cannot pass the fork.
    pub fn fail_over(&mut self) {
        let [old, new, witness] = self.all();
        self.sql(&witness, "ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()");
        wait::until("the witness to let go", || self.sql(&witness, "SELECT count(*) FROM pg_stat_wal_receiver") == "0");
        self.wait_for_replay(&new);

        self.namespace.kubectl(&["delete", "pod", &old]).text();
        self.sql(&new, "SELECT pg_promote()");
        self.generation += 1;
        self.start_writing();

        let follow = format!("ALTER SYSTEM SET primary_conninfo = '{}'; SELECT pg_reload_conf()", self.conninfo());
        self.sql(&witness, &follow);
        self.wait_for_replay(&witness);

        self.namespace.wait_for("backuppolicy/orders", |policy| {
            policy["status"]["wal"]["windows"][0]["timeline"] == self.generation + 1
        });
        self.add_standby(&name(self.generation + 1));
    }
}
