//! The impact report as text.

use tiptoe_api::event::{Impact, Latency};
use tiptoe_api::size;

pub fn lines(impact: &Impact) -> Vec<String> {
    let cost = format!(
        "{}/s, {:.1} s of CPU, {} of memory, {:.1} s yielded to the database",
        size::format(impact.bytes_per_second),
        impact.cpu_millis as f64 / 1000.0,
        size::format(impact.peak_memory_bytes),
        impact.yielded_millis as f64 / 1000.0,
    );
    let cached = impact.cached_bytes_before.zip(impact.cached_bytes_after);
    let cached = cached
        .map(|(before, after)| format!("page cache: {} before, {} after", size::format(before), size::format(after)));
    let latency = |latency: Latency| format!("{} / {} \u{b5}s", latency.p50_micros, latency.p99_micros);
    let probes = impact.probe_before.zip(impact.probe_during);
    let probes = probes
        .map(|(before, during)| format!("probe p50 / p99: {} before, {} during", latency(before), latency(during)));
    [Some(cost), cached, probes].into_iter().flatten().collect()
}
