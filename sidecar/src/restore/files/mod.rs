//! Fetching a backup's files and writing them.

pub mod compare;
pub mod download;
pub mod fetches;
pub mod parallelism;
pub mod write_ranges;
