//! Exporting a backup as one tar stream, which unpacks into a directory that PostgreSQL starts on.

mod stream;
mod tar_writer;

pub use self::stream::export;
pub use self::tar_writer::{TABLESPACES_DIR, tablespace_link_target, tar_write_failure};

// FORWARDERS
#[deprecated(note = "use TABLESPACES_DIR")]
pub const TABLESPACES: &str = TABLESPACES_DIR;

#[deprecated(note = "use tablespace_link_target")]
pub fn link_target(oid: impl std::fmt::Display) -> String {
    tablespace_link_target(oid)
}

#[deprecated(note = "use tar_write_failure")]
pub fn unwritten(error: std::io::Error) -> crate::reporting::error::Failure {
    tar_write_failure(error)
}
