//! Reads the CPU time and the memory of processes, and of the whole machine, from `/proc`.

use std::fs;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::postgres::Server;

/// Returns how many CPUs this process may use.
pub fn cpu_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The CPU time, in user and kernel mode together, that a process has used since it started.
pub struct CpuTime {
    pub own_seconds: f64,
    /// The time of the children that have ended, and that the process has waited for.
    pub reaped_children_seconds: f64,
}

/// `pid` may be `self`. A process that has ended counts as having used no time.
pub fn process_cpu_time(pid: &str) -> CpuTime {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    // The program's name, in parentheses, may hold spaces, so the fields are counted from its end.
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    // These four fields are utime, stime, cutime and cstime.
    let ticks: Vec<f64> = after_name.split(' ').skip(12).take(4).flat_map(str::parse).collect();
    CpuTime {
        own_seconds: ticks_to_seconds(ticks.iter().take(2).sum()),
        reaped_children_seconds: ticks_to_seconds(ticks.iter().skip(2).sum()),
    }
}

/// Returns the most memory that the process has ever had resident.
pub fn peak_memory_mib(pid: &str) -> f64 {
    read_status_mib(pid, "VmHWM")
}

pub fn resident_memory_mib(pid: &str) -> f64 {
    read_status_mib(pid, "VmRSS")
}

/// Reads a line of the process's status that has the form `VmRSS:  1234 kB`.
fn read_status_mib(pid: &str, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("a running process");
    let after_field = status.lines().find_map(|line| line.strip_prefix(field)).expect(field);
    let kib: f64 = after_field.split_whitespace().nth(1).and_then(|number| number.parse().ok()).expect(field);
    kib / 1024.0
}

/// Returns the time that all CPUs together have spent working since the machine started.
pub fn machine_busy_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").expect("Linux");
    // These seven fields are user, nice, system, idle, iowait, irq and softirq.
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(7).flat_map(str::parse).collect();
    let idle = ticks[3];
    let iowait = ticks[4];
    ticks_to_seconds(ticks.iter().sum::<f64>() - idle - iowait)
}

/// Lists the postmaster, and then its children.
pub fn server_pids(server: &Server) -> Vec<String> {
    let pid_file = fs::read_to_string(server.dir.join("postmaster.pid")).expect("a running server");
    let postmaster = pid_file.lines().next().unwrap_or_default();
    let children = Command::new("pgrep").args(["--parent", postmaster]).text();
    let mut pids = vec![postmaster.to_owned()];
    pids.extend(children.lines().map(str::to_owned));
    pids
}

/// Returns the CPU time of all the server's processes, including those that have ended.
pub fn server_cpu_seconds(server: &Server) -> f64 {
    let pids = server_pids(server);
    pids.iter().map(|pid| process_cpu_time(pid)).map(|time| time.own_seconds + time.reaped_children_seconds).sum()
}

fn ticks_to_seconds(ticks: f64) -> f64 {
    ticks / rustix::param::clock_ticks_per_second() as f64
}
