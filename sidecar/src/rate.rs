//! A limit on bytes a second, shared by threads without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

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

    /// Waits until `bytes` are paid for. Time that went unused pays for this call alone, so there is no burst.
    pub fn pay(&self, bytes: usize) {
        let Some(rate) = self.bytes_per_second else { return };
        let cost = (bytes as f64 / rate as f64 * 1e9) as u64;
        let now = self.started.elapsed().as_nanos() as u64;
        let paid_at = |booked: u64| (booked + cost).max(now);
        let due = paid_at(self.booked_nanos.update(Relaxed, Relaxed, paid_at));
        std::thread::sleep(Duration::from_nanos(due - now));
    }
}
