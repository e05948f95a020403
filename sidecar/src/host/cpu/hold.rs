//! Keeps a backup to its share of the CPUs by pausing its readers, which works where cgroup weights cannot.
//!
//! Idle CPU is free to use. On a busy machine this process gets its weight's share of what everyone else uses.
//! `/proc/stat` describes the whole machine even inside an unprivileged container.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use procfs::{CurrentSI, KernelStats};
use rustix::time::{ClockId, clock_gettime};

/// This process's own use is compared with its allowance this often.
const TICK: Duration = Duration::from_millis(10);
/// The allowance is set this often. `/proc/stat` counts in hundredths of a second, so less would be mostly noise.
const MEASURING_PERIOD: Duration = Duration::from_millis(250);
/// This fraction of the others' use is left idle, so that their wish for more shows up in the next period.
const HEADROOM: f64 = 0.1;
/// The allowance never falls below this, so that a backup always ends.
const MIN_CPUS: f64 = 0.05;
/// Copying WAL never pauses, and may take the whole allowance by itself. The readers still get to read this often.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// The others are not the database alone, but also its clients and the node's daemons, so the aim is lower.
const MARGIN: f64 = 0.65;
/// With less than this share of the machine left by the others, our threads may wait long for a CPU.
const SATURATED_BELOW: f64 = 0.2;

/// Tells readers when to pause. The default never does.
#[derive(Default)]
pub struct CpuHold(Arc<HoldFlags>);

/// The watching thread writes these, and the readers read them.
#[derive(Default)]
struct HoldFlags {
    is_pausing: AtomicBool,
    is_saturated: AtomicBool,
    /// This is `None` until the machine has been measured.
    spare_cpus: Mutex<Option<f64>>,
}

impl CpuHold {
    /// Starts a thread that watches the machine until the hold is dropped. `weight` stands against the others' 100.
    pub fn start(weight: u32) -> Self {
        let flags = Arc::<HoldFlags>::default();
        let watched = Arc::downgrade(&flags);
        let ratio = f64::from(weight) / 100.0 * MARGIN;
        thread::spawn(move || watch_machine(&watched, ratio));
        Self(flags)
    }

    pub fn is_pausing(&self) -> bool {
        self.0.is_pausing.load(Relaxed)
    }

    /// Whether others use nearly all of the machine.
    pub fn is_saturated(&self) -> bool {
        self.0.is_saturated.load(Relaxed)
    }

    /// Returns how many CPUs the others have lately left unused, if that is known.
    pub fn spare_cpus(&self) -> Option<f64> {
        *self.0.spare_cpus.lock().expect("no panic holds this lock")
    }

    /// Waits out a pause. The caller must hold nothing that the database could be waiting for.
    pub fn wait(&self) {
        let started = Instant::now();
        while self.is_pausing() && started.elapsed() < MAX_PAUSE {
            thread::sleep(TICK / 2);
        }
    }
}

/// Sets the flags until nobody holds them. `ratio` is how much CPU we may use for each that the others use.
fn watch_machine(flags: &Weak<HoldFlags>, ratio: f64) {
    let Some(mut period_start) = CpuCounters::read() else { return };
    let mut debt = CpuDebt { seconds: 0.0, updated_at: period_start.at, own_seconds: period_start.own_seconds };
    let mut allowed_cpus = None;
    while let Some(flags) = flags.upgrade() {
        thread::sleep(TICK);
        let now = Instant::now();
        let must_pause = debt.update(now, own_cpu_seconds(), allowed_cpus);
        flags.is_pausing.store(must_pause, Relaxed);

        if now - period_start.at >= MEASURING_PERIOD
            && let Some(period_end) = CpuCounters::read()
        {
            let usage = CpuUsage::between(&period_start, &period_end);
            allowed_cpus = Some(usage.allowance(ratio));
            // A period that ran long means that this very thread was starved, as happens within a cpuset.
            let was_starved = period_end.at - period_start.at > 2 * MEASURING_PERIOD;
            flags.is_saturated.store(was_starved || usage.is_saturated(), Relaxed);
            *flags.spare_cpus.lock().expect("no panic holds this lock") = Some(usage.left_by_others());
            period_start = period_end;
        }
    }
}

