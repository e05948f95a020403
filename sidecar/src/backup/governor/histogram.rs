//! Percentiles of any number of latencies, to within 1%, in bounded memory.

use std::collections::BTreeMap;

use tiptoe_api::event::Latency;

/// Bucket `n` counts the latencies that are nearest to this ratio to the power of `n`, in microseconds.
const BUCKET_RATIO: f64 = 1.02;

#[derive(Default)]
pub struct LatencyHistogram {
    counts_by_bucket: BTreeMap<i32, u64>,
}

impl LatencyHistogram {
    pub fn add(&mut self, latencies_micros: &[f64]) {
        for micros in latencies_micros {
            let bucket = micros.max(1.0).log(BUCKET_RATIO).round() as i32;
            *self.counts_by_bucket.entry(bucket).or_default() += 1;
        }
    }

    /// The median and the 99th percentile, or `None` if nothing was added.
    pub fn summary(&self) -> Option<Latency> {
        Some(Latency {
            samples: self.count(),
            p50_micros: self.percentile_micros(50)?,
            p99_micros: self.percentile_micros(99)?,
        })
    }

    fn count(&self) -> u64 {
        self.counts_by_bucket.values().sum()
    }

    fn percentile_micros(&self, percent: u64) -> Option<u64> {
        let total = self.count();
        let mut counted = 0;
        for (bucket, count) in &self.counts_by_bucket {
            counted += count;
            if counted * 100 >= total * percent {
                return Some(BUCKET_RATIO.powi(*bucket).round() as u64);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_a_percent() {
        let mut histogram = LatencyHistogram::default();
        assert_eq!(histogram.summary(), None);

        let latencies_micros: Vec<_> = (1..=10_000).map(f64::from).collect();
        histogram.add(&latencies_micros);
        let latency = histogram.summary().unwrap();
        assert!(latency.p50_micros.abs_diff(5000) <= 50, "{latency:?}");
        assert!(latency.p99_micros.abs_diff(9900) <= 99, "{latency:?}");
    }
}
