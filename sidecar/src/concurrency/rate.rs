//! A limit on bytes a second, shared by threads without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::pipeline::Abort;
use crate::reporting::error::Result;

pub struct RateLimit {
    bytes_per_second: Option<u64>,
    started: Instant,
    /// Since `started`: when all that was granted so far will have been paid for.
    booked_nanos: AtomicU64,
}

impl RateLimit {
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, started: Instant::now(), booked_nanos: AtomicU64::new(0) }
    }

    /// Counts `bytes` against the limit, and returns when they will have been paid for. Time that went
    /// unused pays for this call alone, so there is no burst.
    pub fn book(&self, bytes: usize) -> Instant {
        let Some(rate) = self.bytes_per_second else { return self.started };
        let cost = (bytes as f64 / rate as f64 * 1e9) as u64;
        let now = self.started.elapsed().as_nanos() as u64;
        let paid_at = |booked: u64| (booked + cost).max(now);
        let (Ok(before) | Err(before)) = self.booked_nanos.fetch_update(Relaxed, Relaxed, |it| Some(paid_at(it)));
        self.started + Duration::from_nanos(paid_at(before))
    }

    /// Waits until `bytes` are paid for, or the work has failed.
    pub fn pay(&self, bytes: usize, abort: &Abort) -> Result<()> {
        let due = self.book(bytes);
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            abort.check()?;
            std::thread::sleep(left.min(Duration::from_millis(200)));
        }
        abort.check()
    }
}
