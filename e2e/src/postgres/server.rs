//! Creates, starts, queries and stops a PostgreSQL server on loopback.
//!
//! Scenarios log in as the superuser `postgres`, who is always trusted. The product logs in as the role `tiptoe`.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::installation::{as_owner, bin};
use crate::command::{Run, free_port};
use crate::wait;

/// The password of the role `tiptoe`. `manifests/database.yaml` has it too.
pub const PASSWORD: &str = "s3cr3t: @/%$(x)";

/// How many of the last lines of a server's log a failed scenario shows.
const LOG_LINES_SHOWN: usize = 20;

/// A data directory, and the port on which its server listens while it runs. Dropping it stops the server at once.
pub struct Server {
    /// PostgreSQL's major version.
    pub major: u32,
    /// The data directory.
    pub dir: PathBuf,
    pub port: u16,
}

impl Server {
    /// Picks a port for the data directory `dir`, and neither creates nor starts anything.
    pub fn on(major: u32, dir: &Path) -> Self {
        Self { major, dir: dir.to_owned(), port: free_port() }
    }

    /// Creates and starts a cluster that has page checksums, and the role of `examples/role.sql` with a SCRAM login.
    pub fn create(major: u32, dir: &Path, initdb_arguments: &[&str]) -> Self {
        let server = Self::on(major, dir);
        let arguments = ["--no-sync", "--data-checksums", "--locale=C", "--username=postgres"];
        server.tool("initdb").args(arguments).args(initdb_arguments).text();
        server.set_hba("host postgres tiptoe 127.0.0.1/32 scram-sha-256");
        server.configure(
            "shared_buffers = 16MB\nfsync = off\ncheckpoint_completion_target = 0.01\nunix_socket_directories = ''",
        );
        server.start();

        let role_sql = fs::read_to_string(crate::project("examples/role.sql")).expect("the example");
        server.psql().arg(format!("--set=password={PASSWORD}")).with_input(&role_sql).ok();
        server
    }

    /// Works as [`Self::create`] does, and turns WAL summaries on, which takes PostgreSQL 17 or later.
    pub fn create_summarizing(major: u32, dir: &Path) -> Self {
        let server = Self::create(major, dir, &[]);
        server.configure("summarize_wal = on");
        server.restart();
        server
    }

    /// Copies this server into `dir` with `pg_basebackup`, and starts the copy as a streaming standby.
    pub fn standby(&self, dir: &Path) -> Self {
        let arguments = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--pgdata"];
        self.tool("pg_basebackup").args(arguments).arg(dir).text();
        let standby = Self::on(self.major, dir);
        standby.start();
        standby
    }

    /// Has PostgreSQL judge a restored directory, and returns the server that runs on it.
    ///
    /// The directory must pass `pg_verifybackup`, start, finish recovery, and pass `pg_amcheck`.
    pub fn judge(major: u32, dir: &Path) -> Self {
        let server = Self::on(major, dir);
        server.tool("pg_verifybackup").arg(dir).text();
        server.start();
        server.wait_for("NOT pg_is_in_recovery()");
        server.tool("pg_amcheck").args(["--install-missing", "--heapallindexed", "--database=postgres"]).text();
        server
    }

    /// Replaces `pg_hba.conf`, without a reload. The superuser stays trusted, and `rules` cover everyone else.
    pub fn set_hba(&self, rules: &str) {
        let trusted = "host all postgres 127.0.0.1/32 trust\nhost replication postgres 127.0.0.1/32 trust";
        fs::write(self.dir.join("pg_hba.conf"), format!("{trusted}\n{rules}\n")).expect("our own cluster");
    }

    /// Appends `lines` to `postgresql.conf`, without a reload.
    pub fn configure(&self, lines: &str) {
        let file = self.dir.join("postgresql.conf");
        let earlier_lines = fs::read_to_string(&file).expect("our own cluster");
        fs::write(&file, format!("{earlier_lines}\n{lines}\n")).expect("our own cluster");
    }

