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