/// The CPU time that this process has used beyond its allowance.
struct CpuDebt {
    seconds: f64,
    updated_at: Instant,
    /// What the process had used in all at the last update.
    own_seconds: f64,
}

impl CpuDebt {
    /// Accounts for the time since the last update, and says whether the readers must pause to pay the debt off.
    fn update(&mut self, now: Instant, own_seconds: f64, allowed_cpus: Option<f64>) -> bool {
        let used_seconds = own_seconds - self.own_seconds;
        let elapsed = now - self.updated_at;
        self.own_seconds = own_seconds;
        self.updated_at = now;
        let Some(allowed_cpus) = allowed_cpus else { return false };

        let earned_seconds = allowed_cpus * elapsed.as_secs_f64();
        // Credit lasts for one tick, and the debt never takes longer to pay than the longest pause.
        let max_debt_seconds = allowed_cpus * MAX_PAUSE.as_secs_f64();
        self.seconds = (self.seconds + used_seconds - earned_seconds).clamp(-earned_seconds, max_debt_seconds);
        self.seconds > earned_seconds / 2.0
    }
}

/// How many CPUs were used during one period, on average.
struct CpuUsage {
    own: f64,
    others: f64,
    idle: f64,
}

impl CpuUsage {
    fn between(start: &CpuCounters, end: &CpuCounters) -> Self {
        let seconds = (end.at - start.at).as_secs_f64();
        let own = (end.own_seconds - start.own_seconds) / seconds;
        let busy = (end.busy_seconds - start.busy_seconds) / seconds;
        let idle = (end.idle_seconds - start.idle_seconds) / seconds;
        Self { own, others: (busy - own).max(0.0), idle }
    }

    /// Returns the CPUs that this process may use next: its share, or what nobody else wants, whichever is more.
    fn allowance(&self, ratio: f64) -> f64 {
        let share = self.others * ratio;
        let unwanted = self.left_by_others() - self.others * HEADROOM;
        share.max(unwanted).max(MIN_CPUS)
    }

    fn left_by_others(&self) -> f64 {
        self.own + self.idle
    }

    fn is_saturated(&self) -> bool {
        self.left_by_others() < (self.left_by_others() + self.others) * SATURATED_BELOW
    }
}

/// The CPU time of this process since it started, and that of the machine since it booted.
struct CpuCounters {
    at: Instant,
    own_seconds: f64,
    busy_seconds: f64,
    idle_seconds: f64,
}

impl CpuCounters {
    fn read() -> Option<Self> {
        let ticks = KernelStats::current().ok()?.total;
        let busy_ticks = ticks.user + ticks.nice + ticks.system + ticks.irq? + ticks.softirq?;
        let idle_ticks = ticks.idle + ticks.iowait?;
        let ticks_per_second = procfs::ticks_per_second() as f64;
        Some(Self {
            at: Instant::now(),
            own_seconds: own_cpu_seconds(),
            busy_seconds: busy_ticks as f64 / ticks_per_second,
            idle_seconds: idle_ticks as f64 / ticks_per_second,
        })
    }
}

/// Returns the CPU time that all threads of this process have used.
pub fn own_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays the worst case, in which the scheduler gives the backup all that it asks for and the database the rest.
    fn settle(cpus: f64, database_wants: f64) -> CpuUsage {
        let usage_with = |own: f64| {
            let others = database_wants.min(cpus - own);
            CpuUsage { own, others, idle: cpus - own - others }
        };
        let mut usage = usage_with(cpus * 0.9);
        for _ in 0..60 {
            usage = usage_with(usage.allowance(0.25).min(cpus));
        }
        usage
    }

    #[test]
    fn a_saturating_database_gets_four_times_the_backups_cpu() {
        let CpuUsage { own, others, .. } = settle(48.0, 48.0);
        assert!((own / others - 0.25).abs() < 0.01, "{own} against {others}");
    }

    #[test]
    fn idle_cpu_is_free_to_use() {
        assert_eq!(settle(48.0, 0.0).own, 48.0);
        let CpuUsage { own, others, .. } = settle(48.0, 16.0);
        assert!(own > 30.0 && others == 16.0, "{own} beside {others}");
    }

    #[test]
    fn the_machines_counters_can_be_read() {
        let counters = CpuCounters::read().unwrap();
        assert!(counters.own_seconds > 0.0 && counters.busy_seconds > 0.0);
    }
}
