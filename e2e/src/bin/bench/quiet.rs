//! What the database feels: query latency, and the fate of a cached table that nobody is using.
//!
//! Database and backup share a memory limit that leaves little room beside the cached tables. The
//! repository is in memory, as the nearest thing to a store on another machine.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, beneath, cached_bytes};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::Options;
use crate::chart::{self, Series};
use crate::contenders::{Contender, Store};
use crate::load::{READS, Transaction, WRITES, Workload, now};
use crate::measure::{MIB, bytes_in, chill, cpus, remove, server_pids};
use crate::table::{Reference, Table, percentile};
use tiptoe_e2e::cgroup::Cgroup;

const LEAD_IN: Duration = Duration::from_secs(2);
const NO_BACKUP_SECONDS: f64 = 25.0;
const STEP_SECONDS: f64 = 0.5;

type Pick = fn(&Transaction) -> f64;
const SENT: Pick = |transaction| transaction.millis;
const DUE: Pick = |transaction| transaction.millis_with_queue;

enum Arm {
    NoBackup,
    Basebackup,
    Tiptoe(String),
}

fn arms() -> Vec<(&'static str, Arm)> {
    let (all, half) = (cpus(), cpus().div_ceil(2));
    let ungoverned = |arguments: String| Arm::Tiptoe(format!("--floor=100 {arguments}"));
    vec![
        ("no backup", Arm::NoBackup),
        ("pg_basebackup", Arm::Basebackup),
        ("buffered", ungoverned("--io-mode=buffered".into())),
        (
            "direct 128 KiB, half the readers",
            ungoverned(format!("--io-mode=direct --read-size=128KiB --readers={half}")),
        ),
        ("direct, all readers", ungoverned(format!("--io-mode=direct --readers={all}"))),
        ("direct, half the readers", ungoverned(format!("--io-mode=direct --readers={half}"))),
        ("auto", ungoverned(String::new())),
        ("auto and governor (default)", Arm::Tiptoe(String::new())),
    ]
}

/// A relation's segments.
fn segments(server: &Server, relation: &str) -> Vec<PathBuf> {
    let first = server.file_of(relation);
    let later = (1..).map(|number: u32| first.with_extension(number.to_string())).take_while(|file| file.exists());
    [first.clone()].into_iter().chain(later).collect()
}

/// Reads the first `share` of the files' bytes into the cache.
fn warm(files: &[PathBuf], share: f64) {
    let mut left = (files.iter().map(|file| file.metadata().map_or(0, |m| m.len())).sum::<u64>() as f64 * share) as u64;
    for file in files {
        left -= File::open(file)
            .and_then(|file| io::copy(&mut io::BufReader::with_capacity(8 << 20, file.take(left)), &mut io::sink()))
            .expect("a table's file");
    }
}

pub fn run(options: &Options, server: &Server) -> Vec<Table> {
    let (memory, base) = (Scratch::inside(Path::new("/dev/shm")), server.dir.join("base"));
    let (idle, cgroup) = (segments(server, "documents"), Cgroup::new("memory"));
    chill(&server.dir);
    // The cached tables take a quarter of the database, and the repository a fifth.
    cgroup.limit_memory((bytes_in(&base) * 0.5 + 300.0 * MIB + 70.0 * MIB * cpus() as f64) as u64);
    cgroup.join(&server_pids(server));
    let prepare = || {
        server.sql("CHECKPOINT");
        chill(&server.dir);
        warm(&idle, 1.0);
        ["pgbench_accounts", "pgbench_accounts_pkey"].iter().for_each(|hot| warm(&segments(server, hot), 0.11));
    };

    let experiment = |(name, sql): (&str, &str)| {
        let mut workload =
            Workload { server, scratch: &memory, sql, hot_accounts: u64::from(options.scale) * 10_000, rate: None };
        prepare();
        let (busy, rate) = (workload.calibrate() * 100.0, workload.rate.unwrap_or_default());
        let title = format!("Point {name}, {rate:.0} a second, the machine {busy:.0}% busy");
        let columns =
            ["p99 ms", "p99 / no backup", "With queueing", "Seconds", "Idle table evicted MiB", "Cache added MiB"];
        let (mut table, mut latency_lines, mut cache_lines) =
            (Table::new(title, &columns, Reference::None), vec![], vec![]);
        for round in 0..options.rounds {
            let trial = |(name, arm)| {
                prepare();
                (name, Trial::run(&workload, &arm, &idle, &memory.path("repository")))
            };
            let trials: Vec<_> = arms().into_iter().map(trial).collect();
            for (name, trial) in &trials {
                // Over equal times, or a long backup would dilute the checkpoint that all of them start with.
                let p99 = |of: &Trial, pick| of.p99_between(0.0, trial.seconds, pick);
                let ratio = |pick| p99(trial, pick) / p99(&trials[0].1, pick);
                let evicted = trial.idle_cached[0].1 - trial.idle_cached[trial.idle_cached.len() - 1].1;
                table.add(name, &[p99(trial, SENT), ratio(SENT), ratio(DUE), trial.seconds, evicted, trial.added_mib]);
                if round + 1 == options.rounds {
                    latency_lines.push(Series { name, points: trial.p99_over_time() });
                    cache_lines.push(Series { name, points: trial.idle_cached.clone() });
                }
            }
        }
        let panels = [("Query p99, ms", &latency_lines[..]), ("Idle table in the page cache, MiB", &cache_lines[..])];
        std::fs::write(options.out.join(format!("{name}.svg")), chart::draw(&panels)).expect("room for the chart");
        table
    };
    [("reads", READS), ("writes", WRITES)].map(experiment).into()
}

