//! Everything that tiptoe knows of wal-g: its repositories, which are only ever read, its settings and its commands.
//!
//! `repository` reads wal-g's backups and WAL, and `unpack` turns a backup's tar archives into files. `operations`
//! restores, exports and verifies with those. Where wal-g and tiptoe share a prefix, `coexistence` and `restore_order`
//! decide whose backups a command means. `command_line` translates wal-g's commands and settings into tiptoe's.
//!
//! Only `cli` uses this module. `docs/from-wal-g.md` describes it for users.

pub mod coexistence;
pub mod command_line;
pub mod operations;
pub mod repository;
pub mod restore_order;
mod unpack;

#[cfg(test)]
mod tests;

// FORWARDERS

pub use self::command_line::{launch, settings};
pub use self::operations::export;
#[cfg(test)]
pub use self::operations::verify;
#[cfg(test)]
pub use self::repository::catalog;
pub use self::repository::wal_archive as log;
