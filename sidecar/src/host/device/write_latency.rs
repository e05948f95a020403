//! How long a device's writes take. A backup only reads the database's device, so they are the database's.

use std::path::PathBuf;

/// Fewer writes than this say nothing, as the kernel sums their times in whole milliseconds.
const MIN_WRITES: u64 = 20;

pub struct WriteLatency {
    stat: PathBuf,
    last: (u64, u64),
}

impl WriteLatency {
    pub fn of(dev: u64) -> Self {
        Self {
            stat: format!("/sys/dev/block/{}:{}/stat", rustix::fs::major(dev), rustix::fs::minor(dev)).into(),
            last: (0, 0),
        }
    }

    /// The mean since the last call, if there were enough writes and the device is known.
    pub fn take_micros(&mut self) -> Option<f64> {
        // `Documentation/block/stat.rst`
        let [_, _, _, _, writes, _, _, millis, ..] = crate::host::cpu::cgroup::numbers(&self.stat)[..] else {
            return None;
        };
        let (old_writes, old_millis) = std::mem::replace(&mut self.last, (writes, millis));
        let count = writes.checked_sub(old_writes).filter(|count| *count >= MIN_WRITES)?;
        Some(millis.checked_sub(old_millis)? as f64 * 1000.0 / count as f64)
    }
}
