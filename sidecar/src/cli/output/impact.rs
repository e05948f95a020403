//! Describes what a backup cost, in lines for people.

use tiptoe_api::event::{Impact, Latency};
use tiptoe_api::size;

/// What was not measured gets no line.
pub fn lines(impact: &Impact) -> Vec<String> {
    let mut lines = vec![format!(
        "{}/s, {:.1} s of CPU, {} of memory, {:.1} s yielded to the database",
        size::format(impact.bytes_per_second),
        impact.cpu_millis as f64 / 1000.0,
        size::format(impact.peak_memory_bytes),
        impact.yielded_millis as f64 / 1000.0,
    )];
    if let (Some(before), Some(after)) = (impact.cached_bytes_before, impact.cached_bytes_after) {
        lines.push(format!("page cache: {} before, {} after", size::format(before), size::format(after)));
    }
    if let (Some(before), Some(during)) = (impact.probe_before, impact.probe_during) {
        lines.push(format!("probe p50 / p99: {} before, {} during", percentiles(before), percentiles(during)));
    }
    lines
}

fn percentiles(latency: Latency) -> String {
    format!("{} / {} \u{b5}s", latency.p50_micros, latency.p99_micros)
}
