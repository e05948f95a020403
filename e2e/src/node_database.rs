//! PostgreSQL running on one of the lab's nodes itself, outside any pod.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::command::Run;
use crate::kube::lab;
use crate::postgres::{self, PASSWORD};

pub struct NodeDatabase {
    /// The arguments with which `e2e/lab/cluster` runs a command on the node.
    on: &'static [&'static str],
}

impl NodeDatabase {
    pub fn start(on: &'static [&'static str]) -> Self {
        let database = Self { on };
        lab(on).args(["sh", "-c", "mkdir /data/host && chown 65534:65534 /data/host"]).text();
        let script = r#"
            initdb --no-sync --locale=C --username=postgres --auth-host=scram-sha-256 --auth-local=trust --waldir=/data/host/wal
            sed -i "1i host all postgres 127.0.0.1/32 trust" $PGDATA/pg_hba.conf
            pg_ctl start --log=/data/host/log --options='-c unix_socket_directories=/data/host -c fsync=off' </dev/null
            printf %s "$1" | psql --set=ON_ERROR_STOP=1 --set=password="$2""#;
        let role = fs::read_to_string(crate::project("examples/role.sql")).expect("the example");
        database.shell(script).args([&role, PASSWORD]).text();
        database
    }

    /// What to merge into the example policy.
    pub fn policy(node: &str) -> Value {
        let selector = json!({"matchLabels": {"kubernetes.io/hostname": node}});
        json!({"source": {"podSelector": null, "nodeSelector": selector, "hostPath": "/data/host/pg"}, "postgres": {"checkpoint": "fast"}})
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = lab(self.on);
        command.args(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "--chdir=/"]);
        command.arg(format!("PATH={}:/usr/bin:/bin", postgres::bin(18).display()));
        command.args(["PGDATA=/data/host/pg", "PGHOST=/data/host", "PGUSER=postgres", "sh", "-ec", script, "sh"]);
        command
    }

    pub fn sql(&self, sql: &str) {
        self.shell(r#"psql --command="$1""#).arg(sql).text();
    }
}

impl Drop for NodeDatabase {
    fn drop(&mut self) {
        self.shell("pg_ctl stop --mode=immediate").outcome();
    }
}
