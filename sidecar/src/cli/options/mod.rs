//! Options that several commands share.

pub mod conninfo;
pub mod repository;
pub mod source;
pub mod target;
pub mod tuning;
