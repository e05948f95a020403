//! Full backups and restores of an idle database from a cold cache, and fio on the same files.

use std::process::Command;
use std::time::Instant;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, beneath, cached_bytes};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;

use crate::Options;
use crate::contenders::{Contender, Store};
use crate::measure::{MB, MIB, bytes_in, chill, cost, cpus, remove};
use crate::table::{Reference, Table};

pub fn run(options: &Options, server: &Server, scratch: &Scratch) -> Vec<Table> {
    let (contenders, base) = (Contender::available(), server.dir.join("base"));
    let (repository, target) = (scratch.path("repository"), scratch.path("restored"));
    let mut tables = Vec::new();
    for on_s3 in [false, true] {
        let title = format!(
            "{:.2} GB, {}; ratios to the best peer",
            bytes_in(&base) / 1e9,
            if on_s3 { "MinIO" } else { "a directory" }
        );
        let columns =
            ["Backup wall s", "Backup CPU s", "Stored MB", "Cache added MiB", "Restore wall s", "Restore CPU s"];
        let mut table = Table::new(title, &columns, Reference::Best(|name| !matches!(name, "tiptoe" | "fio")));
        for (contender, name) in (0..options.rounds).flat_map(|_| &contenders) {
            let minio = on_s3.then(|| Minio::start(None));
            let store = minio.as_ref().map_or(Store::Directory(&repository), |minio| Store::S3(&minio.endpoint));
            let Some(mut command) = contender.backup(server, store) else { continue };
            chill(&base);
            let backup = cost(server, &mut command);
            let cached = cached_bytes(&beneath(&base)) as f64;
            let stored_in = minio.as_ref().map_or(repository.clone(), Minio::bucket_dir);
            let wal = if *contender == Contender::Tiptoe {
                backup.outcome.last_json()["walStoredBytes"].as_f64()
            } else {
                None
            };
            let stored = bytes_in(&stored_in) - wal.unwrap_or(0.0);

            chill(&stored_in);
            let restore = cost(server, &mut contender.restore(server, store, &target));
            // Not every peer syncs, and a restore is not done until it is durable.
            let syncing = Instant::now();
            Command::new("sync").arg("-f").arg(&target).text();
            let restore_wall = restore.wall + syncing.elapsed().as_secs_f64();
            assert!(bytes_in(&target.join("base")) > bytes_in(&base) * 0.99, "{name} restored too little");
            table.add(name, &[backup.wall, backup.cpu, stored / MB, cached / MIB, restore_wall, restore.cpu]);
            [&repository, &target].into_iter().for_each(|dir| remove(dir));

            if !on_s3 && *contender == Contender::Tiptoe {
                chill(&base);
                let read = cost(server, &mut fio(server));
                table.add("fio", &[read.wall, read.cpu]);
            }
        }
        tables.push(table);
    }
    tables
}

/// The device's limit: every file of at least one read, with several reads in flight for each CPU.
fn fio(server: &Server) -> Command {
    let files =
        beneath(&server.dir.join("base")).into_iter().filter(|file| file.metadata().is_ok_and(|m| m.len() >= 4 << 20));
    let names: Vec<_> = files.map(|file| file.display().to_string().replace(':', "\\:")).collect();
    let mut fio = Command::new("fio");
    fio.args([
        "--readonly",
        "--name=limit",
        "--rw=read",
        "--direct=1",
        "--bs=4M",
        "--ioengine=libaio",
        "--file_service_type=sequential",
    ]);
    fio.arg(format!("--iodepth={}", 2 * cpus())).arg(format!("--filename={}", names.join(":")));
    fio
}
