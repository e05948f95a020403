//! Measures how long a device's writes take. A backup only reads the database's device, so they are the database's.

use std::path::PathBuf;

use rustix::fs::{major, minor};

use crate::host::sysfs::read_numbers;

/// Fewer writes than this say nothing, as the kernel sums their times in whole milliseconds.
const MIN_WRITES: u64 = 20;
// These are positions in a device's `stat` file, from the kernel's `Documentation/block/stat.rst`.
const WRITES_FIELD: usize = 4;
const WRITE_MILLIS_FIELD: usize = 7;

pub struct WriteLatency {
    stat_file: PathBuf,
    last_totals: WriteTotals,
}

/// What the device has written since the machine booted.
#[derive(Clone, Copy, Default)]
struct WriteTotals {
    writes: u64,
    millis: u64,
}

impl WriteLatency {
    /// `device` is a file's `st_dev`.
    pub fn of(device: u64) -> Self {
        let stat_file = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
        Self { stat_file: stat_file.into(), last_totals: WriteTotals::default() }
    }

    /// Returns the mean time of a write since the last call, if there were enough writes and the device is known.
    pub fn take_micros(&mut self) -> Option<f64> {
        let fields = read_numbers(&self.stat_file);
        let totals = WriteTotals { writes: *fields.get(WRITES_FIELD)?, millis: *fields.get(WRITE_MILLIS_FIELD)? };
        let earlier = std::mem::replace(&mut self.last_totals, totals);
        let writes = totals.writes.checked_sub(earlier.writes)?;
        let millis = totals.millis.checked_sub(earlier.millis)?;
        (writes >= MIN_WRITES).then(|| millis as f64 * 1000.0 / writes as f64)
    }
}
