//! Real PostgreSQL servers on loopback, and letting one judge a restore.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::{Run, Running, free_port};
use crate::wait;

/// Also in `manifests/database.yaml`.
pub const PASSWORD: &str = "s3cr3t: @/%$(x)";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// pgbench moves each amount through all four tables in one transaction.
const BALANCED: &str = "
    SELECT count(DISTINCT total) = 1 FROM (
        SELECT sum(abalance) FROM pgbench_accounts UNION ALL SELECT sum(tbalance) FROM pgbench_tellers UNION ALL
        SELECT sum(bbalance) FROM pgbench_branches UNION ALL SELECT coalesce(sum(delta), 0) FROM pgbench_history
    ) AS totals (total)";

pub struct Server {
    pub major: u32,
    pub dir: PathBuf,
    pub port: u16,
}

pub fn bin(major: u32) -> PathBuf {
    crate::setting("TIPTOE_TOOLS").join(format!("pg{major}/bin"))
}

/// Runs as the user that test servers run as.
pub fn as_owner(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/");
    command
}

pub fn hand_to_owner(path: &Path) {
    if rustix::process::geteuid().is_root() {
        Command::new("chown").args(["-hR", &format!("{NOBODY}:{NOBODY}")]).arg(path).text();
    }
}

impl Server {
    /// Not started.
    pub fn on(major: u32, dir: &Path) -> Self {
        Self { major, dir: dir.to_owned(), port: free_port() }
    }

    /// A running cluster with page checksums and the role of `examples/role.sql`, which logs in by SCRAM.
    pub fn create(major: u32, dir: &Path, initdb_arguments: &[&str]) -> Self {
        let server = Self::on(major, dir);
        let arguments = ["--no-sync", "--data-checksums", "--locale=C", "--username=postgres"];
        server.tool("initdb").args(arguments).args(initdb_arguments).text();
        server.set_hba("host postgres tiptoe 127.0.0.1/32 scram-sha-256");
        server.configure(
            "shared_buffers = 16MB\nfsync = off\ncheckpoint_completion_target = 0.01\nunix_socket_directories = ''",
        );
        server.start();
        let role = fs::read_to_string(crate::project("examples/role.sql")).expect("the example");
        server.psql().arg(format!("--set=password={PASSWORD}")).with_input(&role).ok();
        server
    }

    /// As [`Self::create`], with WAL summaries on, which takes PostgreSQL 17.
    pub fn create_summarizing(major: u32, dir: &Path) -> Self {
        let server = Self::create(major, dir, &[]);
        server.configure("summarize_wal = on");
        server.restart();
        server
    }

    /// The superuser is always trusted; `rules` cover everyone else.
    pub fn set_hba(&self, rules: &str) {
        let trusted = "host all postgres 127.0.0.1/32 trust\nhost replication postgres 127.0.0.1/32 trust";
        fs::write(self.dir.join("pg_hba.conf"), format!("{trusted}\n{rules}\n")).expect("our own cluster");
    }

    pub fn configure(&self, lines: &str) {
        let file = self.dir.join("postgresql.conf");
        fs::read_to_string(&file)
            .and_then(|old| fs::write(&file, format!("{old}\n{lines}\n")))
            .expect("our own cluster");
    }

    pub fn tool(&self, name: &str) -> Command {
        let mut command = as_owner(bin(self.major).join(name));
        command.env_clear().env("PATH", "/usr/bin:/bin").env("PGDATA", &self.dir).env("PGPORT", self.port.to_string());
        command.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "postgres"), ("PGDATABASE", "postgres")]);
        command
    }

    pub fn log(&self) -> PathBuf {
        self.dir.with_extension("log")
    }

    pub fn pg_ctl_start(&self) -> Command {
        let mut command = self.tool("pg_ctl");
        command.args(["start", "--timeout=180", "--options=-c listen_addresses=127.0.0.1", "--log"]).arg(self.log());
        command
    }

    /// Returns once it takes connections, which for a restored cluster is after recovery.
    pub fn start(&self) {
        self.pg_ctl_start().text();
        wait::until("the server to take connections", || {
            assert!(self.dir.join("postmaster.pid").exists(), "the server stopped");
            self.tool("pg_isready").outcome().code == Some(0)
        });
    }

    pub fn stop(&self) {
        self.tool("pg_ctl").args(["stop", "--mode=fast"]).text();
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    pub fn psql(&self) -> Command {
        let mut psql = self.tool("psql");
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]);
        psql
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.psql().with_input(sql).ok().stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, condition: &str) {
        wait::until(condition, || self.sql(&format!("SELECT {condition}")) == "t");
    }

    /// Until a backup of this server has passed its checkpoint.
    #[track_caller]
    pub fn wait_for_copying(&self) {
        self.wait_for("count(*) = 1 FROM pg_stat_activity WHERE usename = 'tiptoe' AND query LIKE '%slot_advance%'");
    }

    pub fn wal_position(&self) -> String {
        self.sql(
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END",
        )
    }

    /// Makes the server drop all WAL that nothing holds.
    pub fn recycle_wal(&self) {
        self.sql(&"CREATE TABLE filler (); DROP TABLE filler; SELECT pg_switch_wal(); CHECKPOINT;".repeat(5));
    }

    pub fn file_of(&self, relation: &str) -> PathBuf {
        self.dir.join(self.sql(&format!("SELECT pg_relation_filepath('{relation}')")))
    }

    pub fn load_pgbench(&self, scale: u32) {
        self.tool("pgbench").args(["--initialize", "--quiet", &format!("--scale={scale}")]).text();
    }

    /// Writes until dropped. Some transactions have committed when it returns.
    pub fn write_load(&self) -> Running {
        let before = self.transactions();
        let load = self.tool("pgbench").args(["--client=2", "--time=600", "--rate=400", "--no-vacuum"]).start();
        wait::until("pgbench to commit", || self.transactions() > before + 20);
        load
    }

    pub fn transactions(&self) -> u64 {
        self.sql("SELECT count(*) FROM pgbench_history").parse().expect("a count")
    }

    pub fn standby(&self, dir: &Path) -> Self {
        let arguments = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--pgdata"];
        self.tool("pg_basebackup").args(arguments).arg(dir).text();
        let standby = Self::on(self.major, dir);
        standby.start();
        standby
    }

    /// Starts a restored directory, once `pg_verifybackup` has accepted it, and runs `pg_amcheck`.
    pub fn judge(major: u32, dir: &Path) -> Self {
        let server = Self::on(major, dir);
        server.tool("pg_verifybackup").arg(dir).text();
        server.start();
        server.wait_for("NOT pg_is_in_recovery()");
        server.tool("pg_amcheck").args(["--install-missing", "--heapallindexed", "--database=postgres"]).text();
        server
    }

    #[track_caller]
    pub fn assert_balanced_with_at_least(&self, transactions: u64) {
        assert_eq!(self.sql(BALANCED), "t", "pgbench's balances disagree");
        assert!(self.transactions() >= transactions, "rows committed before the backup are missing");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.tool("pg_ctl").args(["stop", "--mode=immediate"]).outcome();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.log()).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}\n{}", self.log().display(), lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
