//! The files in `pg_wal`: segments with their pages and records, timeline histories, and WAL summaries.

pub mod body;
pub mod geometry;
pub mod history;
pub mod patch;
pub mod record;
pub mod scanner;
pub mod summaries;
pub mod transaction;
pub mod version;
