//! Compares ways to back up by how they disturb the database, once under reads and once under writes.
//!
//! Each way gets a trial in each round: one backup under a steady load, from the same state of the page cache. The
//! database and the backup share a memory limit that leaves little room beside the cached tables. The repository is in
//! memory, as the nearest thing to a store on another machine.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use tiptoe_e2e::cgroup::Cgroup;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;

use super::trial::{BackupMethod, Latency, Trial};
use crate::chart::{self, Panel, Series};
use crate::load::{POINT_READS, POINT_WRITES, Workload};
use crate::measure::{MIB, bytes_in, cpu_count, server_pids, sync_and_evict, total_bytes};
use crate::options::BenchOptions;
use crate::table::{Reference, Table};

const COLUMNS: [&str; 6] =
    ["p99 ms", "p99 / no backup", "With queueing", "Seconds", "Idle table evicted MiB", "Cache added MiB"];

pub fn run(options: &BenchOptions, server: &Server) -> Vec<Table> {
    let in_memory = Scratch::inside(Path::new("/dev/shm"));
    let idle_table_files = list_files_of(server, "documents");
    let cgroup = Cgroup::new("memory");
    sync_and_evict(&server.dir);
    // The cached tables take a quarter of the database's size, and the repository a fifth.
    let limit_bytes = bytes_in(&server.dir.join("base")) * 0.5 + 300.0 * MIB + 70.0 * MIB * cpu_count() as f64;
    cgroup.limit_memory(limit_bytes as u64);
    cgroup.join(&server_pids(server));

    let experiment = QuietExperiment { options, server, in_memory: &in_memory, idle_table_files };
    vec![experiment.compare_under("reads", POINT_READS), experiment.compare_under("writes", POINT_WRITES)]
}

/// Lists the ways to back up, each with the name of its row. The first is the baseline for the others.
fn list_methods() -> Vec<(&'static str, BackupMethod)> {
    let all = cpu_count();
    let half = all.div_ceil(2);
    // A floor of 100% leaves no room to the governor, which otherwise slows a backup down when the database suffers.
    let ungoverned = |arguments: &str| BackupMethod::Tiptoe { arguments: format!("--floor=100 {arguments}") };
    vec![
        ("no backup", BackupMethod::NoBackup),
        ("pg_basebackup", BackupMethod::Basebackup),
        ("buffered", ungoverned("--io-mode=buffered")),
        (
            "direct 128 KiB, half the readers",
            ungoverned(&format!("--io-mode=direct --read-size=128KiB --readers={half}")),
        ),
        ("direct, all readers", ungoverned(&format!("--io-mode=direct --readers={all}"))),
        ("direct, half the readers", ungoverned(&format!("--io-mode=direct --readers={half}"))),
        ("auto", ungoverned("")),
        ("auto and governor (default)", BackupMethod::Tiptoe { arguments: String::new() }),
    ]
}

struct QuietExperiment<'a> {
    options: &'a BenchOptions,
    server: &'a Server,
    /// This holds the repository and pgbench's log.
    in_memory: &'a Scratch,
    /// These are the files of the table that is cached, and that no query touches.
    idle_table_files: Vec<PathBuf>,
}

/// A trial, and the name of its row in the table and its line in the chart.
struct NamedTrial {
    name: &'static str,
    trial: Trial,
}

impl QuietExperiment<'_> {
    /// Runs every round under a load of `sql`, returns the table, and draws the last round into `LOAD_NAME.svg`.
    fn compare_under(&self, load_name: &str, sql: &str) -> Table {
        // The load uses the first tenth of the accounts.
        let hot_accounts = self.server.sql("SELECT max(aid) / 10 FROM pgbench_accounts").parse().expect("a number");
        let mut workload =
            Workload { server: self.server, scratch: self.in_memory, sql, hot_accounts, transactions_per_second: None };
        self.reset_page_cache();
        let busy_percent = workload.calibrate() * 100.0;
        let rate = workload.transactions_per_second.unwrap_or_default();
        let title = format!("Point {load_name}, {rate:.0} a second, the machine {busy_percent:.0}% busy");
        let mut table = Table::new(title, &COLUMNS, Reference::None);

        for round in 1..=self.options.rounds {
            let trials = self.run_trials(&workload);
            let baseline = &trials[0].trial;
            for NamedTrial { name, trial } in &trials {
                table.add(name, &compare_with_baseline(trial, baseline));
            }
            if round == self.options.rounds {
                let chart_file = self.options.out.join(format!("{load_name}.svg"));
                fs::write(chart_file, draw_chart(&trials)).expect("room for the chart");
            }
        }
        table
    }

    /// Runs one trial of each way to back up.
    fn run_trials(&self, workload: &Workload) -> Vec<NamedTrial> {
        let repository = self.in_memory.path("repository");
        let mut trials = Vec::new();
        for (name, method) in list_methods() {
            self.reset_page_cache();
            let trial = Trial::run(workload, &method, &self.idle_table_files, &repository);
            trials.push(NamedTrial { name, trial });
        }
        trials
    }

    /// Leaves only the idle table in the cache, and a little more of the accounts than the load uses.
    fn reset_page_cache(&self) {
        self.server.sql("CHECKPOINT");
        sync_and_evict(&self.server.dir);
        read_into_cache(&self.idle_table_files, 1.0);
        for hot_relation in ["pgbench_accounts", "pgbench_accounts_pkey"] {
            read_into_cache(&list_files_of(self.server, hot_relation), 0.11);
        }
    }
}

/// Returns a value for each of [`COLUMNS`].
fn compare_with_baseline(trial: &Trial, baseline: &Trial) -> [f64; 6] {
    // Both are taken over equal times, or a long backup would dilute the checkpoint that every trial starts with.
    let p99_millis = |of: &Trial, latency| of.p99_millis(0.0..trial.seconds, latency);
    let ratio = |latency| p99_millis(trial, latency) / p99_millis(baseline, latency);
    [
        p99_millis(trial, Latency::SinceSent),
        ratio(Latency::SinceSent),
        ratio(Latency::SinceDue),
        trial.seconds,
        trial.idle_table_evicted_mib(),
        trial.cache_added_mib,
    ]
}

fn draw_chart(trials: &[NamedTrial]) -> String {
    let mut latency = Panel { title: "Query p99, ms", lines: Vec::new() };
    let mut cache = Panel { title: "Idle table in the page cache, MiB", lines: Vec::new() };
    for NamedTrial { name, trial } in trials {
        latency.lines.push(Series { name, points: trial.p99_over_time() });
        cache.lines.push(Series { name, points: trial.idle_table_cached_mib.clone() });
    }
    chart::draw(&[latency, cache])
}

/// Lists the files of a table or an index in order. PostgreSQL starts a new one, with the next suffix, after each GiB.
fn list_files_of(server: &Server, relation: &str) -> Vec<PathBuf> {
    let first_file = server.file_of(relation);
    let mut files = vec![first_file.clone()];
    let later_files = (1_u32..).map(|suffix| first_file.with_extension(suffix.to_string()));
    files.extend(later_files.take_while(|file| file.exists()));
    files
}

/// Reads the first `share` of the files' bytes, from 0.0 to 1.0, so that they are in the page cache.
fn read_into_cache(files: &[PathBuf], share: f64) {
    let mut bytes_left = (total_bytes(files) as f64 * share) as u64;
    for path in files {
        let file = File::open(path).expect("a table's file");
        let mut reader = BufReader::with_capacity(8 << 20, file.take(bytes_left));
        bytes_left -= io::copy(&mut reader, &mut io::sink()).expect("a table's file");
    }
}
