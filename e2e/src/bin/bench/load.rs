//! Queries on the first tenth of the accounts, with each one's latency.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;
use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;

use crate::measure::{cpus, machine_busy_seconds};

pub const READS: &str = "SELECT abalance FROM pgbench_accounts WHERE aid = :aid;";
/// pgbench's simple-update transaction.
pub const WRITES: &str = "BEGIN;
    UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;
    SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
    INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (1, 1, :aid, 1, CURRENT_TIMESTAMP);
    END;";

pub fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("after 1970").as_secs_f64()
}

#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub server: &'a Server,
    /// In memory, so that the log costs the device nothing.
    pub scratch: &'a Scratch,
    pub sql: &'a str,
    pub hot_accounts: u64,
    /// Transactions a second; `None` for as many as possible.
    pub rate: Option<f64>,
}

pub struct Transaction {
    pub ended: f64,
    /// From being sent.
    pub millis: f64,
    /// From being due, so a stall also counts for all that queued behind it.
    pub millis_with_queue: f64,
}

pub struct Load {
    pgbench: Running,
    log: PathBuf,
}

impl Workload<'_> {
    pub fn start(&self) -> Load {
        let script = self.scratch.path("script.sql");
        fs::write(&script, format!("\\set aid random(1, {})\n{}", self.hot_accounts, self.sql))
            .expect("room in scratch");
        let mut command = self.server.tool("pgbench");
        command
            .args(["--no-vacuum", "--protocol=prepared", "--time=86400", &format!("--client={}", 4 * cpus()), "--file"])
            .arg(script);
        if let Some(rate) = self.rate {
            command.args([&format!("--rate={rate}"), "--log", "--log-prefix"]).arg(self.scratch.path("log"));
        } else {
            command.arg(format!("--jobs={}", cpus()));
        }
        let mut pgbench = command.start();
        Load { log: self.scratch.path(&format!("log.{}", pgbench.child().id())), pgbench }
    }

    /// Finds the rate that keeps a third of the machine busy, and returns the share that it does.
    pub fn calibrate(&mut self) -> f64 {
        let (mut rate, mut share) = (500.0 * cpus() as f64, 1.0 / 3.0);
        for _ in 0..4 {
            rate *= 1.0 / 3.0 / share;
            self.rate = Some(rate);
            let (load, before, started) = (self.start(), machine_busy_seconds(), Instant::now());
            std::thread::sleep(Duration::from_secs(2));
            let seconds = started.elapsed().as_secs_f64();
            share = (machine_busy_seconds() - before) / seconds / cpus() as f64;
            // Where commits wait for the device, the rate asked for may be out of reach.
            rate = rate.min(load.stop().len() as f64 / seconds * 1.05);
        }
        share
    }
}

impl Load {
    pub fn stop(mut self) -> Vec<Transaction> {
        // Its own timer's signal, upon which it ends in good order.
        self.pgbench.signal(Signal::ALARM);
        self.pgbench.finish().ok();
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        fs::remove_file(&self.log).ok();
        let sample = |line: &str| match line.split(' ').flat_map(str::parse).collect::<Vec<f64>>()[..] {
            [_, _, micros, _, second, fraction, lag] => Some(Transaction {
                ended: second + fraction / 1e6,
                millis: (micros - lag) / 1e3,
                millis_with_queue: micros / 1e3,
            }),
            _ => None,
        };
        log.lines().filter_map(sample).collect()
    }
}
