//! Waiting on a condition, with a deadline.

use std::time::{Duration, Instant};

/// `TIPTOE_DEADLINE` sets another, in seconds.
fn deadline() -> Duration {
    Duration::from_secs(std::env::var("TIPTOE_DEADLINE").map_or(180, |seconds| seconds.parse().expect("seconds")))
}

#[track_caller]
pub fn for_value<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < deadline(), "timed out waiting for {what}");
        std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    for_value(what, || holds().then_some(()));
}