    /// Returns a command that runs one of PostgreSQL's programs against this server, as its superuser.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = as_owner(bin(self.major).join(name));
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command.env("PGDATA", &self.dir).env("PGPORT", self.port.to_string());
        command.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "postgres"), ("PGDATABASE", "postgres")]);
        command
    }

    /// Returns the path of the server's log, which lies beside the data directory.
    pub fn log(&self) -> PathBuf {
        self.dir.with_extension("log")
    }

    /// Returns the command that starts the server, for scenarios in which starting may fail.
    pub fn pg_ctl_start(&self) -> Command {
        let mut command = self.tool("pg_ctl");
        command.args(["start", "--timeout=180", "--options=-c listen_addresses=127.0.0.1", "--log"]).arg(self.log());
        command
    }

    /// Starts the server, and returns once it takes connections, which for a restored cluster is after recovery.
    pub fn start(&self) {
        self.pg_ctl_start().text();
        wait::until("the server to take connections", || {
            assert!(self.dir.join("postmaster.pid").exists(), "the server stopped");
            self.tool("pg_isready").outcome().code == Some(0)
        });
    }

    /// Shuts the server down cleanly.
    pub fn stop(&self) {
        self.tool("pg_ctl").args(["stop", "--mode=fast"]).text();
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Returns a `psql` command that prints bare rows, and ends at the first error.
    pub fn psql(&self) -> Command {
        let mut psql = self.tool("psql");
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]);
        psql
    }

    /// Runs statements, asserts that they succeed, and returns their rows: one on each line, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.psql().with_input(sql).ok().stdout.trim().to_owned()
    }

    /// Waits until `SELECT condition` gives true. The condition may go on with `FROM` and `WHERE`.
    #[track_caller]
    pub fn wait_for(&self, condition: &str) {
        wait::until(condition, || self.sql(&format!("SELECT {condition}")) == "t");
    }

    /// Waits until a backup of this server has passed its checkpoint, and so is copying files.
    #[track_caller]
    pub fn wait_for_copying(&self) {
        self.wait_for("count(*) = 1 FROM pg_stat_activity WHERE usename = 'tiptoe' AND query LIKE '%slot_advance%'");
    }

    /// Returns the LSN up to which a primary has flushed its WAL, or a standby has replayed it.
    pub fn wal_position(&self) -> String {
        self.sql(
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END",
        )
    }

    /// Makes the server drop all the WAL that nothing holds.
    pub fn recycle_wal(&self) {
        let finish_a_segment = "CREATE TABLE filler (); DROP TABLE filler; SELECT pg_switch_wal(); CHECKPOINT;";
        self.sql(&finish_a_segment.repeat(5));
    }

    /// Returns the path of the first file of a table or an index.
    pub fn file_of(&self, relation: &str) -> PathBuf {
        self.dir.join(self.sql(&format!("SELECT pg_relation_filepath('{relation}')")))
    }

    /// Returns the running server's main process, for a scenario that is about to take its files away.
    pub fn postmaster(&self) -> Postmaster {
        let pid_file = fs::read_to_string(self.dir.join("postmaster.pid")).expect("it runs");
        let pid = pid_file.lines().next().and_then(|pid| Pid::from_raw(pid.parse().ok()?)).expect("a PID");
        Postmaster(pidfd_open(pid, PidfdFlags::empty()).expect("it runs"))
    }

    fn print_end_of_log(&self) {
        let log = fs::read_to_string(self.log()).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let first_shown = lines.len().saturating_sub(LOG_LINES_SHOWN);
        eprintln!("--- {}\n{}", self.log().display(), lines[first_shown..].join("\n"));
    }
}

/// A server's main process. Unlike a process ID, this never comes to mean another.
pub struct Postmaster(OwnedFd);

impl Postmaster {
    /// Has it and its children quit at once, if they have not, and waits until it is gone.
    pub fn quit(self) {
        wait::until("the server to quit", || pidfd_send_signal(&self.0, Signal::QUIT).is_err());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.tool("pg_ctl").args(["stop", "--mode=immediate"]).outcome();
        if std::thread::panicking() {
            self.print_end_of_log();
        }
    }
}
