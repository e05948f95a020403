//! PostgreSQL's own files.

pub mod backup_manifest;
pub mod configuration;
pub mod control;
pub mod files;
pub mod history;
pub mod page;
pub mod recovery_settings;
pub mod summaries;
pub mod wal;
pub mod wal_patch;
pub mod wal_record;
