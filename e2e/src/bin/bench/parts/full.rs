//! Times full backups and restores of an idle database from a cold cache, by tiptoe and by the peer tools.
//!
//! fio reads the same files and writes as many bytes, to show what the device could do. A sink shows what tiptoe could, if
//! MinIO left it the CPUs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use tiptoe_e2e::files::{Scratch, beneath};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::contenders::{Contender, NamedContender, Store, StoreKind, available_contenders, sink};
use crate::measure::{
    GB, MB, bytes_in, cached_mib, cpu_count, measure_cost, remove_dir, sync_and_evict, sync_file_system,
};
use crate::options::{BenchOptions, Compression};
use crate::table::{Reference, Table};

const COLUMNS: [&str; 6] =
    ["Backup wall s", "Backup CPU s", "Stored MB", "Cache added MiB", "Restore wall s", "Restore CPU s"];
const FIO_READ_BYTES: u64 = 4 << 20;

pub fn run(options: &BenchOptions, server: &Server, scratch: &Scratch) -> Vec<Table> {
    let contenders = available_contenders();
    let experiment = FullBackups {
        server,
        compression: options.compression,
        base_dir: server.dir.join("base"),
        repository_dir: scratch.path("repository"),
        restored_dir: scratch.path("restored"),
    };
    let mut tables = Vec::new();
    let store_kinds: &[StoreKind] = if options.only_directory { &[StoreKind::Directory] } else { &StoreKind::ALL };
    for &store_kind in store_kinds {
        let gigabytes = bytes_in(&experiment.base_dir) / GB;
        let title = format!(
            "{gigabytes:.2} GB, {}, {}; ratios to the best peer",
            options.compression.name(),
            store_kind.name()
        );
        let mut table =
            Table::new(title, &COLUMNS, Reference::Best(|name| !name.starts_with("tiptoe") && name != "fio"));
        for _ in 0..options.rounds {
            for tool in &contenders {
                experiment.measure_contender(&mut table, tool, store_kind);
                match (store_kind, tool.contender) {
                    (StoreKind::Directory, Contender::Tiptoe) => experiment.measure_fio(&mut table),
                    (StoreKind::Minio, Contender::Tiptoe) => experiment.measure_sink(&mut table),
                    _ => {}
                }
            }
        }
        tables.push(table);
    }
    tables
}

struct FullBackups<'a> {
    server: &'a Server,
    compression: Compression,
    /// This directory holds the files of the tables and indexes.
    base_dir: PathBuf,
    repository_dir: PathBuf,
    restored_dir: PathBuf,
}

impl FullBackups<'_> {
    /// Backs up into an empty store and restores from it, unless the tool cannot use this kind of store.
    fn measure_contender(&self, table: &mut Table, tool: &NamedContender, store_kind: StoreKind) {
        let NamedContender { contender, name } = tool;
        let store = Store::new(store_kind, &self.repository_dir);
        let Some(mut backup_command) = contender.prepare_backup(self.server, &store, self.compression) else { return };
        sync_and_evict(&self.base_dir);
        let backup = measure_cost(self.server, &mut backup_command);
        let cache_added_mib = cached_mib(&beneath(&self.base_dir));
        // Only tiptoe's backup includes WAL, so that is left out of its size.
        let wal_bytes = match contender {
            Contender::Tiptoe => backup.outcome.last_json()["walStoredBytes"].as_f64().unwrap_or(0.0),
            _ => 0.0,
        };
        let stored_mb = (bytes_in(&store.dir_on_disk()) - wal_bytes) / MB;

        sync_and_evict(&store.dir_on_disk());
        let mut restore_command = contender.restore_command(self.server, &store, self.compression, &self.restored_dir);
        let restore = measure_cost(self.server, &mut restore_command);
        // Not every peer syncs, and a restore is not done until it is durable.
        let restore_seconds = restore.wall_seconds + measure_sync_seconds(&self.restored_dir);
        let restored_bytes = bytes_in(&self.restored_dir.join("base"));
        assert!(restored_bytes > bytes_in(&self.base_dir) * 0.99, "{name} restored too little");

        let row =
            [backup.wall_seconds, backup.cpu_seconds, stored_mb, cache_added_mib, restore_seconds, restore.cpu_seconds];
        table.add(name, &row);
        remove_dir(&self.repository_dir);
        remove_dir(&self.restored_dir);
    }

    fn measure_sink(&self, table: &mut Table) {
        let tiptoe = Tiptoe::on_s3(&sink::start(), "backups").env("TIPTOE_COMPRESSION", self.compression.name());
        sync_and_evict(&self.base_dir);
        let backup = measure_cost(self.server, &mut tiptoe.login(self.server).backup(&self.server.dir));
        table.add("tiptoe, to a sink", &[backup.wall_seconds, backup.cpu_seconds]);
    }

    fn measure_fio(&self, table: &mut Table) {
        sync_and_evict(&self.base_dir);
        let read = measure_cost(self.server, &mut fio_read_command(&self.base_dir));
        let write = measure_cost(self.server, &mut fio_write_command(&self.restored_dir, bytes_in(&self.base_dir)));
        remove_dir(&self.restored_dir);
        let row = [read.wall_seconds, read.cpu_seconds, f64::NAN, f64::NAN, write.wall_seconds, write.cpu_seconds];
        table.add("fio", &row);
    }
}

fn measure_sync_seconds(dir: &Path) -> f64 {
    let started = Instant::now();
    sync_file_system(dir);
    started.elapsed().as_secs_f64()
}

/// Returns a command that reads as fast as the device allows, with several reads in flight for each CPU. It reads every
/// file beneath `dir` that is large enough for one read.
fn fio_read_command(dir: &Path) -> Command {
    let mut files = beneath(dir);
    files.retain(|file| file.metadata().is_ok_and(|metadata| metadata.len() >= FIO_READ_BYTES));
    // fio separates file names with colons.
    let names: Vec<String> = files.iter().map(|file| file.display().to_string().replace(':', "\\:")).collect();

    let mut fio = Command::new("fio");
    fio.args(["--readonly", "--name=limit", "--rw=read", "--direct=1", "--bs=4M"]);
    fio.args(["--ioengine=libaio", "--file_service_type=sequential"]);
    fio.arg(format!("--iodepth={}", 2 * cpu_count()));
    fio.arg(format!("--filename={}", names.join(":")));
    fio
}

/// Returns a command that writes `bytes` to a file in the new directory `dir` as fast as the device allows, and syncs it.
fn fio_write_command(dir: &Path, bytes: f64) -> Command {
    std::fs::create_dir(dir).expect("a new directory");
    let mut fio = Command::new("fio");
    fio.args(["--name=limit", "--rw=write", "--direct=1", "--bs=4M", "--ioengine=libaio", "--end_fsync=1"]);
    fio.arg(format!("--iodepth={}", 2 * cpu_count())).arg(format!("--size={bytes:.0}"));
    fio.arg("--directory").arg(dir);
    fio
}
