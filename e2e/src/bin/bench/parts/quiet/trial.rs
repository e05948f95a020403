//! A trial is one backup under a steady load. It records each query's latency, and what the page cache gains and loses.
//!
//! The "idle table" is one that is cached at the start and that no query touches, so it is the first to be evicted.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::files::{beneath, cached_bytes};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::chart::Point;
use crate::contenders::basebackup_command;
use crate::load::{Transaction, Workload, unix_seconds_now};
use crate::measure::{MIB, remove_dir};
use crate::options::Compression;
use crate::table::percentile;

/// The load runs for this long before the backup starts.
const LEAD_IN: Duration = Duration::from_secs(2);
const NO_BACKUP_SECONDS: f64 = 25.0;
/// Each point in the chart of latencies covers this much time.
const CHART_STEP_SECONDS: f64 = 0.5;

pub enum BackupMethod {
    /// This is the baseline, in which there is only a checkpoint and a wait.
    NoBackup,
    Basebackup,
    /// The further arguments of `tiptoe backup` are separated by spaces.
    Tiptoe {
        arguments: String,
    },
}

impl BackupMethod {
    fn start(&self, server: &Server, repository: &Path) -> Running {
        match self {
            Self::NoBackup => {
                // Every backup starts with a checkpoint, and the full-page writes after it are no tool's fault.
                let wait = format!("--command=SELECT pg_sleep({NO_BACKUP_SECONDS})");
                server.tool("psql").args(["--command=CHECKPOINT", &wait]).start()
            }
            Self::Basebackup => basebackup_command(server, Compression::Lz4, repository).start(),
            Self::Tiptoe { arguments } => {
                Tiptoe::new(repository).login(server).backup(&server.dir).args(arguments.split_whitespace()).start()
            }
        }
    }
}

/// From when a transaction's latency counts.
#[derive(Clone, Copy)]
pub enum Latency {
    SinceSent,
    /// This includes the time for which the transaction queued behind earlier ones.
    SinceDue,
}

impl Latency {
    fn millis_of(self, transaction: &Transaction) -> f64 {
        match self {
            Self::SinceSent => transaction.millis_since_sent,
            Self::SinceDue => transaction.millis_since_due,
        }
    }
}

/// What a trial has recorded. All its times count from the start of the backup.
pub struct Trial {
    /// How long the backup took.
    pub seconds: f64,
    transactions: Vec<Transaction>,
    /// How much of the idle table was cached: at the start, about once a second, and at the end.
    pub idle_table_cached_mib: Vec<Point>,
    /// How much more of the other tables and indexes was cached at the end than at the start.
    pub cache_added_mib: f64,
}

impl Trial {
    /// Starts the load, backs up into `repository`, stops the load, and removes the repository.
    pub fn run(workload: &Workload, method: &BackupMethod, idle_table_files: &[PathBuf], repository: &Path) -> Self {
        let mut other_files = beneath(&workload.server.dir.join("base"));
        other_files.retain(|file| !idle_table_files.contains(file));
        let others_cached_before_mib = cached_mib(&other_files);
        let load = workload.start();
        sleep(LEAD_IN);

        let mut idle_table_cached_mib = vec![Point { second: 0.0, value: cached_mib(idle_table_files) }];
        let start_second = unix_seconds_now();
        let seconds_so_far = || unix_seconds_now() - start_second;
        let mut backup = method.start(workload.server, repository);
        while backup.is_alive() {
            sleep(Duration::from_millis(50));
            // Counting cached pages takes CPU that the queries would miss, so it is done only once a second.
            if seconds_so_far() >= idle_table_cached_mib.len() as f64 {
                idle_table_cached_mib.push(Point { second: seconds_so_far(), value: cached_mib(idle_table_files) });
            }
        }
        let seconds = seconds_so_far();
        log_cpu_control(&backup.finish().ok().stdout);

        let mut transactions = load.stop();
        for transaction in &mut transactions {
            transaction.end_second -= start_second;
        }
        idle_table_cached_mib.push(Point { second: seconds, value: cached_mib(idle_table_files) });
        let cache_added_mib = cached_mib(&other_files) - others_cached_before_mib;
        remove_dir(repository);
        Self { seconds, transactions, idle_table_cached_mib, cache_added_mib }
    }

    pub fn idle_table_evicted_mib(&self) -> f64 {
        let samples = &self.idle_table_cached_mib;
        samples[0].value - samples[samples.len() - 1].value
    }

    /// Returns the 99th percentile of the transactions that ended within `seconds`, or NaN if none did.
    pub fn p99_millis(&self, seconds: Range<f64>, latency: Latency) -> f64 {
        let in_range = self.transactions.iter().filter(|transaction| seconds.contains(&transaction.end_second));
        let mut millis: Vec<f64> = in_range.map(|transaction| latency.millis_of(transaction)).collect();
        millis.sort_by(f64::total_cmp);
        percentile(&millis, 0.99)
    }

    /// Returns the 99th percentile for each step of the chart, from three steps before the backup to its end.
    pub fn p99_over_time(&self) -> Vec<Point> {
        let step_starts = (-3..).map(|step| f64::from(step) * CHART_STEP_SECONDS);
        let mut points = Vec::new();
        for start in step_starts.take_while(|start| *start < self.seconds) {
            let value = self.p99_millis(start..start + CHART_STEP_SECONDS, Latency::SinceSent);
            points.push(Point { second: start + CHART_STEP_SECONDS / 2.0, value });
        }
        points
    }
}

fn cached_mib(files: &[PathBuf]) -> f64 {
    cached_bytes(files) as f64 / MIB
}

/// Logs what tiptoe's JSON output says of the cgroup or the priority that it got, since that bears on every figure.
fn log_cpu_control(backup_output: &str) {
    for text in backup_output.split('"') {
        if text.starts_with("CPU: ") {
            eprintln!("  {text}");
        }
    }
}
