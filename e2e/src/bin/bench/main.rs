//! The benchmark, which `e2e/bench` runs and `docs/performance.md` reports.
//!
//! It has several parts, each of which gives some tables. Within a part, tiptoe and the tools that it is compared with
//! take turns on the same machine, so only the ratios within one run count.

mod chart;
mod contenders;
mod latency;
mod load;
mod measure;
mod options;
mod parts;
mod table;

use std::cell::LazyCell;
use std::ops::Deref;
use std::{fs, io};

use clap::{Parser, ValueEnum};
use serde_json::{Value, json};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;

use self::options::{BenchOptions, Part};
use self::table::Table;

fn main() -> io::Result<()> {
    let options = BenchOptions::parse();
    fs::create_dir_all(&options.out)?;
    let scratch = match &options.dir {
        Some(dir) => Scratch::inside(dir),
        None => Scratch::default(),
    };
    // The database takes long to build, and some parts do not use it.
    let server = LazyCell::new(|| parts::build_database(&scratch, options.data, options.scale));

    let mut tables_as_json = Vec::new();
    for &part in Part::value_variants() {
        if !options.includes(part) {
            continue;
        }
        for table in run_part(part, &options, &server, &scratch) {
            println!("{table}");
            tables_as_json.push(table.to_json());
        }
    }
    write_results(&options, &tables_as_json)
}

/// Only the parts that are handed `server` dereference it, and so cause the database to be built.
fn run_part(part: Part, options: &BenchOptions, server: &impl Deref<Target = Server>, scratch: &Scratch) -> Vec<Table> {
    match part {
        Part::Full => parts::full::run(options, server, scratch),
        Part::Quiet => parts::quiet::run(options, server),
        Part::Eviction => parts::eviction::run(options, server),
        Part::Stall => parts::stall::run(options, scratch),
        Part::Saturation => parts::saturation::run(options, server, scratch),
        Part::Growth => parts::growth::run(options, server, scratch),
        Part::Repository => parts::repository::run(options, server, scratch),
        Part::Incremental => parts::incremental::run(options, server, scratch),
        Part::Wal => parts::wal::run(options, scratch),
        Part::Ageing => parts::ageing::run(options, scratch),
        Part::Traffic => parts::traffic::run(scratch),
        Part::Rotation => parts::rotation::run(scratch),
        Part::Open => parts::open::run(options, scratch),
        Part::Estimate => parts::estimate::run(server, scratch),
        Part::Copy => parts::copy::run(options, server, scratch),
        Part::Operator => parts::operator::run(),
    }
}

/// Writes `results.json`, which holds the tables and says on what kind of machine they were measured.
fn write_results(options: &BenchOptions, tables: &[Value]) -> io::Result<()> {
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let results = json!({"data": format!("{:?}", options.data), "scale": options.scale, "cpus": measure::cpu_count(), "kernel": kernel, "tables": tables});
    let file = options.out.join("results.json");
    fs::write(&file, format!("{results:#}\n"))?;
    println!("Wrote {}", file.display());
    Ok(())
}
