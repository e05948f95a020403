//! All that a command prints.

pub mod impact;
pub mod report;
