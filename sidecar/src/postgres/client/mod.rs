//! Talking to a running server.

pub mod backup_start;
pub mod login;
pub mod passfile;
pub mod probe;
pub mod session;
pub mod shutdown;
pub mod slot;
pub mod tls;
pub mod wal_guard;
