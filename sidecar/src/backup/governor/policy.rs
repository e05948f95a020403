//! Deciding how many of a backup's readers may work, once for each sample of the database's latency. It does no I/O.
//!
//! A sample times many probes, which are trivial queries. While the database is busy, the readers pause now and then,
//! and the samples of those pauses are the baseline: they show how the database does without the backup. Many
//! probes that are slower than the baseline shed readers, and few add some. The readers stay above a floor, and below
//! both the plan and the CPUs that the database leaves.

use std::collections::VecDeque;

/// A probe's usual latency is taken to be this quantile of the baseline.
const BASELINE_QUANTILE: f64 = 0.98;
/// Older probes drop out of the baseline, since the load changes over a long backup.
const MAX_BASELINE_PROBES: usize = 600;
const SAMPLES_FOR_FULL_BASELINE: u32 = 6;
/// If the readers fall to this share of the usable CPUs before the baseline is full, they pause until it is.
const DOUBTED_SHARE: f64 = 0.4;
const SAMPLES_PER_PAUSE: u32 = 2;
const SAMPLES_BETWEEN_PAUSES: u32 = 60;

/// The readers settle where this share of the probes is over budget. A backup that does no harm must stay well below
/// it, or chance alone would hold the readers down.
const TOLERATED_SLOW_SHARE: f64 = 0.015;
/// Each slow probe beyond that share multiplies the readers by this, and each one short of it divides them.
const FACTOR_PER_SLOW_PROBE: f64 = 0.88;
const MIN_FACTOR: f64 = 0.5;
const FACTOR_FOR_SLOW_DEVICE: f64 = 0.8;
/// The readers take no more than this share of the spare CPUs. Once every CPU is busy, even at the lowest priority, the
/// interrupts and wake-ups that a commit waits for come late.
const USABLE_SHARE_OF_SPARE_CPUS: f64 = 0.75;
/// The readers start at this share of the usable CPUs, since the database would pay for a guess that was too high.
const STARTING_SHARE: f64 = 2.0 / 3.0;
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
    /// How many readers work while the database is busy, outside the pauses. This is `None` until they have started.
    readers: Option<f64>,
    /// How many samples have gone into the baseline in all.
    baseline_samples: u32,
    baseline_probe_micros: VecDeque<f64>,
    baseline_device_micros: Option<f64>,
    /// How many samples have found the database busy. The pauses are timed by this count, and the first comes at once.
    busy_samples: u32,
    last_allowance: ReaderAllowance,
}

impl ReaderPolicy {
    pub fn new(planned_readers: u32, budget: GovernorBudget) -> Self {
        Self {
            max_readers: f64::from(planned_readers),
            min_readers: budget.min_readers(planned_readers),
            tolerated_factor: 1.0 + f64::from(budget.latency_percent) / 100.0,
            readers: None,
            baseline_samples: 0,
            baseline_probe_micros: VecDeque::new(),
            baseline_device_micros: None,
            busy_samples: 0,
            last_allowance: ReaderAllowance::FullSpeed,
        }
    }

    /// Takes the sample that was taken under the previous allowance, and gives the next allowance. `spare_cpus` is what
    /// everything but the backup leaves of the machine.
    pub fn decide(&mut self, sample: &LatencySample, spare_cpus: Option<f64>) -> ReaderAllowance {
        match self.last_allowance {
            ReaderAllowance::Pause => self.add_to_baseline(sample),
            ReaderAllowance::Limited(readers) if sample.database_is_busy => {
                self.readers = Some(readers * self.factor_for(sample));
            }
            ReaderAllowance::Limited(_) | ReaderAllowance::FullSpeed => {}
        }
        self.last_allowance = self.next_allowance(sample, spare_cpus);
        self.last_allowance
    }

    fn next_allowance(&mut self, sample: &LatencySample, spare_cpus: Option<f64>) -> ReaderAllowance {
        let is_turned_off = self.min_readers >= self.max_readers;
        if !sample.database_is_busy || is_turned_off {
            return ReaderAllowance::FullSpeed;
        }
        let position_in_cycle = self.busy_samples % (SAMPLES_PER_PAUSE + SAMPLES_BETWEEN_PAUSES);
        self.busy_samples += 1;
        let ceiling = spare_cpus.map_or(self.max_readers, usable_cpus).min(self.max_readers);
        let readers = self.readers.unwrap_or(ceiling * STARTING_SHARE);
        // The slowest of a few probes may be fast by chance, and would then hold the readers down until the next pause.
        let is_baseline_in_doubt =
            self.baseline_samples < SAMPLES_FOR_FULL_BASELINE && readers < ceiling * DOUBTED_SHARE;
        if position_in_cycle < SAMPLES_PER_PAUSE || is_baseline_in_doubt {
            return ReaderAllowance::Pause;
        }
        ReaderAllowance::Limited(readers.min(ceiling).max(self.min_readers))
    }

    fn add_to_baseline(&mut self, sample: &LatencySample) {
        self.baseline_samples += 1;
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

    /// Returns what to multiply the readers by, from how the sample compares with the baseline, if there is one.
    fn factor_for(&self, sample: &LatencySample) -> f64 {
        let Some(usual_micros) = self.usual_probe_micros() else { return 1.0 };
        let tolerated_micros = usual_micros * self.tolerated_factor;
        let slow_probes = sample.probe_micros.iter().filter(|micros| **micros > tolerated_micros).count() as f64;
        let tolerated_slow_probes = sample.probe_micros.len() as f64 * TOLERATED_SLOW_SHARE;
        let factor = FACTOR_PER_SLOW_PROBE.powf(slow_probes - tolerated_slow_probes).max(MIN_FACTOR);
        if self.is_device_slow(sample) { factor.min(FACTOR_FOR_SLOW_DEVICE) } else { factor }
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

/// Above one this is a whole number, since a fraction more would have one more reader at work for part of the time.
fn usable_cpus(spare_cpus: f64) -> f64 {
    let usable = spare_cpus * USABLE_SHARE_OF_SPARE_CPUS;
    if usable > 1.0 { usable.floor() } else { usable }
}
