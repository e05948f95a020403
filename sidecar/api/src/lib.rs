//! All that the operator and the sidecar share: the sizing rules and the JSON events.
//!
//! Everything here is pure. Nothing reads a file, a clock or the network.

pub mod duration;
pub mod event;
pub mod failure;
pub mod instance;
pub mod plan;
pub mod size;
pub mod time;
pub mod wal;
