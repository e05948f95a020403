//! Sampling how the database is doing during a backup: how long probes take, how long writes to its WAL device take,
//! and whether it is busy at all. A probe is a trivial query on a connection of its own.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::policy::LatencySample;
use crate::host::device::write_latency::WriteLatency;
use crate::postgres::client::probe::DatabaseProbe;

const SAMPLE_DURATION: Duration = Duration::from_millis(300);
/// The server's row counters lag by a second, so at the start only a quick series of probes can tell a busy database.
const FIRST_SAMPLE_PROBES: usize = 60;
const FIRST_SAMPLE_PROBE_INTERVAL: Duration = Duration::from_micros(300);
/// The row counters are read no more often than this, since on PostgreSQL 14 each read makes the server write a file.
const ROW_COUNT_INTERVAL: Duration = Duration::from_secs(1);
/// Monitoring alone reads fewer rows than this.
const BUSY_ROWS_PER_SECOND: f64 = 200.0;
/// The row counters must rise for this many intervals in a row. The backup's own logins read catalogs, which shows in
/// the first one or two.
const MIN_BUSY_INTERVALS: u32 = 3;
/// The database counts as busy for this long after the last sign of it. That outlasts [`MIN_BUSY_INTERVALS`], or a
/// database with only short queries would seem idle between the first sample and the row counters' verdict.
const STAYS_BUSY_FOR: Duration = Duration::from_secs(5);

/// The probe's connection could not be made, broke or timed out.
pub struct ProbeFailed;

pub struct TakenSample {
    pub sample: LatencySample,
    pub end: SampleEnd,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SampleEnd {
    /// The sample ran for its whole time.
    Complete,
    /// The copy of the files has ended, so the sample holds only the probes until then.
    Stopped,
}

pub struct DatabaseSampler<'a> {
    probe: DatabaseProbe,
    wal_device: WriteLatency,
    /// This closes when the copy of the files has ended.
    stop: &'a Receiver<()>,
    /// How many rows the server had read and written at `rows_counted_at`.
    row_count: f64,
    rows_counted_at: Instant,
    /// For how many intervals in a row the row count has risen as fast as that of a busy database.
    busy_intervals: u32,
    busy_until: Instant,
}

impl<'a> DatabaseSampler<'a> {
    /// Opens the probe's connection. `wal_device` is the number of the device that holds the WAL.
    pub fn connect(wal_device: u64, stop: &'a Receiver<()>) -> Result<Self, ProbeFailed> {
        let probe = DatabaseProbe::connect().ok_or(ProbeFailed)?;
        let now = Instant::now();
        let row_count = probe.rows_touched().ok_or(ProbeFailed)?;
        Ok(Self {
            probe,
            wal_device: WriteLatency::of(wal_device),
            stop,
            row_count,
            rows_counted_at: now,
            busy_intervals: 0,
            busy_until: now,
        })
    }

    /// Takes a sample within milliseconds, since the readers wait for it before they start.
    pub fn take_first_sample(&mut self) -> Result<LatencySample, ProbeFailed> {
        let mut sample = LatencySample { device_write_micros: self.wal_device.take_micros(), ..Default::default() };
        for _ in 0..FIRST_SAMPLE_PROBES {
            std::thread::sleep(FIRST_SAMPLE_PROBE_INTERVAL);
            sample.probe_micros.push(self.probe_micros()?);
            if !sample.database_is_busy {
                sample.database_is_busy = self.is_running_a_query()?;
            }
        }
        if sample.database_is_busy {
            self.busy_until += STAYS_BUSY_FOR;
        }
        Ok(sample)
    }

    /// Probes for [`SAMPLE_DURATION`], with `probe_interval` before each probe, unless the copy ends first.
    pub fn take_sample(&mut self, probe_interval: Duration) -> Result<TakenSample, ProbeFailed> {
        let started = Instant::now();
        let mut sample = LatencySample::default();
        while started.elapsed() < SAMPLE_DURATION {
            if is_stopped_within(self.stop, probe_interval) {
                return Ok(TakenSample { sample, end: SampleEnd::Stopped });
            }
            sample.probe_micros.push(self.probe_micros()?);
        }
        let now = Instant::now();
        self.look_for_activity(now)?;
        sample.database_is_busy = now < self.busy_until;
        sample.device_write_micros = self.wal_device.take_micros();
        Ok(TakenSample { sample, end: SampleEnd::Complete })
    }

    /// Extends `busy_until` if a client is in the middle of a query, or the row counters have long been rising.
    fn look_for_activity(&mut self, now: Instant) -> Result<(), ProbeFailed> {
        let mut is_busy = self.is_running_a_query()?;
        if now - self.rows_counted_at >= ROW_COUNT_INTERVAL {
            self.count_rows(now)?;
            is_busy |= self.busy_intervals >= MIN_BUSY_INTERVALS;
        }
        if is_busy {
            self.busy_until = now + STAYS_BUSY_FOR;
        }
        Ok(())
    }

    /// Reads the row counters, and counts the interval since their last reading as busy or not.
    fn count_rows(&mut self, now: Instant) -> Result<(), ProbeFailed> {
        let row_count = self.probe.rows_touched().ok_or(ProbeFailed)?;
        let interval_seconds = (now - self.rows_counted_at).as_secs_f64();
        if row_count - self.row_count > BUSY_ROWS_PER_SECOND * interval_seconds {
            self.busy_intervals += 1;
        } else {
            self.busy_intervals = 0;
        }
        self.row_count = row_count;
        self.rows_counted_at = now;
        Ok(())
    }

    /// Sends one probe, and returns how long the server took to run it.
    fn probe_micros(&self) -> Result<f64, ProbeFailed> {
        let latency = self.probe.latency().ok_or(ProbeFailed)?;
        Ok(latency.as_secs_f64() * 1e6)
    }

    /// Whether some client of the database is in the middle of something at this instant.
    fn is_running_a_query(&self) -> Result<bool, ProbeFailed> {
        self.probe.is_any_client_active().ok_or(ProbeFailed)
    }
}

/// Waits for up to `timeout`, and tells whether `stop` was closed by then.
pub fn is_stopped_within(stop: &Receiver<()>, timeout: Duration) -> bool {
    stop.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout)
}
