//! Tables of tests for choosing a timeline, a backup and a last record, and for the recovery windows.
//!
//! `planner` runs against a fake source. The others run against real WAL in a store in memory, which `fixture` writes.

mod choice;
pub mod fixture;
mod own_archive;
mod planner;
mod request;
mod search;
mod timeline;
mod windows;
