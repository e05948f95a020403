//! Turning the error of a query into a failure with a reason and a remedy.
//!
//! An `action` completes the words "cannot ...", as "stop the backup" does.

use std::fmt::Display;

use tokio_postgres::error::{DbError, SqlState};

use crate::postgres::client::login::describe_error;
use crate::reporting::error::{Failure, Reason};

/// The causes of a failed query that have different remedies.
enum QueryProblem {
    MissingPrivilege,
    /// A path in the answer cannot be sent in the client's encoding.
    PathNotUtf8,
    NoFreeSlot,
    /// The server's settings allow no backup or no slot.
    UnsuitableSettings,
    /// The connection broke or the server's state changed, so another try may succeed.
    Interrupted,
}

impl QueryProblem {
    fn classify(error: &tokio_postgres::Error) -> Self {
        let Some(server_error) = error.as_db_error() else {
            return Self::Interrupted;
        };
        match *server_error.code() {
            SqlState::INSUFFICIENT_PRIVILEGE => Self::MissingPrivilege,
            SqlState::CHARACTER_NOT_IN_REPERTOIRE => Self::PathNotUtf8,
            SqlState::CONFIGURATION_LIMIT_EXCEEDED => Self::NoFreeSlot,
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE if !reports_promotion(server_error) => Self::UnsuitableSettings,
            _ => Self::Interrupted,
        }
    }
}

/// Whether the server says that the standby was promoted during the backup.
///
/// Only the text can tell: the complaint about `full_page_writes=off` has the same SQLSTATE and comes from the same
/// routine. So where `lc_messages` is not English, a promotion is reported as unsuitable settings.
fn reports_promotion(server_error: &DbError) -> bool {
    server_error.message().contains("promoted")
}

/// Makes the failure for a query that has returned `error`.
pub fn query_failed(action: &str, error: &tokio_postgres::Error) -> Failure {
    let cause = describe_error(error);
    let failure = |reason, hint| Failure::new(reason, format!("cannot {action}: {cause}"), hint);
    match QueryProblem::classify(error) {
        QueryProblem::MissingPrivilege => failure(Reason::MissingPrivilege, "grant it to the role"),
        QueryProblem::PathNotUtf8 => not_utf8("one of its paths"),
        QueryProblem::NoFreeSlot => {
            failure(Reason::DatabaseUnsupported, "drop an unused slot, or raise max_replication_slots")
        }
        QueryProblem::UnsuitableSettings => failure(
            Reason::DatabaseUnsupported,
            "a backup needs wal_level=replica or higher, max_replication_slots above 0, and on a standby a primary \
             with full_page_writes=on",
        ),
        QueryProblem::Interrupted => interrupted(action, &cause),
    }
}

/// Makes the failure for a session that cannot go on, although a new one might succeed.
pub fn interrupted(action: &str, cause: &str) -> Failure {
    Failure::new(
        Reason::BackupInterrupted,
        format!("cannot {action}: {cause}"),
        "check the server's log for a restart, a promotion or a terminated session, and back up again",
    )
}

/// Makes the failure for a data directory or a tablespace whose path is not UTF-8.
pub fn not_utf8(which_path: impl Display) -> Failure {
    Failure::new(
        Reason::DatabaseUnsupported,
        format!("cannot back up this cluster: {which_path} is not UTF-8"),
        "move it to a path that is; the names of files inside it may be anything",
    )
}
