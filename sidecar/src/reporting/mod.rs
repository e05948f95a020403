//! How work tells its caller of progress, warnings and failures.

pub mod error;
pub mod observer;
