//! The governor's decisions: pure, and one for each window of probes.
//!
//! The readers stop now and then for a calm window, which shows what the database feels without us.
//! Against that, pain halves the readers and comfort adds a few, between a floor and the plan.

use std::collections::VecDeque;

use super::Budget;

/// Of the calm probes, the share that is taken as normal.
const TAIL: f64 = 0.98;
/// Older calm probes are forgotten, since the load changes over a long backup.
const CALM_PROBES_KEPT: usize = 600;
const CALM_WINDOWS: u32 = 2;
const WINDOWS_BETWEEN_CALMS: u32 = 60;
/// Shares of a window's probes that are over budget. With the steps below, they settle at 0.01.
const PAIN: f64 = 0.025;
const COMFORT: f64 = 0.005;
/// The device's mean swings with every checkpoint, so it counts for less than the probes.
const DEVICE_SLACK_MICROS: f64 = 50.0;

#[derive(Clone, Debug, Default)]
pub struct Window {
    pub probe_micros: Vec<f64>,
    pub device_write_micros: Option<f64>,
    pub database_is_busy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    FullSpeed,
    /// No reading in the next window.
    Calm,
    Readers(f64),
}

pub struct Control {
    planned: f64,
    floor: f64,
    tolerance: f64,
    readers: f64,
    calm_probes: VecDeque<f64>,
    calm_device_micros: Option<f64>,
    /// Counts busy windows; each cycle starts with the calm ones.
    position: u32,
    last: Order,
}

impl Control {
    pub fn new(planned_readers: u32, budget: Budget) -> Self {
        let planned = f64::from(planned_readers);
        let floor = budget.floor(planned_readers);
        Self {
            planned,
            floor,
            tolerance: 1.0 + f64::from(budget.latency_percent) / 100.0,
            // It feels its way up, since the database would pay for a guess that was too high.
            readers: floor,
            calm_probes: VecDeque::new(),
            calm_device_micros: None,
            position: 0,
            last: Order::FullSpeed,
        }
    }

    /// `window` is what was seen under the previous order.
    pub fn next(&mut self, window: &Window) -> Order {
        match self.last {
            Order::Calm => self.learn(window),
            Order::Readers(_) if window.database_is_busy => self.adjust(window),
            _ => {}
        }
        self.last = if !window.database_is_busy || self.floor >= self.planned {
            Order::FullSpeed
        } else {
            let is_calm = self.position % (CALM_WINDOWS + WINDOWS_BETWEEN_CALMS) < CALM_WINDOWS;
            self.position += 1;
            if is_calm { Order::Calm } else { Order::Readers(self.readers) }
        };
        self.last
    }

    fn learn(&mut self, window: &Window) {
        self.calm_probes.extend(&window.probe_micros);
        self.calm_probes.drain(..self.calm_probes.len().saturating_sub(CALM_PROBES_KEPT));
        if let Some(micros) = window.device_write_micros {
            self.calm_device_micros = Some(self.calm_device_micros.map_or(micros, |old| old.midpoint(micros)));
        }
    }

    fn adjust(&mut self, window: &Window) {
        let mut calm = Vec::from(self.calm_probes.clone());
        calm.sort_by(f64::total_cmp);
        let Some(normal) = calm.get((calm.len() as f64 * TAIL) as usize) else { return };
        let slow = window.probe_micros.iter().filter(|micros| **micros > normal * self.tolerance).count();
        let slow = slow as f64 / window.probe_micros.len().max(1) as f64;
        let device = window.device_write_micros.zip(self.calm_device_micros);
        let factor = match () {
            () if slow >= PAIN => 0.5,
            () if device.is_some_and(|(now, calm)| now > calm * self.tolerance + DEVICE_SLACK_MICROS) => 0.8,
            () if slow <= COMFORT => 1.2,
            () => 1.0,
        };
        self.readers = (self.readers * factor).clamp(self.floor, self.planned);
    }
}
