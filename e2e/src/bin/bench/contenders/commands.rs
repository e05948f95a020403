//! Builds the commands with which tiptoe and the tools that it is compared with back up and restore.
//!
//! To keep the comparison fair, each uses the same codec, all CPUs and page checksums where it has them. Behind latency,
//! the peers get more requests in flight.

use std::path::Path;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::minio::{ACCESS_KEY, SECRET_KEY};
use tiptoe_e2e::postgres::{self, Server, as_owner};
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::{setting, wal_rus};

use super::store::Store;
use crate::measure::cpu_count;
use crate::options::Compression;

const WALG_VARIABLE: &str = "WAL_G";

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Tiptoe,
    Basebackup,
    WalRus,
    WalG(WalgReads),
    BackRest,
}

/// How wal-g reads the data directory.
#[derive(Clone, Copy, PartialEq)]
pub enum WalgReads {
    Buffered,
    /// It uses O_DIRECT, with the settings that `tiptoe plan --format walg-env` gives for one drive.
    Direct,
}

/// A contender, and the name of its row in a table.
pub struct NamedContender {
    pub contender: Contender,
    pub name: String,
}

/// Lists the contenders that can run on this machine, and prints a note for each that cannot.
pub fn available_contenders() -> Vec<NamedContender> {
    let mut contenders = vec![
        NamedContender { contender: Contender::Tiptoe, name: "tiptoe".into() },
        NamedContender { contender: Contender::Basebackup, name: "pg_basebackup".into() },
        NamedContender { contender: Contender::WalRus, name: "wal-rus".into() },
    ];
    match find_backrest_version() {
        Some(version) if release_numbers(&version) >= vec![2, 57] => {
            contenders.push(NamedContender { contender: Contender::BackRest, name: version });
        }
        _ => println!("pgBackRest is left out: PostgreSQL 18 and plain HTTP need 2.57 or later on PATH."),
    }
    if std::env::var_os(WALG_VARIABLE).is_some() {
        contenders.push(NamedContender { contender: Contender::WalG(WalgReads::Buffered), name: "wal-g".into() });
        contenders.push(NamedContender { contender: Contender::WalG(WalgReads::Direct), name: "wal-g, direct".into() });
    } else {
        println!("wal-g is left out: {WALG_VARIABLE} must name its binary.");
    }
    contenders
}

