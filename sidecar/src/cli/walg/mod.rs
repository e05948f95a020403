//! The commands that exist only for wal-g's scripts.

pub mod backup_list;
pub mod delete;
