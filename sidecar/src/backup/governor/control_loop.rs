//! The governor's thread, which keeps sampling the database, deciding how many readers may work, and applying that.
//!
//! The samples come from probes, which are trivial queries on a connection of their own. A failure of that connection
//! never fails the backup.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use tiptoe_api::event::{Latency, Warning};

use super::histogram::LatencyHistogram;
use super::pace::ReaderPace;
use super::policy::{GovernorBudget, ReaderAllowance, ReaderPolicy};
use super::sampler::{DatabaseSampler, ProbeFailed, SampleEnd, is_stopped_within};
use crate::host::cpu::share::CpuShare;
use crate::reporting::observer::Observer;

const RECONNECT_INTERVAL: Duration = Duration::from_secs(10);
const BUSY_PROBE_INTERVAL: Duration = Duration::from_millis(3);
const IDLE_PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// Slows one backup's readers down while they hurt the database.
pub struct Governor<'a> {
    pub pace: &'a ReaderPace,
    pub cpu: &'a CpuShare,
    pub observer: &'a dyn Observer,
    pub planned_readers: u32,
    pub budget: GovernorBudget,
    /// The number of the device that holds the WAL, which is the one that commits wait for.
    pub wal_device: u64,
}

/// How long the probes took. Each is `None` if there were no such probes.
#[derive(Clone, Copy, Default)]
pub struct ProbeLatencies {
    /// This is from before the readers started, and from their pauses.
    pub without_backup: Option<Latency>,
    pub with_backup: Option<Latency>,
}

#[derive(Default)]
struct ProbeHistograms {
    without_backup: LatencyHistogram,
    with_backup: LatencyHistogram,
}

impl Governor<'_> {
    /// Governs until `stop` is closed, and then frees the readers. It drops `starting` once its first decision is in
    /// force, or it has failed to make one.
    pub fn run(&self, starting: Sender<()>, stop: &Receiver<()>) -> ProbeLatencies {
        let mut starting = Some(starting);
        let mut histograms = ProbeHistograms::default();
        let mut has_warned = false;
        while let Err(ProbeFailed) = self.connect_and_govern(&mut starting, stop, &mut histograms) {
            starting = None;
            self.hold_readers_without_probe(&histograms);
            if !has_warned {
                let message = "the probe's connection failed, so for now the readers do not adapt to the database";
                self.observer.warn(Warning::new("GovernorOff", message));
                has_warned = true;
            }
            if is_stopped_within(stop, RECONNECT_INTERVAL) {
                break;
            }
        }
        self.pace.allow_readers(f64::INFINITY);
        self.cpu.set_idle(false);
        ProbeLatencies {
            without_backup: histograms.without_backup.summary(),
            with_backup: histograms.with_backup.summary(),
        }
    }

    /// A probe that worked and then timed out or broke is a sign of the worst slowdown, not of none, so the readers
    /// drop to their floor. If no probe has ever worked, they stay at full speed.
    fn hold_readers_without_probe(&self, histograms: &ProbeHistograms) {
        let has_probed = histograms.without_backup.summary().is_some() || self.pace.is_limiting_readers();
        if has_probed {
            self.pace.allow_readers(self.budget.min_readers(self.planned_readers));
        }
        self.cpu.set_idle(false);
    }

    /// Governs over one connection, until `stop` is closed or a probe fails.
    fn connect_and_govern(
        &self,
        starting: &mut Option<Sender<()>>,
        stop: &Receiver<()>,
        histograms: &mut ProbeHistograms,
    ) -> Result<(), ProbeFailed> {
        let mut sampler = DatabaseSampler::connect(self.wal_device, stop)?;
        let mut policy = ReaderPolicy::new(self.planned_readers, self.budget);
        let mut has_idle_priority = false;
        let mut sample = sampler.take_first_sample()?;
        loop {
            let allowance = policy.decide(&sample, self.pace.spare_cpus());
            tracing::debug!(?allowance, sample.device_write_micros, "the governor has decided");
            self.apply(allowance, &mut has_idle_priority);
            if let Some(starting) = starting.take() {
                drop(starting);
                // A pause says better what is usual than the first sample, whose probes come back to back.
                if allowance != ReaderAllowance::Pause {
                    histograms.without_backup.add(&sample.probe_micros);
                }
            }

            let at_full_speed = allowance == ReaderAllowance::FullSpeed;
            let next = sampler.take_sample(if at_full_speed { IDLE_PROBE_INTERVAL } else { BUSY_PROBE_INTERVAL })?;
            sample = next.sample;
            match allowance {
                ReaderAllowance::Pause => histograms.without_backup.add(&sample.probe_micros),
                _ => histograms.with_backup.add(&sample.probe_micros),
            }
            if next.end == SampleEnd::Stopped {
                return Ok(());
            }
        }
    }

    /// Limits the readers, and switches this process to or from the idle CPU priority.
    fn apply(&self, allowance: ReaderAllowance, has_idle_priority: &mut bool) {
        self.pace.allow_readers(match allowance {
            ReaderAllowance::FullSpeed => f64::INFINITY,
            ReaderAllowance::Pause => 0.0,
            ReaderAllowance::Limited(readers) => readers,
        });
        // At the idle priority the backup gives way at once, but would starve on a machine with no CPU to spare.
        // The probes are sent at that priority too, which delays some. So the pauses keep it, to be comparable.
        let wants_idle_priority = allowance != ReaderAllowance::FullSpeed && !self.pace.is_cpu_saturated();
        if *has_idle_priority != wants_idle_priority {
            self.cpu.set_idle(wants_idle_priority);
            *has_idle_priority = wants_idle_priority;
        }
    }
}
