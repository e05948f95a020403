//! The block device under a directory.

pub mod topology;
pub mod write_latency;
