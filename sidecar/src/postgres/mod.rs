//! What tiptoe knows of PostgreSQL: its files in `on_disk`, and talking to a running server in `client`.

pub mod client;
pub mod lsn;
pub mod on_disk;
mod version;

pub use self::version::check_version;
