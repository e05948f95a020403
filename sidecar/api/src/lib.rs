//! All that the operator and the sidecar share: the sizing rules and the JSON events.
//!
//! All but `endpoint` is pure, and reads no file, clock or socket.

pub mod duration;
pub mod endpoint;
pub mod event;
pub mod failure;
pub mod instance;
pub mod plan;
pub mod size;
pub mod time;
pub mod wal;
