//! Deciding how many of a backup's readers may work, once for each sample of the database's latency. It does no I/O.
//!
//! A sample times many probes, which are trivial queries. While the database is busy, the readers pause now and then,
//! and the samples of those pauses are the baseline: they show how the database does without the backup. Too many
//! probes that are slower than the baseline halve the readers, and very few add some, between a floor and the plan.

use std::collections::VecDeque;

/// A probe's usual latency is taken to be this quantile of the baseline.
const BASELINE_QUANTILE: f64 = 0.98;
/// Older probes drop out of the baseline, since the load changes over a long backup.
const MAX_BASELINE_PROBES: usize = 600;
const SAMPLES_PER_PAUSE: u32 = 2;
const SAMPLES_BETWEEN_PAUSES: u32 = 60;

/// These are shares of a sample's probes that are over budget. With the factors below, the share settles at 0.01.
const SLOW_SHARE_TO_SHED_READERS: f64 = 0.025;
const SLOW_SHARE_TO_ADD_READERS: f64 = 0.005;
const FACTOR_FOR_SLOW_PROBES: f64 = 0.5;
const FACTOR_FOR_SLOW_DEVICE: f64 = 0.8;
const FACTOR_FOR_FAST_PROBES: f64 = 1.2;
/// The device's mean swings with every checkpoint, so it gets this slack, and counts for less than the probes.
const DEVICE_SLACK_MICROS: f64 = 50.0;

/// How much a backup may slow the database down, and how far it may be slowed down itself to keep to that.
#[derive(Clone, Copy, Debug)]
pub struct GovernorBudget {
    /// How much slower than without the backup the slowest probes may be.
    pub latency_percent: u32,
    /// The share of the planned readers that is never shed. 100 turns the governor off.
    pub floor_percent: u32,
}

impl GovernorBudget {
    /// The floor as a number of readers, which may be a fraction.
    pub(super) fn min_readers(self, planned_readers: u32) -> f64 {
        f64::from(planned_readers * self.floor_percent) / 100.0
    }
}

/// What was seen of the database in a fraction of a second.
#[derive(Clone, Debug, Default)]
pub struct LatencySample {
    /// How long each probe took.
    pub probe_micros: Vec<f64>,
    /// The mean time of a write to the WAL's device, where that is known.
    pub device_write_micros: Option<f64>,
    pub database_is_busy: bool,
}

/// How much the readers may work during the next sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReaderAllowance {
    FullSpeed,
    /// No reader works, so that the sample can go into the baseline.
    Pause,
    /// This many readers work. A fraction means that they rest for part of the time.
    Limited(f64),
}

pub struct ReaderPolicy {
    max_readers: f64,
    min_readers: f64,
    /// A latency of up to this many times the baseline's is within budget.
    tolerated_factor: f64,
    /// How many readers work while the database is busy, outside the pauses.
    readers: f64,
    baseline_probe_micros: VecDeque<f64>,
    baseline_device_micros: Option<f64>,
    /// How many samples have found the database busy. The pauses are timed by this count, and the first comes at once.
    busy_samples: u32,
    last_allowance: ReaderAllowance,
}

impl ReaderPolicy {
    pub fn new(planned_readers: u32, budget: GovernorBudget) -> Self {
        let min_readers = budget.min_readers(planned_readers);
        Self {
            max_readers: f64::from(planned_readers),
            min_readers,
            tolerated_factor: 1.0 + f64::from(budget.latency_percent) / 100.0,
            // The readers start low and work their way up, since the database would pay for a guess that was too high.
            readers: min_readers,
            baseline_probe_micros: VecDeque::new(),
            baseline_device_micros: None,
            busy_samples: 0,
            last_allowance: ReaderAllowance::FullSpeed,
        }
    }

    /// Takes the sample that was taken under the previous allowance, and gives the next allowance.
    pub fn decide(&mut self, sample: &LatencySample) -> ReaderAllowance {
        match self.last_allowance {
            ReaderAllowance::Pause => self.add_to_baseline(sample),
            ReaderAllowance::Limited(_) if sample.database_is_busy => self.adjust_readers(sample),
            ReaderAllowance::Limited(_) | ReaderAllowance::FullSpeed => {}
        }
        self.last_allowance = self.next_allowance(sample);
        self.last_allowance
    }

    fn next_allowance(&mut self, sample: &LatencySample) -> ReaderAllowance {
        let is_turned_off = self.min_readers >= self.max_readers;
        if !sample.database_is_busy || is_turned_off {
            return ReaderAllowance::FullSpeed;
        }
        let position_in_cycle = self.busy_samples % (SAMPLES_PER_PAUSE + SAMPLES_BETWEEN_PAUSES);
        self.busy_samples += 1;
        if position_in_cycle < SAMPLES_PER_PAUSE {
            ReaderAllowance::Pause
        } else {
            ReaderAllowance::Limited(self.readers)
        }
    }

    fn add_to_baseline(&mut self, sample: &LatencySample) {
        self.baseline_probe_micros.extend(&sample.probe_micros);
        let excess = self.baseline_probe_micros.len().saturating_sub(MAX_BASELINE_PROBES);
        self.baseline_probe_micros.drain(..excess);

        if let Some(new_micros) = sample.device_write_micros {
            self.baseline_device_micros = match self.baseline_device_micros {
                Some(old_micros) => Some(old_micros.midpoint(new_micros)),
                None => Some(new_micros),
            };
        }
    }

    /// Sheds or adds readers by how the sample compares with the baseline. Without a baseline, nothing changes.
    fn adjust_readers(&mut self, sample: &LatencySample) {
        let Some(usual_micros) = self.usual_probe_micros() else { return };
        let tolerated_micros = usual_micros * self.tolerated_factor;
        let slow_probes = sample.probe_micros.iter().filter(|micros| **micros > tolerated_micros).count();
        let slow_share = slow_probes as f64 / sample.probe_micros.len().max(1) as f64;

        let factor = if slow_share >= SLOW_SHARE_TO_SHED_READERS {
            FACTOR_FOR_SLOW_PROBES
        } else if self.is_device_slow(sample) {
            FACTOR_FOR_SLOW_DEVICE
        } else if slow_share <= SLOW_SHARE_TO_ADD_READERS {
            FACTOR_FOR_FAST_PROBES
        } else {
            1.0
        };
        self.readers = (self.readers * factor).clamp(self.min_readers, self.max_readers);
    }

    fn usual_probe_micros(&self) -> Option<f64> {
        let mut sorted = Vec::from(self.baseline_probe_micros.clone());
        sorted.sort_by(f64::total_cmp);
        let position = (sorted.len() as f64 * BASELINE_QUANTILE) as usize;
        sorted.get(position).copied()
    }

    fn is_device_slow(&self, sample: &LatencySample) -> bool {
        let Some(micros) = sample.device_write_micros else { return false };
        let Some(baseline_micros) = self.baseline_device_micros else { return false };
        micros > baseline_micros * self.tolerated_factor + DEVICE_SLACK_MICROS
    }
}
