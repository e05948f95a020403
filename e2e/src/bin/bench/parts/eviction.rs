//! Measures what a backup evicts from the page cache, when it shares a memory limit with the database.
//!
//! One table is cached and then left idle. The limit has room for it and for the backup's own memory, but not for the
//! whole database. What the backups store is thrown away, so that it takes no room.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::Command;

use tiptoe_e2e::cgroup::Cgroup;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::beneath;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::contenders::{discarding_basebackup_command, sink};
use crate::measure::{MIB, bytes_in, cached_mib, cpu_count, server_pids, sync_and_evict, total_bytes};
use crate::options::BenchOptions;
use crate::table::{Reference, Table};

const COLUMNS: [&str; 3] = ["Idle table cached before, MiB", "Evicted MiB", "Cache added MiB"];

pub fn run(options: &BenchOptions, server: &Server) -> Vec<Table> {
    let base_dir = server.dir.join("base");
    let idle_files = list_files_of(server, "documents");
    let mut other_files = beneath(&base_dir);
    other_files.retain(|file| !idle_files.contains(file));

    let backup_bytes = (200.0 + 70.0 * cpu_count() as f64) * MIB;
    let limit_bytes = total_bytes(&idle_files) as f64 + bytes_in(&base_dir) / 8.0 + backup_bytes;
    let cgroup = Cgroup::new("memory");
    cgroup.limit_memory(limit_bytes as u64);
    cgroup.join(&server_pids(server));

    let title = format!("An idle table under a memory limit of {:.0} MiB", limit_bytes / MIB);
    let mut table = Table::new(title, &COLUMNS, Reference::None);
    for _ in 0..options.rounds {
        for (name, mut backup) in list_backups(server) {
            sync_and_evict(&server.dir);
            read_into_cache(&idle_files);
            let idle_before_mib = cached_mib(&idle_files);
            let others_before_mib = cached_mib(&other_files);
            backup.text();
            let evicted_mib = idle_before_mib - cached_mib(&idle_files);
            table.add(name, &[idle_before_mib, evicted_mib, cached_mib(&other_files) - others_before_mib]);
        }
    }
    vec![table]
}

/// Lists the commands to compare, each with the name of its row.
fn list_backups(server: &Server) -> [(&'static str, Command); 3] {
    let tiptoe_with = |io_mode| {
        let tiptoe = Tiptoe::on_s3(&sink::start(), "backups").env("TIPTOE_IO_MODE", io_mode);
        tiptoe.login(server).backup(&server.dir)
    };
    [
        ("pg_basebackup", discarding_basebackup_command(server)),
        ("tiptoe, buffered", tiptoe_with("buffered")),
        ("tiptoe", tiptoe_with("auto")),
    ]
}

/// Lists the files of a table in order. PostgreSQL starts a new one, with the next suffix, after each GiB.
fn list_files_of(server: &Server, table: &str) -> Vec<PathBuf> {
    let first_file = server.file_of(table);
    let mut files = vec![first_file.clone()];
    let later_files = (1_u32..).map(|suffix| first_file.with_extension(suffix.to_string()));
    files.extend(later_files.take_while(|file| file.exists()));
    files
}

fn read_into_cache(files: &[PathBuf]) {
    for path in files {
        let mut file = File::open(path).expect("a table's file");
        io::copy(&mut file, &mut io::sink()).expect("a table's file");
    }
}
