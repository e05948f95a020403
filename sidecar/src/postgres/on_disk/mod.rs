//! Reading and writing PostgreSQL's own files, with no connection to a server.

pub mod backup_manifest;
pub mod capacity;
pub mod configuration;
pub mod control;
mod fields;
pub mod files;
pub mod page;
pub mod recovery_settings;
pub mod relation;
pub mod superusers;
pub mod wal;
