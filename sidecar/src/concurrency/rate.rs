//! A limit on bytes a second, shared by threads without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::pipeline::Abort;
use crate::reporting::error::Result;

/// A waiting thread looks this often whether the work has failed.
const ABORT_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Each use books the time that its bytes cost, and waits until that time has passed.
pub struct RateLimit {
    /// `None` is no limit.
    bytes_per_second: Option<u64>,
    started: Instant,
    /// When, counted from `started`, all that was booked so far will have been paid for.
    booked_nanos: AtomicU64,
}

impl RateLimit {
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, started: Instant::now(), booked_nanos: AtomicU64::new(0) }
    }

    /// Counts `bytes` against the limit, and returns when they will have been paid for. Time that went unused pays
    /// for this call alone, so there is no burst.
    pub fn book(&self, bytes: usize) -> Instant {
        let Some(rate) = self.bytes_per_second else { return self.started };
        let cost_nanos = (bytes as f64 / rate as f64 * 1e9) as u64;
        let now_nanos = self.started.elapsed().as_nanos() as u64;
        let add_cost = |booked_nanos: u64| (booked_nanos + cost_nanos).max(now_nanos);
        let update = self.booked_nanos.fetch_update(Relaxed, Relaxed, |booked_nanos| Some(add_cost(booked_nanos)));
        let booked_before = update.expect("the update is never declined");
        self.started + Duration::from_nanos(add_cost(booked_before))
    }

    /// Waits until `bytes` are paid for, or the work has failed.
    pub fn pay(&self, bytes: usize, abort: &Abort) -> Result<()> {
        let due = self.book(bytes);
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            abort.check()?;
            std::thread::sleep(left.min(ABORT_CHECK_INTERVAL));
        }
        abort.check()
    }
}
