//! What a restored cluster needs beyond the backup's files, so that a stock PostgreSQL starts on it.
//!
//! Before anything is written, `inspection` checks the `archived_wal` that is to be replayed. After the files are
//! copied, `replay` puts that WAL in place, `configuration` frees the settings of their ties to the source,
//! `backup_manifest` lists the files for `pg_verifybackup`, and `replay` adds the settings for recovery.

mod added_files;
pub mod archived_wal;
pub mod backup_manifest;
mod configuration;
mod created_tablespaces;
pub mod ending;
pub mod inspection;
pub mod kept_wal;
pub mod replay;
pub mod self_contained;
pub mod staging;
