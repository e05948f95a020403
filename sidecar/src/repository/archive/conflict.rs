//! The failure of a writer whose WAL differs from what the archive already holds.

use std::fmt::Display;

use crate::reporting::error::{Failure, Reason};

/// `what` names the file or the range of WAL that differs.
pub fn wal_conflict(what: impl Display) -> Failure {
    Failure::new(
        Reason::WalConflict,
        format!("the archive holds other WAL as {what}"),
        "this is a copy of the cluster, or one that was rolled back; give it another prefix, or a new timeline by \
         restoring an online backup of it",
    )
}
