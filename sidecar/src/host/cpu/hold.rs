//! Keeping a CPU ratio in user space, where the cgroup hierarchy cannot.
//!
//! Idle CPU is free to use. On a busy machine this process gets its weight's share of what everyone
//! else uses. `/proc/stat` describes the whole machine even inside an unprivileged container.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

const TICK: Duration = Duration::from_millis(10);
/// `/proc/stat` counts in hundredths of a second, so a shorter window would be mostly noise.
const WINDOW: Duration = Duration::from_millis(250);
/// Left idle, as a fraction of the others' use, so that their wish for more shows up in the next window.
const HEADROOM: f64 = 0.1;
/// So that a backup always ends.
const MIN_CPUS: f64 = 0.05;
/// Copying WAL never pauses, and may take the whole allowance by itself. The readers still get a turn this often.
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// The others are not the database alone, but also its clients and the node's daemons, so the aim is lower.
const MARGIN: f64 = 0.65;
/// With less than this share of the machine left by the others, our threads may wait long for a CPU.
const SATURATED_BELOW: f64 = 0.2;

/// The default holds nothing back.
#[derive(Default)]
pub struct CpuHold(Arc<State>);

#[derive(Default)]
struct State {
    paused: AtomicBool,
    saturated: AtomicBool,
}

impl CpuHold {
    /// Watches the machine until dropped.
    pub fn start(weight: u32) -> Self {
        let state = Arc::<State>::default();
        let watched = Arc::downgrade(&state);
        thread::spawn(move || watch(&watched, f64::from(weight) / 100.0 * MARGIN));
        Self(state)
    }

    pub fn is_pausing(&self) -> bool {
        self.0.paused.load(Relaxed)
    }

    pub fn is_saturated(&self) -> bool {
        self.0.saturated.load(Relaxed)
    }

    /// Call between reads, holding nothing that the database could be waiting for.
    pub fn wait(&self) {
        let started = Instant::now();
        while self.is_pausing() && started.elapsed() < MAX_PAUSE {
            thread::sleep(TICK / 2);
        }
    }
}

/// The CPUs that this process may use next, given how many it, the others and nobody just used.
fn allowance(own: f64, others: f64, idle: f64, ratio: f64) -> f64 {
    (others * ratio).max(own + idle - others * HEADROOM).max(MIN_CPUS)
}

fn watch(state: &Weak<State>, ratio: f64) {
    let Some(mut window) = Sample::now() else { return };
    let (mut allowed, mut debt_seconds) = (None::<f64>, 0.0_f64);
    let (mut last_tick, mut last_own) = (window.at, window.own_seconds);
    while let Some(state) = state.upgrade() {
        thread::sleep(TICK);
        let (now, own_seconds) = (Instant::now(), own_cpu_seconds());
        if let Some(cpus) = allowed {
            let earned = cpus * (now - last_tick).as_secs_f64();
            debt_seconds =
                (debt_seconds + own_seconds - last_own - earned).clamp(-earned, cpus * MAX_PAUSE.as_secs_f64());
            state.paused.store(debt_seconds > earned / 2.0, Relaxed);
        }
        (last_tick, last_own) = (now, own_seconds);
        if now - window.at >= WINDOW
            && let Some(next) = Sample::now()
        {
            let seconds = (next.at - window.at).as_secs_f64();
            let own = (next.own_seconds - window.own_seconds) / seconds;
            let others = ((next.busy_seconds - window.busy_seconds) / seconds - own).max(0.0);
            let idle = (next.idle_seconds - window.idle_seconds) / seconds;
            allowed = Some(allowance(own, others, idle, ratio));
            // A window that ran long means that this very thread was starved, as within a cpuset.
            let starved = next.at - window.at > 2 * WINDOW;
            state.saturated.store(starved || own + idle < (own + idle + others) * SATURATED_BELOW, Relaxed);
            window = next;
        }
    }
}

struct Sample {
    at: Instant,
    own_seconds: f64,
    busy_seconds: f64,
    idle_seconds: f64,
}

impl Sample {
    fn now() -> Option<Self> {
        let stat = std::fs::read_to_string("/proc/stat").ok()?;
        let ticks: Vec<f64> = stat.lines().next()?.split_whitespace().filter_map(|n| n.parse().ok()).collect();
        let [user, nice, system, idle, iowait, irq, softirq, ..] = ticks[..] else { return None };
        let per_second = rustix::param::clock_ticks_per_second() as f64;
        Some(Self {
            at: Instant::now(),
            own_seconds: own_cpu_seconds(),
            busy_seconds: (user + nice + system + irq + softirq) / per_second,
            idle_seconds: (idle + iowait) / per_second,
        })
    }
}

pub fn own_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The worst case: the scheduler gives the backup all that it asks for, and the database the rest.
    fn settle(cpus: f64, database_wants: f64) -> (f64, f64) {
        let mut own = cpus * 0.9;
        for _ in 0..60 {
            let database = database_wants.min(cpus - own);
            own = allowance(own, database, cpus - own - database, 0.25).min(cpus);
        }
        (own, database_wants.min(cpus - own))
    }

    #[test]
    fn a_saturating_database_gets_four_times_the_backups_cpu() {
        let (own, database) = settle(48.0, 48.0);
        assert!((own / database - 0.25).abs() < 0.01, "{own} against {database}");
    }

    #[test]
    fn idle_cpu_is_free_to_use() {
        assert_eq!(settle(48.0, 0.0), (48.0, 0.0));
        let (own, database) = settle(48.0, 16.0);
        assert!(own > 30.0 && database == 16.0, "{own} beside {database}");
    }
}
