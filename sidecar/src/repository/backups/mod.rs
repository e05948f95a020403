//! Storing, finding and reading backups.

pub mod catalog;
pub mod file_bytes;
pub mod index;
pub mod inventory;
pub mod pack;
pub mod resolver;
pub mod run;
pub mod stored;
pub mod succession;
pub mod unfinished;
pub mod uploads;
