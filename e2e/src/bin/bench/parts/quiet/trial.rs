//! A trial is several backups of one kind under a steady load. Each is followed by an equally long wait, and those waits
//! are the baseline. They take turns because the machine's own latency drifts from one second to the next.

use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::contenders::discarding_basebackup_command;
use crate::load::{Transaction, Workload, unix_seconds_now};
use crate::measure::remove_dir;
use crate::table::percentile;

/// The load runs for this long before the first backup, so that what it uses is cached.
const LEAD_IN: Duration = Duration::from_secs(2);

pub enum BackupMethod {
    /// This only makes a checkpoint and waits, as the baseline does. It shows how far chance moves a ratio.
    NoBackup {
        seconds: f64,
    },
    Basebackup,
    /// The further arguments of `tiptoe backup` are separated by spaces.
    Tiptoe {
        arguments: String,
    },
}

impl BackupMethod {
    /// Backs up into `repository`, removes that again, and returns when the backup ran, in seconds since 1970.
    pub fn run(&self, server: &Server, repository: &Path) -> Range<f64> {
        let start_second = unix_seconds_now();
        self.command(server, repository).text();
        let end_second = unix_seconds_now();
        remove_dir(repository);
        start_second..end_second
    }

    fn command(&self, server: &Server, repository: &Path) -> Command {
        match self {
            Self::NoBackup { seconds } => {
                // Every backup starts with a checkpoint, and the full-page writes after it are no tool's fault.
                let mut psql = server.tool("psql");
                psql.args(["--command=CHECKPOINT", &format!("--command=SELECT pg_sleep({seconds})")]);
                psql
            }
            Self::Basebackup => discarding_basebackup_command(server),
            Self::Tiptoe { arguments } => {
                let mut backup = Tiptoe::new(repository).login(server).backup(&server.dir);
                backup.args(arguments.split_whitespace());
                backup
            }
        }
    }
}

/// The 99th percentile of the transactions in some stretches of time.
pub struct TailLatency {
    pub millis_since_sent: f64,
    /// This includes the time for which a transaction queued behind earlier ones.
    pub millis_since_due: f64,
}

impl TailLatency {
    fn during(periods: &[Range<f64>], transactions: &[Transaction]) -> Self {
        let is_within =
            |transaction: &&Transaction| periods.iter().any(|period| period.contains(&transaction.end_second));
        let p99_of = |latency: fn(&Transaction) -> f64| {
            let mut millis: Vec<f64> = transactions.iter().filter(is_within).map(latency).collect();
            millis.sort_by(f64::total_cmp);
            percentile(&millis, 0.99)
        };
        Self {
            millis_since_sent: p99_of(|transaction| transaction.millis_since_sent),
            millis_since_due: p99_of(|transaction| transaction.millis_since_due),
        }
    }
}

pub struct Trial {
    /// The mean time that a backup took.
    pub seconds: f64,
    pub with_backup: TailLatency,
    pub baseline: TailLatency,
}

impl Trial {
    /// `clear_cache` runs before each backup, since some fill the page cache and would speed the next one up. It runs
    /// before each wait too, so that the two start alike.
    pub fn run(workload: &Workload, method: &BackupMethod, backups: u32, clear_cache: impl Fn()) -> Self {
        let repository = &workload.scratch.path("repository");
        let mut backup_periods = Vec::new();
        let mut baseline_periods = Vec::new();
        let mut total_seconds = 0.0;
        let load = workload.start();
        sleep(LEAD_IN);
        for _ in 0..backups {
            clear_cache();
            let period = method.run(workload.server, repository);
            let seconds = period.end - period.start;
            total_seconds += seconds;
            backup_periods.push(period);
            clear_cache();
            baseline_periods.push(BackupMethod::NoBackup { seconds }.run(workload.server, repository));
        }
        let transactions = load.stop();
        Self {
            seconds: total_seconds / f64::from(backups),
            with_backup: TailLatency::during(&backup_periods, &transactions),
            baseline: TailLatency::during(&baseline_periods, &transactions),
        }
    }
}
