//! Measures how a backup's time and memory grow with ten times the bytes, and with ten times the files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::measure::{GB, MIB, measure_cost, remove_dir, sync_and_evict, sync_file_system};
use crate::options::BenchOptions;
use crate::table::{Reference, Table};

const COLUMNS: [&str; 4] = ["Wall s", "CPU s", "Peak memory MiB", "Plan's memory MiB"];

pub fn run(options: &BenchOptions, server: &Server, scratch: &Scratch) -> Vec<Table> {
    let by_bytes = grow_bytes(options, server, scratch);
    let by_files = grow_files(options, server, scratch);
    vec![by_bytes.full, by_bytes.incremental, by_files.full, by_files.incremental]
}

/// Backs the server up as it is, and again with nine more copies of its database's directory.
///
/// The copies are hard links, which take no room, and which direct reads still fetch from the device anew.
fn grow_bytes<'a>(options: &BenchOptions, server: &'a Server, scratch: &Scratch) -> GrowthTables<'a> {
    let mut tables = GrowthTables::new("Ten times the bytes", server, scratch);
    let tiptoe = Tiptoe::new(&tables.repository_dir).login(server);
    let database_dir = server.file_of("pgbench_accounts").parent().expect("a database's directory").to_owned();
    let unused_oids = 900_001..900_010_u32;
    let copies: Vec<PathBuf> = unused_oids.map(|oid| database_dir.with_file_name(oid.to_string())).collect();
    server.sql("CHECKPOINT");
    sync_and_evict(&database_dir);

    for _ in 0..options.rounds {
        tables.measure_both_kinds(&tiptoe, &server.dir);
        for copy in &copies {
            Command::new("cp").arg("-al").args([&database_dir, copy]).text();
        }
        tables.measure_both_kinds(&tiptoe, &server.dir);
        for copy in &copies {
            remove_dir(copy);
        }
    }
    tables
}

/// Backs up two plain directories, one with `--files` small files and one with a tenth as many.
fn grow_files<'a>(options: &BenchOptions, server: &'a Server, scratch: &Scratch) -> GrowthTables<'a> {
    let mut tables = GrowthTables::new("Ten times the files, of 4 KiB each", server, scratch);
    let tiptoe = Tiptoe::new(&tables.repository_dir);
    let smaller_dir = create_small_files(scratch, options.files / 10);
    let larger_dir = create_small_files(scratch, options.files);

    for _ in 0..options.rounds {
        tables.measure_both_kinds(&tiptoe, &smaller_dir);
        tables.measure_both_kinds(&tiptoe, &larger_dir);
    }
    remove_dir(&smaller_dir);
    remove_dir(&larger_dir);
    remove_dir(&tables.repository_dir);
    tables
}

/// Writes the files into one new directory, as a database keeps its relations, and returns that directory.
fn create_small_files(scratch: &Scratch, count: u32) -> PathBuf {
    let dir = scratch.path(&format!("files-{count}"));
    fs::create_dir(&dir).expect("room in scratch");
    for number in 0..count {
        let name = (1_000_000 + number).to_string();
        fs::write(dir.join(name), [number as u8; 4096]).expect("room in scratch");
    }
    dir
}

/// The two tables for one way of growing. Each size of the source gets a row in both.
struct GrowthTables<'a> {
    server: &'a Server,
    repository_dir: PathBuf,
    full: Table,
    incremental: Table,
}

impl<'a> GrowthTables<'a> {
    fn new(title: &str, server: &'a Server, scratch: &Scratch) -> Self {
        let new_table =
            |kind: &str| Table::new(format!("{title}, {kind}"), &COLUMNS, Reference::FirstRow).with_ratios_in_first(3);
        let repository_dir = scratch.path("repository");
        Self { server, repository_dir, full: new_table("full"), incremental: new_table("incremental") }
    }

    /// Takes a full backup into an empty repository, and on top of it an incremental that scans every file.
    fn measure_both_kinds(&mut self, tiptoe: &Tiptoe, source: &Path) {
        remove_dir(&self.repository_dir);
        measure_backup(&mut self.full, self.server, tiptoe, source);
        measure_backup(&mut self.incremental, self.server, tiptoe, source);
    }
}

/// Backs `source` up, and adds the cost to a row that is named after the source's size.
fn measure_backup(table: &mut Table, server: &Server, tiptoe: &Tiptoe, source: &Path) {
    sync_file_system(source);
    let backup = measure_cost(server, &mut tiptoe.backup(source));
    // A backup prints its plan first, and its result last.
    let plan = backup.outcome.json_lines().remove(0);
    let planned_memory_mib = plan["memoryBytes"].as_f64().expect("a number") / MIB;
    let peak_memory_mib = backup.reported("/impact/peakMemoryBytes") / MIB;

    let row_name =
        format!("{:.1} GB in {} files", backup.reported("/readBytes") / GB, backup.outcome.last_json()["files"]);
    table.add(&row_name, &[backup.wall_seconds, backup.cpu_seconds, peak_memory_mib, planned_memory_mib]);
}
