//! Slowing a backup's reader threads down between their reads.
//!
//! The kernel's own I/O throttle would make a reader wait inside the read, while it holds the inode lock that
//! PostgreSQL's writes need. A reader that waits here holds nothing. At full speed no lock is taken.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::concurrency::pipeline::Abort;
use crate::concurrency::rate::RateLimit;
use crate::host::cpu::hold::CpuHold;
use crate::reporting::error::Result;

/// A rest is capped, so that one slow read, or one long wait for the store, is not repaid with minutes of rest.
const MAX_REST: Duration = Duration::from_secs(1);
const ABORT_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// The three limits that a reader waits for: the user's read rate, the backup's share of the CPU, and the number of
/// readers that the governor allows for the database's sake.
pub struct ReaderPace {
    read_rate: RateLimit,
    cpu: CpuHold,
    /// The bits of an `f64`: how many readers may work at once. Below 1, one works for part of the time.
    allowed_readers_bits: AtomicU64,
    /// How many readers hold a permit that they had to queue for.
    working_readers: Mutex<u32>,
    permit_may_be_free: Condvar,
    yielded_nanos: AtomicU64,
}

/// A reader holds this for one read and the work on its bytes. Dropping it may make the reader rest.
pub struct ReadPermit<'a> {
    pace: &'a ReaderPace,
    /// This is `None` at full speed, where a permit is neither counted nor timed.
    granted_at: Option<Instant>,
}

impl ReaderPace {
    /// Starts with no limit on the number of readers.
    pub fn new(cpu: CpuHold, max_bytes_per_second: Option<u64>) -> Self {
        Self {
            read_rate: RateLimit::new(max_bytes_per_second),
            cpu,
            allowed_readers_bits: AtomicU64::new(f64::INFINITY.to_bits()),
            working_readers: Mutex::new(0),
            permit_may_be_free: Condvar::new(),
            yielded_nanos: AtomicU64::new(0),
        }
    }

    /// Whether the machine has no CPU to spare.
    pub fn is_cpu_saturated(&self) -> bool {
        self.cpu.is_saturated()
    }

    /// How many CPUs everything but this backup leaves unused, if that is known.
    pub fn spare_cpus(&self) -> Option<f64> {
        self.cpu.spare_cpus()
    }

    /// Lets any thread that waits for this CPU run first. A reader calls this several times a millisecond.
    ///
    /// A query preempts a reader when it wakes, but the scheduler still gives the reader a turn now and then, and a query
    /// that is queued then waits out that whole time slice. With no CPU to spare, giving way would starve the backup.
    pub fn give_way(&self) {
        if self.is_limiting_readers() && !self.is_cpu_saturated() {
            std::thread::yield_now();
        }
    }

    pub fn is_limiting_readers(&self) -> bool {
        self.allowed_readers().is_finite()
    }

    /// Sets how many readers may work at once. 0 stops all of them, and infinity frees them.
    pub fn allow_readers(&self, readers: f64) {
        // With the lock held, no reader can be between reading the old limit and going to sleep.
        let _working_readers = self.lock_working_readers();
        self.allowed_readers_bits.store(readers.to_bits(), Relaxed);
        self.permit_may_be_free.notify_all();
    }

    /// The time that the readers have given up for the database's sake, summed over all of them.
    pub fn total_yielded(&self) -> Duration {
        Duration::from_nanos(self.yielded_nanos.load(Relaxed))
    }

    /// Waits until the calling reader may read `bytes`. Fails if the backup does meanwhile.
    pub fn wait_for_permit(&self, bytes: usize, abort: &Abort) -> Result<ReadPermit<'_>> {
        self.read_rate.pay(bytes, abort)?;
        if !self.is_limiting_readers() && !self.cpu.is_pausing() {
            return Ok(ReadPermit { pace: self, granted_at: None });
        }

        let waiting_since = Instant::now();
        self.cpu.wait();
        let mut working_readers = self.lock_working_readers();
        while f64::from(*working_readers) >= self.allowed_readers() {
            abort.check()?;
            let woken = self.permit_may_be_free.wait_timeout(working_readers, ABORT_CHECK_INTERVAL);
            let (locked_again, _timed_out) = woken.expect("no panic holds this lock");
            working_readers = locked_again;
        }
        *working_readers += 1;
        self.count_as_yielded(waiting_since);
        Ok(ReadPermit { pace: self, granted_at: Some(Instant::now()) })
    }

    /// Rests for as long as makes up for a fractional limit. With 1.5 readers allowed, two work, and each rests for a
    /// quarter of the time.
    fn rest_after_work(&self, working_since: Instant) {
        let allowed_readers = self.allowed_readers();
        let work_ended = Instant::now();
        // A limit of 0 or infinity has no fraction to make up for.
        if !allowed_readers.is_normal() {
            return;
        }
        let rest_per_work = allowed_readers.ceil() / allowed_readers - 1.0;
        let rest = (work_ended - working_since).mul_f64(rest_per_work);
        std::thread::sleep(rest.min(MAX_REST));
        self.count_as_yielded(work_ended);
    }

    fn allowed_readers(&self) -> f64 {
        f64::from_bits(self.allowed_readers_bits.load(Relaxed))
    }

    fn lock_working_readers(&self) -> MutexGuard<'_, u32> {
        self.working_readers.lock().expect("no panic holds this lock")
    }

    fn count_as_yielded(&self, since: Instant) {
        self.yielded_nanos.fetch_add(since.elapsed().as_nanos() as u64, Relaxed);
    }
}

impl ReadPermit<'_> {
    /// Leaves a time in which its bytes only lay waiting out of the work that a rest makes up for.
    pub fn leave_out(&mut self, waited: Duration) {
        self.granted_at = self.granted_at.map(|granted_at| granted_at + waited);
    }
}

impl Drop for ReadPermit<'_> {
    fn drop(&mut self) {
        let Some(granted_at) = self.granted_at else { return };
        // The reader keeps its place while it rests, or another would work in its stead.
        self.pace.rest_after_work(granted_at);
        *self.pace.lock_working_readers() -= 1;
        self.pace.permit_may_be_free.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reporting::error::damaged;

    #[test]
    fn a_failure_ends_the_wait_of_a_stopped_reader() {
        let pace = ReaderPace::new(CpuHold::default(), None);
        let abort = Abort::default();
        pace.allow_readers(0.0);
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| pace.wait_for_permit(1, &abort).map(drop));
            std::thread::sleep(Duration::from_millis(50));
            abort.on_failure::<()>(Err(damaged("a pack")));
            assert_eq!(reader.join().unwrap(), Err(damaged("a pack")));
        });
    }
}
