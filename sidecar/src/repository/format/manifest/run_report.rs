//! What a manifest records of how its backup went: the plan, the cost and the warnings.
//!
//! These types look like those of `tiptoe_api`, but belong to the stored format. The API may gain a field at any
//! time, while a change here changes what every repository holds.

use serde::{Deserialize, Serialize};
use tiptoe_api::event::{Impact, Latency, Method, Warning};
use tiptoe_api::plan::{IoMode, Plan};

/// The sizes and the parallelism that a backup ran with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredPlan {
    io_mode: StoredIoMode,
    read_size_bytes: u64,
    readers: u32,
    part_size_bytes: u64,
    uploaders: u32,
    downloads: u32,
    cpu_weight: u32,
    memory_bytes: u64,
    reasons: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum StoredIoMode {
    Auto,
    Direct,
    Buffered,
}

/// What a backup cost the machine and the database.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredImpact {
    bytes_per_second: u64,
    cpu_millis: u64,
    peak_memory_bytes: u64,
    cached_bytes_before: Option<u64>,
    cached_bytes_after: Option<u64>,
    probe_before: Option<StoredLatency>,
    probe_during: Option<StoredLatency>,
    yielded_millis: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredLatency {
    samples: u64,
    p50_micros: u64,
    p99_micros: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredWarning {
    reason: String,
    message: String,
}

/// How an incremental found the pages that had changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StoredMethod {
    Scan,
    Summaries,
}

impl From<Plan> for StoredPlan {
    fn from(plan: Plan) -> Self {
        Self {
            io_mode: plan.io_mode.into(),
            read_size_bytes: plan.read_size_bytes,
            readers: plan.readers,
            part_size_bytes: plan.part_size_bytes,
            uploaders: plan.uploaders,
            downloads: plan.downloads,
            cpu_weight: plan.cpu_weight,
            memory_bytes: plan.memory_bytes,
            reasons: plan.reasons,
        }
    }
}

impl From<StoredPlan> for Plan {
    fn from(plan: StoredPlan) -> Self {
        Self {
            io_mode: plan.io_mode.into(),
            read_size_bytes: plan.read_size_bytes,
            readers: plan.readers,
            part_size_bytes: plan.part_size_bytes,
            uploaders: plan.uploaders,
            downloads: plan.downloads,
            cpu_weight: plan.cpu_weight,
            memory_bytes: plan.memory_bytes,
            reasons: plan.reasons,
        }
    }
}

impl From<IoMode> for StoredIoMode {
    fn from(mode: IoMode) -> Self {
        match mode {
            IoMode::Auto => Self::Auto,
            IoMode::Direct => Self::Direct,
            IoMode::Buffered => Self::Buffered,
        }
    }
}

impl From<StoredIoMode> for IoMode {
    fn from(mode: StoredIoMode) -> Self {
        match mode {
            StoredIoMode::Auto => Self::Auto,
            StoredIoMode::Direct => Self::Direct,
            StoredIoMode::Buffered => Self::Buffered,
        }
    }
}

impl From<Impact> for StoredImpact {
    fn from(impact: Impact) -> Self {
        Self {
            bytes_per_second: impact.bytes_per_second,
            cpu_millis: impact.cpu_millis,
            peak_memory_bytes: impact.peak_memory_bytes,
            cached_bytes_before: impact.cached_bytes_before,
            cached_bytes_after: impact.cached_bytes_after,
            probe_before: impact.probe_before.map(Into::into),
            probe_during: impact.probe_during.map(Into::into),
            yielded_millis: impact.yielded_millis,
        }
    }
}

impl From<StoredImpact> for Impact {
    fn from(impact: StoredImpact) -> Self {
        Self {
            bytes_per_second: impact.bytes_per_second,
            cpu_millis: impact.cpu_millis,
            peak_memory_bytes: impact.peak_memory_bytes,
            cached_bytes_before: impact.cached_bytes_before,
            cached_bytes_after: impact.cached_bytes_after,
            probe_before: impact.probe_before.map(Into::into),
            probe_during: impact.probe_during.map(Into::into),
            yielded_millis: impact.yielded_millis,
        }
    }
}

impl From<Latency> for StoredLatency {
    fn from(latency: Latency) -> Self {
        Self { samples: latency.samples, p50_micros: latency.p50_micros, p99_micros: latency.p99_micros }
    }
}

impl From<StoredLatency> for Latency {
    fn from(latency: StoredLatency) -> Self {
        Self { samples: latency.samples, p50_micros: latency.p50_micros, p99_micros: latency.p99_micros }
    }
}

impl From<Warning> for StoredWarning {
    fn from(warning: Warning) -> Self {
        Self { reason: warning.reason, message: warning.message }
    }
}

impl From<StoredWarning> for Warning {
    fn from(warning: StoredWarning) -> Self {
        Self { reason: warning.reason, message: warning.message }
    }
}

impl From<Method> for StoredMethod {
    fn from(method: Method) -> Self {
        match method {
            Method::Scan => Self::Scan,
            Method::Summaries => Self::Summaries,
        }
    }
}

impl From<StoredMethod> for Method {
    fn from(method: StoredMethod) -> Self {
        match method {
            StoredMethod::Scan => Self::Scan,
            StoredMethod::Summaries => Self::Summaries,
        }
    }
}
