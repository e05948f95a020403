//! Percentiles of any number of latencies, to within 1%, in bounded memory.

use std::collections::BTreeMap;

use tiptoe_api::event::Latency;

const STEP: f64 = 1.02;

#[derive(Default)]
pub struct Histogram(BTreeMap<i32, u64>);

impl Histogram {
    pub fn add(&mut self, micros: &[f64]) {
        micros.iter().for_each(|micros| *self.0.entry(micros.max(1.0).log(STEP).round() as i32).or_default() += 1);
    }

    pub fn summary(&self) -> Option<Latency> {
        let samples: u64 = self.0.values().sum();
        let percentile = |percent: u64| {
            let mut seen = 0;
            let (bucket, _) = self.0.iter().find(|(_, count)| {
                seen += **count;
                seen * 100 >= samples * percent
            })?;
            Some(STEP.powi(*bucket).round() as u64)
        };
        Some(Latency { samples, p50_micros: percentile(50)?, p99_micros: percentile(99)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_a_percent() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.summary(), None);
        histogram.add(&(1..=10_000).map(f64::from).collect::<Vec<_>>());
        let latency = histogram.summary().unwrap();
        assert!(latency.p50_micros.abs_diff(5000) <= 50 && latency.p99_micros.abs_diff(9900) <= 99, "{latency:?}");
    }
}
