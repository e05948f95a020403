//! Reading a repository that wal-g has written. Nothing here ever writes to it.
//!
//! `catalog` finds the backups, and `backup` is what their metadata says. `wal_archive` reads the WAL. `object` fetches
//! and decompresses a single object of either kind.

pub mod backup;
pub mod catalog;
pub(super) mod object;
pub mod wal_archive;
