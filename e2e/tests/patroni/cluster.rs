//! Runs Patroni and its etcd on loopback, with the manual's recipes in its configuration.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use tiptoe_e2e::command::{Run, Running, free_port};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::{self, PASSWORD, Server};
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::{manual, project, setting, wait};

/// What Patroni's clusters share. The fields are dropped in order, so `scratch` goes last.
pub struct Site {
    pub tiptoe: Tiptoe,
    etcd_address: String,
    _etcd: Running,
    _minio: Minio,
    pub scratch: Scratch,
}

/// One Patroni and its PostgreSQL. Dropping it kills the first, and then stops the second.
pub struct Member {
    pub name: String,
    patroni: Running,
    pub server: Server,
    api_port: u16,
}

impl Site {
    pub fn start() -> Self {
        let scratch = Scratch::default();
        let minio = Minio::start(None);
        let etcd_address = format!("127.0.0.1:{}", free_port());
        let peers = format!("http://127.0.0.1:{}", free_port());
        let mut etcd = Command::new(setting("TIPTOE_TOOLS").join("etcd/bin/etcd"));
        etcd.args(["--logger=zap", "--log-outputs=/dev/null", "--data-dir"]).arg(scratch.path("etcd"));
        etcd.args(["listen", "advertise"].map(|verb| format!("--{verb}-client-urls=http://{etcd_address}")));
        etcd.args(["listen", "initial-advertise"].map(|verb| format!("--{verb}-peer-urls={peers}")));
        etcd.arg(format!("--initial-cluster=default={peers}"));
        let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups/orders").as_owner();
        Self { tiptoe, etcd_address, _etcd: etcd.start(), _minio: minio, scratch }
    }

    /// Starts a member of the cluster `scope`. `bootstrap` holds the lines of that section which say how to create it.
    pub fn start_member(&self, scope: &str, name: &str, bootstrap: &str) -> Member {
        let server = Server::on(18, &self.scratch.path(name));
        let api_port = free_port();
        let replica_recipe = manual::block("yaml", "create_replica_methods");
        let configuration = format!(
            "scope: {scope}
name: {name}
etcd3: {{host: '{etcd}'}}
restapi: {{listen: '127.0.0.1:{api_port}', connect_address: '127.0.0.1:{api_port}'}}
watchdog: {{mode: 'off'}}
{bootstrap}
  dcs:
    ttl: 20
    loop_wait: 1
    retry_timeout: 5
    postgresql: {{use_pg_rewind: true, parameters: {{shared_buffers: 16MB, wal_log_hints: 'on'}}}}
{replica_recipe}
  listen: 127.0.0.1:{port}
  connect_address: 127.0.0.1:{port}
  data_dir: {dir}
  bin_dir: {bin}
  pgpass: {dir}.pgpass
  authentication: {{superuser: {{username: postgres}}, replication: {{username: replicator, password: secret}}}}
  parameters: {{unix_socket_directories: '', fsync: 'off'}}
  pg_hba:
    - host all postgres 127.0.0.1/32 trust
    - host replication replicator 127.0.0.1/32 scram-sha-256
    - host postgres tiptoe 127.0.0.1/32 scram-sha-256
",
            etcd = self.etcd_address,
            port = server.port,
            dir = server.dir.display(),
            bin = postgres::bin(18).display(),
        );
        let file = server.dir.with_extension("yaml");
        fs::write(&file, configuration).unwrap();
        let program = setting("TIPTOE_TOOLS").join("patroni/bin/patroni");
        let script = format!("exec {} {} >>{} 2>&1", program.display(), file.display(), server.log().display());
        Member { name: name.to_owned(), patroni: self.tiptoe.shell(&script).start(), server, api_port }
    }

    /// Starts the first member of a new cluster, and gives it tiptoe's role.
    pub fn create_cluster(&self, scope: &str, name: &str) -> Member {
        let member = self.start_member(scope, name, "bootstrap:\n  initdb: [data-checksums, no-sync]");
        member.wait_until("primary");
        let role_sql = fs::read_to_string(project("examples/role.sql")).unwrap();
        member.server.psql().arg(format!("--set=password={PASSWORD}")).with_input(&role_sql).ok();
        member
    }
}

impl Member {
    fn api(&self, path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail-with-body",
            "--noproxy",
            "*",
            &format!("http://127.0.0.1:{}/{path}", self.api_port),
        ]);
        curl
    }

    /// Whether Patroni says that it is a running `primary` or `replica`.
    pub fn is(&self, role: &str) -> bool {
        self.api(role).outcome().code == Some(0)
    }

    #[track_caller]
    pub fn wait_until(&self, role: &str) {
        wait::until(&format!("{} to be a {role}", self.name), || self.is(role));
        if role == "replica" {
            self.server.wait_for("count(*) = 1 FROM pg_stat_wal_receiver WHERE status = 'streaming'");
        } else {
            self.server.wait_for("NOT pg_is_in_recovery()");
        }
    }

    /// Asks Patroni for an action, such as `restart`, and waits until that has succeeded.
    #[track_caller]
    pub fn ask(&self, action: &str, request: &str) {
        self.api(action).args(["--data", request]).text();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.server.log()).unwrap()
    }

    /// Ends both programs at once, as a lost node does.
    pub fn crash(mut self) {
        self.patroni.signal(Signal::KILL);
        self.server.postmaster().quit();
    }
}
