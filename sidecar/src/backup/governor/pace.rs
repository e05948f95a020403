//! Slowing the readers down between reads.
//!
//! The kernel's own I/O throttle would make a reader wait inside the read, while it holds the inode
//! lock that PostgreSQL's writes need. Waiting here holds nothing. At full speed no lock is taken.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use crate::concurrency::pipeline::Abort;
use crate::concurrency::rate::RateLimit;
use crate::host::cpu::hold::CpuHold;
use crate::reporting::error::Result;

/// So that one slow read, or one long wait for the store, is not repaid with minutes of rest.
const MAX_REST: Duration = Duration::from_secs(1);
const ABORT_CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub struct Pace {
    pub cpu: CpuHold,
    rate: RateLimit,
    /// The bits of an `f64`: how many readers may work at once. Below 1, one works part of the time.
    allowed: AtomicU64,
    working: Mutex<u32>,
    turn_is_free: Condvar,
    yielded_nanos: AtomicU64,
}

/// Held for one read and the work on its bytes.
pub struct Turn<'a> {
    pace: &'a Pace,
    /// `None` at full speed.
    since: Option<Instant>,
}

impl Pace {
    pub fn new(cpu: CpuHold, max_bytes_per_second: Option<u64>) -> Self {
        let (working, turn_is_free, yielded_nanos) = Default::default();
        let allowed = AtomicU64::new(f64::INFINITY.to_bits());
        Self { cpu, rate: RateLimit::new(max_bytes_per_second), allowed, working, turn_is_free, yielded_nanos }
    }

    fn allowed(&self) -> f64 {
        f64::from_bits(self.allowed.load(Relaxed))
    }

    pub fn is_holding_back(&self) -> bool {
        self.allowed().is_finite()
    }

    /// 0 stops all readers, and infinity frees them.
    pub fn allow(&self, readers: f64) {
        let _waiters_are_asleep = self.working.lock().expect("no panic holds this lock");
        self.allowed.store(readers.to_bits(), Relaxed);
        self.turn_is_free.notify_all();
    }

    /// Summed over the readers: time given up for the database's sake.
    pub fn yielded(&self) -> Duration {
        Duration::from_nanos(self.yielded_nanos.load(Relaxed))
    }

    fn count_as_yielded(&self, since: Instant) {
        self.yielded_nanos.fetch_add(since.elapsed().as_nanos() as u64, Relaxed);
    }

    pub fn turn(&self, bytes: usize, abort: &Abort) -> Result<Turn<'_>> {
        self.rate.pay(bytes, abort)?;
        if !self.is_holding_back() && !self.cpu.is_pausing() {
            return Ok(Turn { pace: self, since: None });
        }
        let arrived = Instant::now();
        self.cpu.wait();
        let mut working = self.working.lock().expect("no panic holds this lock");
        while f64::from(*working) >= self.allowed() {
            abort.check()?;
            working =
                self.turn_is_free.wait_timeout(working, ABORT_CHECK_INTERVAL).expect("no panic holds this lock").0;
        }
        *working += 1;
        self.count_as_yielded(arrived);
        Ok(Turn { pace: self, since: Some(Instant::now()) })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Some(since) = self.since else { return };
        // With 1.5 allowed, two work and each rests for a quarter of the time.
        let (allowed, ended) = (self.pace.allowed(), Instant::now());
        if allowed.is_normal() {
            std::thread::sleep((ended - since).mul_f64(allowed.ceil() / allowed - 1.0).min(MAX_REST));
            self.pace.count_as_yielded(ended);
        }
        *self.pace.working.lock().expect("no panic holds this lock") -= 1;
        self.pace.turn_is_free.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reporting::error::damaged;

    #[test]
    fn a_failure_ends_the_wait_of_a_stopped_reader() {
        let (pace, abort) = (Pace::new(CpuHold::default(), None), Abort::default());
        pace.allow(0.0);
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| pace.turn(1, &abort).map(drop));
            std::thread::sleep(Duration::from_millis(50));
            abort.on_failure::<()>(Err(damaged("a pack")));
            assert_eq!(reader.join().unwrap(), Err(damaged("a pack")));
        });
    }
}
