//! Runs PostgreSQL 18 directly on a Kubernetes node, outside any pod.
//!
//! The node belongs to the lab, which is the cluster that `e2e/lab/cluster` runs on this machine.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::command::Run;
use crate::kube::lab;
use crate::postgres::{self, PASSWORD};

/// Creates and starts the database, and then runs the SQL in `$1` with the password in `$2`.
const SET_UP_SCRIPT: &str = r#"
    initdb --no-sync --locale=C --username=postgres --auth-host=scram-sha-256 --auth-local=trust --waldir=/data/host/wal
    sed -i "1i host all postgres 127.0.0.1/32 trust" $PGDATA/pg_hba.conf
    pg_ctl start --log=/data/host/log --options='-c unix_socket_directories=/data/host -c fsync=off' </dev/null
    printf %s "$1" | psql --set=ON_ERROR_STOP=1 --set=password="$2""#;

/// A server whose files are in the node's `/data/host`. It is stopped when dropped.
pub struct NodeDatabase {
    /// The arguments with which `e2e/lab/cluster` runs a command on the node.
    on: &'static [&'static str],
}

impl NodeDatabase {
    /// Starts a new database that has tiptoe's role. `on` picks the node, as `["node", "n1"]` or `["guest"]` does.
    pub fn start(on: &'static [&'static str]) -> Self {
        let database = Self { on };
        lab(on).args(["sh", "-c", "mkdir /data/host && chown 65534:65534 /data/host"]).text();
        let role_sql = fs::read_to_string(crate::project("examples/role.sql")).expect("the example");
        database.shell(SET_UP_SCRIPT).args([&role_sql, PASSWORD]).text();
        database
    }

    /// Returns what to merge into the spec of the example policy, so that it backs up the database on `node`.
    pub fn policy(node: &str) -> Value {
        json!({
            "source": {
                "podSelector": null,
                "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node}},
                "hostPath": "/data/host/pg",
            },
            "postgres": {"checkpoint": "fast"},
        })
    }

    /// Returns a command that runs `script` on the node as the database's owner, with PostgreSQL's programs on `PATH`
    /// and aimed at this database. Arguments that are added to the command become `$1` and so on.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = lab(self.on);
        command.args(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "--chdir=/"]);
        command.arg(format!("PATH={}:/usr/bin:/bin", postgres::bin(18).display()));
        command.args(["PGDATA=/data/host/pg", "PGHOST=/data/host", "PGUSER=postgres"]);
        command.args(["sh", "-ec", script, "sh"]);
        command
    }

    /// Runs `sql` as the superuser, and asserts that it succeeds.
    pub fn sql(&self, sql: &str) {
        self.shell(r#"psql --command="$1""#).arg(sql).text();
    }
}

impl Drop for NodeDatabase {
    fn drop(&mut self) {
        self.shell("pg_ctl stop --mode=immediate").outcome();
    }
}
