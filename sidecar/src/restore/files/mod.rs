//! Fetching a backup's files and writing them, so that each page is fetched and written once.
//!
//! The work flows through these stages:
//!
//! 1. `write_ranges` walks the backup, and cuts each file into ranges that are written with one call.
//! 2. `compare`, in a delta restore only, drops the pages that the file on disk holds already.
//! 3. `download_tasks` groups the ranges into tasks, and plans the requests that fetch their pages.
//! 4. `download` makes those requests, puts each range together, and writes it.

pub mod compare;
pub mod deferred;
pub mod download;
pub mod download_tasks;
pub mod parallelism;
mod restored_file;
mod shared_range;
pub mod write_ranges;
