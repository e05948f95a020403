//! Talking to a running server: logging in, the session that holds a backup and its WAL, and watching the server.

pub mod login;
pub mod probe;
pub mod session;
pub mod shutdown;
pub mod wal_guard;
