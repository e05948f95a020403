//! All that the operator and the sidecar share: the commands that go one way (`invocation`), the JSON events that
//! come back (`event`, `failure` and `wal`), the sizing rules (`plan` and `instance`), and how people write sizes,
//! durations and times.
//!
//! Every module but `endpoint` is pure, and reads no file, clock or socket.

pub mod duration;
pub mod endpoint;
pub mod event;
pub mod failure;
pub mod instance;
pub mod invocation;
pub mod plan;
pub mod size;
pub mod time;
pub mod wal;
