//! Moving WAL from a server's `pg_wal` into the archive. Nothing here waits, retries or looks at a clock, so a
//! simulation can drive it step by step.
//!
//! `resume` finds out where to begin and `uploader` goes on from there. Both read through the trait in `wal_files`,
//! which `wal_directory` implements for a real server.

pub mod resume;
pub mod uploader;
pub(super) mod wal_directory;
pub mod wal_files;
