//! tiptoe and its peers, each with lz4, all CPUs and page checksums where it has them.

use std::path::Path;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::minio::{ACCESS_KEY, SECRET_KEY};
use tiptoe_e2e::postgres::{self, Server, as_owner};
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::measure::cpus;

#[derive(Clone, Copy)]
pub enum Store<'a> {
    Directory(&'a Path),
    /// An endpoint with a bucket named `backups`.
    S3(&'a str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Tiptoe,
    Basebackup,
    WalRus,
    BackRest,
}

impl Contender {
    /// Says so if one cannot take part.
    pub fn available() -> Vec<(Self, String)> {
        let mut all = vec![
            (Self::Tiptoe, "tiptoe".into()),
            (Self::Basebackup, "pg_basebackup".into()),
            (Self::WalRus, "wal-rus".into()),
        ];
        let version = Command::new("pgbackrest")
            .arg("version")
            .output()
            .map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
        match version {
            Ok(version) if version.as_str() >= "pgBackRest 2.57" => all.push((Self::BackRest, version)),
            _ => println!("pgBackRest is left out: PostgreSQL 18 and plain HTTP need 2.57 or later on PATH."),
        }
        all
    }

    /// Sets the store up, and returns the command that backs up. `None` if it cannot use this store.
    pub fn backup(self, server: &Server, store: Store) -> Option<Command> {
        let (mut command, arguments): (_, &[&str]) = match (self, store) {
            (Self::Tiptoe, _) => (tiptoe(store).login(server).backup(&server.dir), &[]),
            (Self::Basebackup, Store::S3(_)) => return None,
            (Self::Basebackup, Store::Directory(dir)) => {
                let mut command = server.tool("pg_basebackup");
                command.arg("--pgdata").arg(dir);
                (command, &["--format=tar", "--wal-method=none", "--compress=server-lz4", "--checkpoint=fast"])
            }
            (Self::WalRus, _) => (wal_rus(server, store, "backup-push", &server.dir), &["--full"]),
            (Self::BackRest, _) => {
                backrest(server, store, &server.dir).arg("stanza-create").text();
                let mut command = backrest(server, store, &server.dir);
                command.arg(format!("--process-max={}", cpus()));
                (
                    command,
                    &[
                        "backup",
                        "--type=full",
                        "--start-fast",
                        "--archive-check=n",
                        "--compress-type=lz4",
                        "--repo1-bundle",
                    ],
                )
            }
        };
        command.args(arguments);
        Some(command)
    }

    pub fn restore(self, server: &Server, store: Store, target: &Path) -> Command {
        let (mut command, arguments): (_, &[&str]) = match (self, store) {
            (Self::Tiptoe, _) => (tiptoe(store).restore(target), &[]),
            (Self::Basebackup, Store::S3(_)) => unreachable!("it made no such backup"),
            (Self::Basebackup, Store::Directory(dir)) => {
                let mut command = as_owner("sh");
                let script = r#"mkdir "$3" && "$1" -dc "$2" | tar -x -C "$3""#;
                command
                    .args(["-c", script, "sh"])
                    .arg(postgres::bin(18).join("lz4"))
                    .arg(dir.join("base.tar.lz4"))
                    .arg(target);
                (command, &[])
            }
            (Self::WalRus, _) => (wal_rus(server, store, "backup-fetch", target), &["LATEST"]),
            (Self::BackRest, _) => {
                let mut command = backrest(server, store, target);
                command.arg(format!("--process-max={}", cpus()));
                (command, &["restore"])
            }
        };
        command.args(arguments);
        command
    }
}

pub fn tiptoe(store: Store) -> Tiptoe {
    match store {
        Store::Directory(dir) => Tiptoe::new(dir),
        Store::S3(endpoint) => Tiptoe::on_s3(endpoint, "backups"),
    }
}

pub fn wal_rus(server: &Server, store: Store, action: &str, dir: &Path) -> Command {
    let mut command = as_owner(tiptoe_e2e::wal_rus::program());
    command.env_clear().arg(action).arg(dir).env("PGPORT", server.port.to_string());
    command.envs([
        ("PGHOST", "127.0.0.1"),
        ("PGUSER", "postgres"),
        ("PGDATABASE", "postgres"),
        ("PGSSLMODE", "disable"),
    ]);
    command.envs([("WALG_COMPRESSION_METHOD", "lz4"), ("AWS_EC2_METADATA_DISABLED", "true")]);
    command
        .envs(["WALG_UPLOAD_CONCURRENCY", "WALG_DOWNLOAD_CONCURRENCY"].map(|name| (name, cpus().max(4).to_string())));
    match store {
        Store::Directory(dir) => command.env("WALG_FILE_PREFIX", dir),
        Store::S3(endpoint) => command.envs([
            ("WALG_S3_PREFIX", "s3://backups/wal-rus"),
            ("AWS_ENDPOINT_URL", endpoint),
            ("AWS_S3_FORCE_PATH_STYLE", "true"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ]),
    };
    command
}

pub fn backrest(server: &Server, store: Store, data_dir: &Path) -> Command {
    let (mut command, scratch) = (as_owner("pgbackrest"), server.dir.parent().expect("a scratch directory"));
    command
        .args(["--no-config", "--stanza=bench", "--log-level-file=off", "--pg1-path"])
        .arg(data_dir)
        .arg("--lock-path")
        .arg(scratch.join("locks"));
    // As variables, since each command refuses the options that it has no use for.
    command
        .env("PGBACKREST_PG1_SOCKET_PATH", scratch)
        .env("PGBACKREST_PG1_PORT", server.port.to_string())
        .env("PGBACKREST_PG1_USER", "postgres");
    match store {
        Store::Directory(dir) => command.arg("--repo1-path").arg(dir),
        Store::S3(endpoint) => command
            .args([
                "--repo1-type=s3",
                "--repo1-path=/backrest",
                "--repo1-s3-bucket=backups",
                "--repo1-s3-uri-style=path",
            ])
            .args(["--repo1-s3-region=us-east-1", "--repo1-s3-endpoint", endpoint])
            .envs([("PGBACKREST_REPO1_S3_KEY", ACCESS_KEY), ("PGBACKREST_REPO1_S3_KEY_SECRET", SECRET_KEY)]),
    };
    command
}
