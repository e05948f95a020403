//! Wall time, CPU time and sizes.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use tiptoe_e2e::command::{Outcome, Run};
use tiptoe_e2e::files::{beneath, evict};
use tiptoe_e2e::postgres::Server;

pub const MB: f64 = 1e6;
pub const MIB: f64 = 1_048_576.0;

pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn seconds(ticks: f64) -> f64 {
    ticks / rustix::param::clock_ticks_per_second() as f64
}

/// A process's own CPU seconds, and those of the children that it has waited for.
pub fn process_seconds(pid: &str) -> (f64, f64) {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields: Vec<f64> =
        stat.rsplit(')').next().unwrap_or_default().split(' ').skip(12).take(4).flat_map(str::parse).collect();
    (seconds(fields.iter().take(2).sum()), seconds(fields.iter().skip(2).sum()))
}

/// A line of the process's status, such as `VmRSS`.
pub fn memory_mib(pid: &str, name: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("a running process");
    let kib = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1)?.parse::<f64>().ok());
    kib.expect(name) / 1024.0
}

pub fn machine_busy_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").expect("Linux");
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(7).flat_map(str::parse).collect();
    seconds(ticks.iter().sum::<f64>() - ticks[3] - ticks[4])
}

/// The postmaster, then its children.
pub fn server_pids(server: &Server) -> Vec<String> {
    let pid_file = fs::read_to_string(server.dir.join("postmaster.pid")).expect("a running server");
    let postmaster = pid_file.lines().next().unwrap_or_default();
    let children = Command::new("pgrep").args(["--parent", postmaster]).text();
    [postmaster].into_iter().chain(children.lines()).map(str::to_owned).collect()
}

pub fn server_seconds(server: &Server) -> f64 {
    server_pids(server).iter().map(|pid| process_seconds(pid)).map(|(own, reaped)| own + reaped).sum()
}

pub struct Cost {
    pub wall: f64,
    /// With the server's, which does pg_basebackup's work. MinIO's is left out.
    pub cpu: f64,
    pub own_cpu: f64,
    pub outcome: Outcome,
}

pub fn cost(server: &Server, command: &mut Command) -> Cost {
    let (server_before, before, started) = (server_seconds(server), process_seconds("self").1, Instant::now());
    let outcome = command.outcome().ok();
    let (wall, own) = (started.elapsed().as_secs_f64(), process_seconds("self").1 - before);
    Cost { wall, cpu: own + server_seconds(server) - server_before, own_cpu: own, outcome }
}

impl Cost {
    /// A field of tiptoe's result.
    pub fn result(&self, pointer: &str) -> f64 {
        self.outcome.last_json().pointer(pointer).and_then(serde_json::Value::as_f64).expect(pointer)
    }

    /// By tiptoe, WAL aside.
    pub fn stored_mb(&self) -> f64 {
        (self.result("/storedBytes") - self.result("/walStoredBytes")) / MB
    }
}

pub fn bytes_in(dir: &Path) -> f64 {
    beneath(dir).iter().map(|file| file.metadata().map_or(0, |metadata| metadata.len())).sum::<u64>() as f64
}

/// Leaves nothing of `dir` in the cache, and nothing of anything waiting to be written.
pub fn chill(dir: &Path) {
    Command::new("sync").arg("-f").arg(dir).text();
    evict(&beneath(dir));
}

pub fn remove(dir: &Path) {
    if dir.exists() {
        fs::remove_dir_all(dir).expect("our own directory");
    }
}
