//! The commands that decide which backups stay.

pub mod pin;
pub mod prune;
