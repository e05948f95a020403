//! Which major versions of PostgreSQL this release can back up.

use std::ops::RangeInclusive;

use crate::reporting::error::{Failure, Reason, Result};

const SUPPORTED_MAJOR_VERSIONS: RangeInclusive<u32> = 14..=18;

/// Fails for a version whose files and backup functions this release does not know.
pub fn check_version(major_version: u32) -> Result<()> {
    if SUPPORTED_MAJOR_VERSIONS.contains(&major_version) {
        return Ok(());
    }
    let oldest = SUPPORTED_MAJOR_VERSIONS.start();
    let newest = SUPPORTED_MAJOR_VERSIONS.end();
    Err(Failure::new(
        Reason::DatabaseUnsupported,
        format!("cannot back up PostgreSQL {major_version}"),
        format!("this release of tiptoe backs up {oldest} to {newest}"),
    ))
}
