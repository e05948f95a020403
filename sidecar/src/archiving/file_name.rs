//! Checking the name of a file that PostgreSQL asks to archive or to restore.
//!
//! The name becomes part of a key in the store and of local paths, so it must not lead out of either.

use crate::reporting::error::{Result, invalid_settings};

/// This is `MAXFNAMELEN` in PostgreSQL's `xlog_internal.h`.
const MAX_NAME_BYTES: usize = 64;

pub(super) fn check_wal_file_name(name: &str) -> Result<()> {
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    let has_only_safe_characters = name.chars().all(|character| character.is_ascii_alphanumeric() || character == '.');
    if name.len() <= MAX_NAME_BYTES && starts_well && has_only_safe_characters {
        return Ok(());
    }
    Err(invalid_settings(format!("{name:?} is not the name of a WAL file"), "pass what PostgreSQL gives as %p or %f"))
}
