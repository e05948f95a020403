//! The failures of reading an object that every kind of store reports in the same words.

use super::location::Location;
use crate::reporting::error::{Failure, Reason, damaged};

/// Makes the failure for an object that is needed and does not exist.
pub fn missing(location: &Location, key: &str) -> Failure {
    Failure::new(
        Reason::ObjectMissing,
        format!("cannot read {location}/{key}: it does not exist"),
        "restore another backup, and check that no lifecycle rule or script deletes from the repository",
    )
}

/// Makes the failure for an object that ends before the range that was asked for.
pub fn too_short(location: &Location, key: &str) -> Failure {
    damaged(format_args!("{location}/{key} is shorter than its index says"))
}

/// Makes the failure for an object that is longer than one of its kind can be.
pub fn too_long(location: &Location, key: &str, max_bytes: u64) -> Failure {
    damaged(format_args!("{location}/{key} is longer than {max_bytes} bytes"))
}
