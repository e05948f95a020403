//! Ten times the bytes and ten times the files. The extra bytes are hard links, which direct reads fetch anew.

use std::fs;
use std::path::Path;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::Options;
use crate::measure::{MIB, chill, cost, remove};
use crate::table::{Reference, Table};

const COLUMNS: [&str; 4] = ["Wall s", "CPU s", "Peak memory MiB", "Plan's memory MiB"];

pub fn run(options: &Options, server: &Server, scratch: &Scratch) -> Vec<Table> {
    let repository = scratch.path("repository");
    let measure_one = |table: &mut Table, tiptoe: &Tiptoe, dir: &Path| {
        Command::new("sync").arg("-f").arg(dir).text();
        let backup = cost(server, &mut tiptoe.backup(dir));
        let (plan, result) = (backup.outcome.json_lines().remove(0), backup.outcome.last_json());
        let number = |value: &serde_json::Value| value.as_f64().expect("a number");
        let name = format!("{:.1} GB in {} files", number(&result["readBytes"]) / 1e9, result["files"]);
        table.add(
            &name,
            &[
                backup.wall,
                backup.cpu,
                number(&result["impact"]["peakMemoryBytes"]) / MIB,
                number(&plan["memoryBytes"]) / MIB,
            ],
        );
    };

    // A full backup, and an incremental by scan on top of it.
    let measure = |tables: &mut [Table; 2], tiptoe: Tiptoe, dir: &Path| {
        remove(&repository);
        tables.iter_mut().for_each(|table| measure_one(table, &tiptoe, dir));
    };
    let tables = |title: &str| {
        ["full", "incremental"]
            .map(|kind| Table::new(format!("{title}, {kind}"), &COLUMNS, Reference::FirstRow).ratios_for(3))
    };

    let mut bytes = tables("Ten times the bytes");
    let database = server.file_of("pgbench_accounts").parent().expect("a database's directory").to_owned();
    let copies: Vec<_> = (900_001..900_010).map(|oid: u32| database.with_file_name(oid.to_string())).collect();
    server.sql("CHECKPOINT");
    chill(&database);
    for _ in 0..options.rounds {
        measure(&mut bytes, Tiptoe::new(&repository).login(server), &server.dir);
        copies.iter().for_each(|copy| drop(Command::new("cp").arg("-al").args([&database, copy]).text()));
        measure(&mut bytes, Tiptoe::new(&repository).login(server), &server.dir);
        copies.iter().for_each(|copy| remove(copy));
    }

    // All in one directory, as a database's relations are.
    let mut files = tables("Ten times the files, of 4 KiB each");
    let dirs = [options.files / 10, options.files].map(|count| {
        let dir = scratch.path(&format!("files-{count}"));
        fs::create_dir(&dir).expect("room in scratch");
        (0..count)
            .try_for_each(|n| fs::write(dir.join((1_000_000 + n).to_string()), [n as u8; 4096]))
            .expect("room in scratch");
        dir
    });
    for dir in (0..options.rounds).flat_map(|_| &dirs) {
        measure(&mut files, Tiptoe::new(&repository), dir);
    }
    dirs.iter().chain([&repository]).for_each(|dir| remove(dir));
    bytes.into_iter().chain(files).collect()
}
