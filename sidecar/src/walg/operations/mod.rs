//! What tiptoe does with wal-g's backups: `restore`, `export` and `verify`.
//!
//! `recovery` chooses the backup and the last WAL record for a target. `replay` gives a restored directory that WAL,
//! and the settings with which PostgreSQL replays it.

pub mod export;
pub(super) mod recovery;
mod replay;
pub(super) mod restore;
pub mod verify;