/// Returns words such as `pgBackRest 2.57.0`, or `None` if the program is not installed.
fn find_backrest_version() -> Option<String> {
    let output = Command::new("pgbackrest").arg("version").output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn release_numbers(version: &str) -> Vec<u32> {
    version.split(|character: char| !character.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

impl Contender {
    /// Sets the store up, and returns the command that takes a full backup, or `None` if the tool cannot use the store.
    pub fn prepare_backup(self, server: &Server, store: &Store, compression: Compression) -> Option<Command> {
        let command = match (self, store) {
            (Self::Tiptoe, _) => {
                tiptoe_on(store).env("TIPTOE_COMPRESSION", compression.name()).login(server).backup(&server.dir)
            }
            (Self::Basebackup, Store::Minio { .. }) => return None,
            (Self::Basebackup, Store::Directory(dir)) => basebackup_command(server, compression, dir),
            (Self::WalRus | Self::WalG(_), _) => {
                let mut command = self.walg_style_command(server, store, "backup-push", &server.dir);
                command.arg("--full").env("WALG_COMPRESSION_METHOD", compression.name());
                command
            }
            (Self::BackRest, _) => {
                create_backrest_stanza(server, store);
                let mut command = backrest_command(server, store, &server.dir);
                command.arg(format!("--process-max={}", backrest_processes(store)));
                command.args(["backup", "--type=full", "--start-fast", "--archive-check=n"]);
                let codec = if compression == Compression::Zstd { "zst" } else { "lz4" };
                command.args(["--compress-type", codec, "--repo1-bundle"]);
                command
            }
        };
        Some(command)
    }

    /// Returns the command that restores this tool's latest backup in `store` into `target`.
    pub fn restore_command(self, server: &Server, store: &Store, compression: Compression, target: &Path) -> Command {
        match (self, store) {
            (Self::Tiptoe, _) => tiptoe_on(store).restore(target),
            (Self::Basebackup, Store::Minio { .. }) => unreachable!("it made no such backup"),
            (Self::Basebackup, Store::Directory(dir)) => unpack_basebackup_command(dir, compression, target),
            (Self::WalRus | Self::WalG(_), _) => {
                let mut command = self.walg_style_command(server, store, "backup-fetch", target);
                command.arg("LATEST");
                command
            }
            (Self::BackRest, _) => {
                let mut command = backrest_command(server, store, target);
                command.arg(format!("--process-max={}", backrest_processes(store))).arg("restore");
                command
            }
        }
    }

    /// Returns a command that runs one action of wal-rus or wal-g, such as `wal-push`, on `path`.
    pub fn walg_style_command(self, server: &Server, store: &Store, action: &str, path: &Path) -> Command {
        let concurrency = cpu_count().max(if store.is_distant() { 16 } else { 4 }).to_string();
        let program = if self == Self::WalRus { wal_rus::program() } else { setting(WALG_VARIABLE) };
        let mut command = as_owner(program);
        command.arg(action).arg(path).env_clear();
        command.env("PGHOST", "127.0.0.1").env("PGPORT", server.port.to_string());
        command.envs([("PGUSER", "postgres"), ("PGDATABASE", "postgres"), ("PGSSLMODE", "disable")]);
        command.envs([("WALG_COMPRESSION_METHOD", "lz4"), ("AWS_EC2_METADATA_DISABLED", "true")]);
        command.env("WALG_UPLOAD_CONCURRENCY", &concurrency).env("WALG_DOWNLOAD_CONCURRENCY", &concurrency);
        if let Self::WalG(reads) = self {
            command.env("WALG_UPLOAD_DISK_CONCURRENCY", cpu_count().to_string()).env("HOME", "/nonexistent");
            command.envs([("WALG_VERIFY_PAGE_CHECKSUMS", "true"), ("WALG_S3_MAX_PART_SIZE", "67108864")]);
            if reads == WalgReads::Direct {
                command.envs([("WALG_DIRECT_IO", "true"), ("WALG_DIRECT_IO_BLOCK_COUNT", "256")]);
            }
        }
        match store {
            Store::Directory(dir) => {
                // wal-g refuses to start unless its directory exists.
                as_owner("mkdir").arg("--parents").arg(dir).text();
                command.env("WALG_FILE_PREFIX", dir)
            }
            Store::Minio { endpoint, .. } => command.envs([
                ("WALG_S3_PREFIX", "s3://backups/wal-rus"),
                ("AWS_ENDPOINT_URL", endpoint.as_str()),
                ("AWS_ENDPOINT", endpoint.as_str()),
                ("AWS_S3_FORCE_PATH_STYLE", "true"),
                ("AWS_REGION", "us-east-1"),
                ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
                ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
            ]),
        };
        command
    }
}

/// Returns tiptoe with its repository in `store`, and with no login to a database.
pub fn tiptoe_on(store: &Store) -> Tiptoe {
    match store {
        Store::Directory(dir) => Tiptoe::new(dir),
        Store::Minio { endpoint, .. } => Tiptoe::on_s3(endpoint, "backups"),
    }
}

/// Returns a `pg_basebackup` command that writes a compressed tar file, without WAL, into `dir`.
pub fn basebackup_command(server: &Server, compression: Compression, dir: &Path) -> Command {
    let mut command = server.tool("pg_basebackup");
    command.arg("--pgdata").arg(dir);
    command.args(["--format=tar", "--wal-method=none", "--checkpoint=fast"]);
    command.arg(match compression {
        Compression::Lz4 => "--compress=server-lz4".to_owned(),
        Compression::Zstd => format!("--compress=server-zstd:level=3,workers={}", cpu_count()),
    });
    command
}

/// Returns a `pg_basebackup` command for which the server reads and compresses everything, and stores nothing.
pub fn discarding_basebackup_command(server: &Server) -> Command {
    let mut command = server.tool("pg_basebackup");
    command.args(["--target=blackhole", "--wal-method=none", "--checkpoint=fast", "--compress=server-lz4"]);
    command
}

/// `pg_basebackup` has no restore of its own, so this pipes its tar file through the codec's program and `tar`.
fn unpack_basebackup_command(backup_dir: &Path, compression: Compression, target: &Path) -> Command {
    let mut command = as_owner("sh");
    command.args(["-c", r#"mkdir "$3" && "$1" -dc "$2" | tar -x -C "$3""#, "sh"]);
    let file = if compression == Compression::Zstd { "base.tar.zst" } else { "base.tar.lz4" };
    command.arg(postgres::bin(18).join(compression.name())).arg(backup_dir.join(file)).arg(target);
    command
}

fn backrest_processes(store: &Store) -> usize {
    if store.is_distant() { 4 * cpu_count() } else { cpu_count() }
}

/// Prepares `store` for pgBackRest, which stores nothing of a database until it has a "stanza" for it.
pub fn create_backrest_stanza(server: &Server, store: &Store) {
    backrest_command(server, store, &server.dir).arg("stanza-create").text();
}

/// Returns a pgBackRest command for the data directory `data_dir`, to which the caller adds the action.
pub fn backrest_command(server: &Server, store: &Store, data_dir: &Path) -> Command {
    // The server has its socket here.
    let scratch = server.dir.parent().expect("a scratch directory");
    let mut command = as_owner("pgbackrest");
    command.args(["--no-config", "--stanza=bench", "--log-level-file=off"]);
    command.arg("--pg1-path").arg(data_dir);
    command.arg("--lock-path").arg(scratch.join("locks"));
    // These are variables and not options, since each action refuses the options that it has no use for.
    command.env("PGBACKREST_PG1_SOCKET_PATH", scratch);
    command.env("PGBACKREST_PG1_PORT", server.port.to_string());
    command.env("PGBACKREST_PG1_USER", "postgres");
    match store {
        Store::Directory(dir) => {
            command.arg("--repo1-path").arg(dir);
        }
        Store::Minio { endpoint, .. } => {
            command.args(["--repo1-type=s3", "--repo1-path=/backrest", "--repo1-s3-bucket=backups"]);
            command.args(["--repo1-s3-uri-style=path", "--repo1-s3-region=us-east-1"]);
            command.arg("--repo1-s3-endpoint").arg(endpoint);
            command.envs([("PGBACKREST_REPO1_S3_KEY", ACCESS_KEY), ("PGBACKREST_REPO1_S3_KEY_SECRET", SECRET_KEY)]);
        }
    }
    command
}
