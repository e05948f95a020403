//! The governor: it watches the database during a backup, and sheds or adds readers to suit it.

mod control;
mod histogram;
pub mod pace;
#[cfg(test)]
mod simulation;

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tiptoe_api::event::{Latency, Warning};

use self::control::{Control, Order, Window};
use self::histogram::Histogram;
use self::pace::Pace;
use crate::host::cpu::share::CpuShare;
use crate::host::device::write_latency::WriteLatency;
use crate::postgres::client::probe::Probe;
use crate::reporting::observer::Observer;

const WINDOW: Duration = Duration::from_millis(300);
const BUSY_PROBE_INTERVAL: Duration = Duration::from_millis(3);
const IDLE_PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// Counters lag by a second, so at the start only a quick series of glances can tell a busy database.
const FIRST_GLANCES: usize = 30;
const GLANCE_INTERVAL: Duration = Duration::from_micros(300);
/// On PostgreSQL 14, each look at the counters makes the server write a file.
const COUNTERS_INTERVAL: Duration = Duration::from_secs(1);
/// Monitoring alone reads fewer.
const BUSY_ROWS_PER_SECOND: f64 = 200.0;
/// The backup's own logins read catalogs, which shows in the first one or two intervals.
const BUSY_INTERVALS: u32 = 3;
const RECONNECT_INTERVAL: Duration = Duration::from_secs(10);
const STAYS_BUSY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// How much slower than without the backup the tail of the probes may be.
    pub latency_percent: u32,
    /// The share of the planned readers that always works. 100 turns the governor off.
    pub floor_percent: u32,
}

impl Budget {
    fn floor(self, planned_readers: u32) -> f64 {
        f64::from(planned_readers * self.floor_percent) / 100.0
    }
}

pub struct Governor<'a> {
    pub pace: &'a Pace,
    pub cpu: &'a CpuShare,
    pub observer: &'a dyn Observer,
    pub planned_readers: u32,
    pub budget: Budget,
    /// The device that commits wait for.
    pub wal_device: u64,
}

#[derive(Default)]
pub struct Felt {
    pub before: Option<Latency>,
    pub during: Option<Latency>,
}

struct Watch<'a> {
    probe: Probe,
    device: WriteLatency,
    stop: &'a Receiver<()>,
    counted: (Instant, f64),
    busy_intervals: u32,
    busy_until: Instant,
}

impl Governor<'_> {
    /// Drops `ready` once its first order is in force, and runs until `stop` is closed.
    pub fn run(&self, ready: Sender<()>, stop: &Receiver<()>) -> Felt {
        let (mut before, mut during) = (Histogram::default(), Histogram::default());
        let (mut ready, mut warned) = (Some(ready), false);
        while self.govern(&mut ready, stop, &mut before, &mut during).is_none() {
            // A probe that worked and then timed out or broke is a sign of the worst pain, not of none.
            ready.take();
            if before.summary().is_some() || self.pace.is_holding_back() {
                self.pace.allow(self.budget.floor(self.planned_readers));
            }
            self.cpu.set_idle(false);
            if !std::mem::replace(&mut warned, true) {
                let message = "the probe's connection failed, so for now the readers do not adapt to the database";
                self.observer.warn(Warning::new("GovernorOff", message));
            }
            if stop.recv_timeout(RECONNECT_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
        self.pace.allow(f64::INFINITY);
        self.cpu.set_idle(false);
        Felt { before: before.summary(), during: during.summary() }
    }

    fn govern(
        &self,
        ready: &mut Option<Sender<()>>,
        stop: &Receiver<()>,
        before: &mut Histogram,
        during: &mut Histogram,
    ) -> Option<()> {
        let (probe, now) = (Probe::connect()?, Instant::now());
        let counted = (now, probe.rows()?);
        let mut watch = Watch {
            probe,
            device: WriteLatency::of(self.wal_device),
            stop,
            counted,
            busy_intervals: 0,
            busy_until: now,
        };
        let mut control = Control::new(self.planned_readers, self.budget);
        let (mut window, mut is_idle) = (watch.first_look()?, false);
        let first_look = window.probe_micros.clone();
        loop {
            let order = control.next(&window);
            self.pace.allow(match order {
                Order::FullSpeed => f64::INFINITY,
                Order::Calm => 0.0,
                Order::Readers(readers) => readers,
            });
            let holds_back = matches!(order, Order::Readers(_)) && !self.pace.cpu.is_saturated();
            if std::mem::replace(&mut is_idle, holds_back) != holds_back {
                self.cpu.set_idle(holds_back);
            }
            // Calm windows say better what is usual than the first look, whose probes come back to back.
            if ready.take().is_some() && order != Order::Calm {
                before.add(&first_look);
            }
            let stopped;
            (window, stopped) = watch.window(order == Order::FullSpeed)?;
            if order == Order::Calm { &mut *before } else { &mut *during }.add(&window.probe_micros);
            if stopped {
                return Some(());
            }
        }
    }
}

impl Watch<'_> {
    fn micros(&self) -> Option<f64> {
        self.probe.latency().map(|latency| latency.as_secs_f64() * 1e6)
    }

    fn first_look(&mut self) -> Option<Window> {
        let mut window = Window { device_write_micros: self.device.take_micros(), ..Window::default() };
        for _ in 0..FIRST_GLANCES {
            std::thread::sleep(GLANCE_INTERVAL);
            window.probe_micros.push(self.micros()?);
            window.database_is_busy = window.database_is_busy || self.probe.sees_a_query()?;
        }
        self.busy_until += if window.database_is_busy { STAYS_BUSY } else { Duration::ZERO };
        Some(window)
    }

    /// Also returns whether the backup has ended.
    fn window(&mut self, at_full_speed: bool) -> Option<(Window, bool)> {
        let interval = if at_full_speed { IDLE_PROBE_INTERVAL } else { BUSY_PROBE_INTERVAL };
        let (started, mut window) = (Instant::now(), Window::default());
        while started.elapsed() < WINDOW {
            if self.stop.recv_timeout(interval) != Err(RecvTimeoutError::Timeout) {
                return Some((window, true));
            }
            window.probe_micros.push(self.micros()?);
        }
        let (now, mut is_busy) = (Instant::now(), self.probe.sees_a_query()?);
        if now - self.counted.0 >= COUNTERS_INTERVAL {
            let (then, rows_then) = std::mem::replace(&mut self.counted, (now, self.probe.rows()?));
            let is_moving = self.counted.1 - rows_then > BUSY_ROWS_PER_SECOND * (now - then).as_secs_f64();
            self.busy_intervals = if is_moving { self.busy_intervals + 1 } else { 0 };
            is_busy |= self.busy_intervals >= BUSY_INTERVALS;
        }
        if is_busy {
            self.busy_until = now + STAYS_BUSY;
        }
        (window.database_is_busy, window.device_write_micros) = (now < self.busy_until, self.device.take_micros());
        Some((window, false))
    }
}
