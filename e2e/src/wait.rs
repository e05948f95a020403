//! Waits on a condition with a deadline, so that no scenario has to sleep for a guessed time.

use std::time::{Duration, Instant};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(180);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Returns how long one wait may take. `TIPTOE_DEADLINE` overrides the default, in seconds.
fn deadline() -> Duration {
    match std::env::var("TIPTOE_DEADLINE") {
        Ok(seconds) => Duration::from_secs(seconds.parse().expect("seconds")),
        Err(_) => DEFAULT_DEADLINE,
    }
}

/// Calls `probe` until it gives a value, and returns that. At the deadline it panics, naming `what` it waited for.
#[track_caller]
pub fn for_value<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < deadline(), "timed out waiting for {what}");
        // The pause grows with the wait, so that a short wait ends promptly and a long one costs little.
        let pause = (started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        std::thread::sleep(pause);
    }
}

/// Calls `holds` until it is true. At the deadline it panics, naming `what` it waited for.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    for_value(what, || holds().then_some(()));
}
