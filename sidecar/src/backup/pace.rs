//! Slowing the readers down between reads.
//!
//! The kernel's own I/O throttle would make a reader wait inside the read, while it holds the inode
//! lock that PostgreSQL's writes need. Waiting here holds nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::disk::cpu_hold::CpuHold;

pub struct Pace {
    cpu: CpuHold,
    max_bytes_per_second: Option<u64>,
    started: Instant,
    /// Since `started`: when the reads granted so far will have been paid for.
    booked_nanos: AtomicU64,
}

impl Pace {
    pub fn new(cpu: CpuHold, max_bytes_per_second: Option<u64>) -> Self {
        Self { cpu, max_bytes_per_second, started: Instant::now(), booked_nanos: AtomicU64::new(0) }
    }

    pub fn before_read(&self, bytes: usize) {
        self.cpu.wait();
        let Some(rate) = self.max_bytes_per_second else { return };
        let cost = (bytes as f64 / rate as f64 * 1e9) as u64;
        let now = self.started.elapsed().as_nanos() as u64;
        let turn = self.booked_nanos.update(Relaxed, Relaxed, |booked| booked.max(now) + cost);
        std::thread::sleep(Duration::from_nanos(turn.saturating_sub(now)));
    }
}
