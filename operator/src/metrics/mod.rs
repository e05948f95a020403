//! The operator's Prometheus metrics, and the port that serves them and the health probe.
//!
//! All but the WAL figures come from the policies' status, so a restart loses nothing.

mod clone;
mod exporter;
mod policy;
pub mod wal;

pub use self::exporter::{OperatorMetrics, serve};