/// Times count from the start of the backup.
struct Trial {
    seconds: f64,
    transactions: Vec<Transaction>,
    idle_cached: Vec<(f64, f64)>,
    /// To the data directory's files, the idle table aside.
    added_mib: f64,
}

impl Trial {
    fn run(workload: &Workload, arm: &Arm, idle: &[PathBuf], repository: &Path) -> Self {
        let server = workload.server;
        let others: Vec<_> =
            beneath(&server.dir.join("base")).into_iter().filter(|file| !idle.contains(file)).collect();
        let others_before = cached_bytes(&others) as f64;
        let load = workload.start();
        std::thread::sleep(LEAD_IN);
        let mut idle_cached = vec![(0.0, cached_bytes(idle) as f64 / MIB)];
        let started = now();
        let mut backup = match arm {
            // Every backup starts with one, and the full-page writes after it are no tool's fault.
            Arm::NoBackup => server
                .tool("psql")
                .args(["--command=CHECKPOINT", &format!("--command=SELECT pg_sleep({NO_BACKUP_SECONDS})")])
                .start(),
            Arm::Basebackup => {
                Contender::Basebackup.backup(server, Store::Directory(repository)).expect("a directory").start()
            }
            Arm::Tiptoe(arguments) => {
                Tiptoe::new(repository).login(server).backup(&server.dir).args(arguments.split_whitespace()).start()
            }
        };
        // Counting cached pages takes CPU that the queries would miss, so it is done sparingly.
        while backup.is_alive() {
            std::thread::sleep(Duration::from_millis(50));
            if now() - started >= idle_cached.len() as f64 {
                idle_cached.push((now() - started, cached_bytes(idle) as f64 / MIB));
            }
        }
        let seconds = now() - started;
        // Which cgroup or priority it got bears on every figure.
        let output = backup.finish().ok().stdout;
        output.split('"').filter(|text| text.starts_with("CPU: ")).for_each(|means| eprintln!("  {means}"));
        let transactions =
            load.stop().into_iter().map(|one| Transaction { ended: one.ended - started, ..one }).collect();
        idle_cached.push((seconds, cached_bytes(idle) as f64 / MIB));
        let added_mib = (cached_bytes(&others) as f64 - others_before) / MIB;
        remove(repository);
        Self { seconds, transactions, idle_cached, added_mib }
    }

    fn p99_between(&self, from: f64, to: f64, pick: Pick) -> f64 {
        let mut millis: Vec<f64> =
            self.transactions.iter().filter(|one| (from..to).contains(&one.ended)).map(pick).collect();
        millis.sort_by(f64::total_cmp);
        percentile(&millis, 0.99)
    }

    fn p99_over_time(&self) -> Vec<(f64, f64)> {
        let starts = (-3..).map(|step| f64::from(step) * STEP_SECONDS).take_while(|start| *start < self.seconds);
        starts.map(|start| (start + STEP_SECONDS / 2.0, self.p99_between(start, start + STEP_SECONDS, SENT))).collect()
    }
}
