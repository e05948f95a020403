//! Puts a load of queries on the database with pgbench, and reports the latency of each transaction.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;
use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;

use crate::measure::{cpu_count, machine_busy_seconds};

/// This is pgbench's select-only transaction.
pub const POINT_READS: &str = "SELECT abalance FROM pgbench_accounts WHERE aid = :aid;";
/// This is pgbench's simple-update transaction.
pub const POINT_WRITES: &str = "BEGIN;
    UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;
    SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
    INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (1, 1, :aid, 1, CURRENT_TIMESTAMP);
    END;";

/// Calibrating aims at keeping this share of the machine's CPUs busy.
const TARGET_BUSY_SHARE: f64 = 1.0 / 3.0;
const CALIBRATION_STEPS: usize = 4;
const CALIBRATION_STEP_TIME: Duration = Duration::from_secs(2);

/// Returns the time by the clock that pgbench uses in its log.
pub fn unix_seconds_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("after 1970").as_secs_f64()
}

/// Describes a load, which can be started many times.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub server: &'a Server,
    /// This holds pgbench's script and its log. If there is a log it should be in memory, to cost the device nothing.
    pub scratch: &'a Scratch,
    /// In this transaction, `:aid` is a random account.
    pub sql: &'a str,
    /// The account is always among the first so many.
    pub hot_accounts: u64,
    /// With `None`, pgbench runs as many as it can, and keeps no log.
    pub transactions_per_second: Option<f64>,
}

impl Workload<'_> {
    pub fn start(&self) -> RunningLoad {
        let script_file = self.scratch.path("script.sql");
        let script = format!("\\set aid random(1, {})\n{}", self.hot_accounts, self.sql);
        fs::write(&script_file, script).expect("room in scratch");

        let mut command = self.server.tool("pgbench");
        command.args(["--no-vacuum", "--protocol=prepared", "--time=86400", &format!("--client={}", 4 * cpu_count())]);
        command.arg("--file").arg(script_file);
        if let Some(rate) = self.transactions_per_second {
            command.args([&format!("--rate={rate}"), "--log", "--log-prefix"]).arg(self.scratch.path("log"));
        } else {
            command.arg(format!("--jobs={}", cpu_count()));
        }
        let mut pgbench = command.start();
        let log_file = self.scratch.path(&format!("log.{}", pgbench.child().id()));
        RunningLoad { pgbench, log_file }
    }

    /// Sets the rate at which the load keeps about a third of the machine busy, and returns the share that it does.
    pub fn calibrate(&mut self) -> f64 {
        let mut rate = 500.0 * cpu_count() as f64;
        let mut busy_share = TARGET_BUSY_SHARE;
        for _ in 0..CALIBRATION_STEPS {
            rate *= TARGET_BUSY_SHARE / busy_share;
            self.transactions_per_second = Some(rate);

            let load = self.start();
            let busy_seconds_before = machine_busy_seconds();
            let started = Instant::now();
            std::thread::sleep(CALIBRATION_STEP_TIME);
            let seconds = started.elapsed().as_secs_f64();
            busy_share = (machine_busy_seconds() - busy_seconds_before) / seconds / cpu_count() as f64;

            // Where commits wait for the device, the rate that was asked for may be out of reach.
            let reached_rate = load.stop().len() as f64 / seconds;
            rate = rate.min(reached_rate * 1.05);
        }
        busy_share
    }
}

/// A running pgbench, which is killed when dropped.
pub struct RunningLoad {
    pgbench: Running,
    log_file: PathBuf,
}

impl RunningLoad {
    /// Stops pgbench, and returns the transactions in its log.
    pub fn stop(mut self) -> Vec<Transaction> {
        // This is the signal of pgbench's own timer, upon which it ends in good order.
        self.pgbench.signal(Signal::ALARM);
        self.pgbench.finish().ok();
        let log = fs::read_to_string(&self.log_file).unwrap_or_default();
        fs::remove_file(&self.log_file).ok();
        log.lines().filter_map(Transaction::parse_log_line).collect()
    }
}

pub struct Transaction {
    /// When it ended, in seconds. pgbench counts them from 1970.
    pub end_second: f64,
    /// The latency from when it was sent.
    pub millis_since_sent: f64,
    /// The latency from when it was due, so that a stall also counts for all that queued behind it.
    pub millis_since_due: f64,
}

impl Transaction {
    /// Returns `None` for a line that does not have the seven numbers of a finished transaction.
    fn parse_log_line(line: &str) -> Option<Self> {
        let numbers: Vec<f64> = line.split(' ').flat_map(str::parse).collect();
        let [_client, _number, latency_micros, _script, end_whole_second, end_micros, lag_micros] = numbers[..] else {
            return None;
        };
        Some(Self {
            end_second: end_whole_second + end_micros / 1e6,
            millis_since_sent: (latency_micros - lag_micros) / 1e3,
            millis_since_due: latency_micros / 1e3,
        })
    }
}
