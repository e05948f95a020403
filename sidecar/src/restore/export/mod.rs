//! Exporting a backup as one tar stream, which unpacks into a directory that PostgreSQL starts on.

mod stream;
mod tar_writer;

pub use self::stream::export;
pub use self::tar_writer::{TABLESPACES_DIR, tablespace_link_target, tar_write_failure};
