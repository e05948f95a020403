//! The crate's error type, and the remedies for operating system errors.

use std::io::{self, ErrorKind};
use std::path::Path;

pub use tiptoe_api::failure::{Failure, Reason};

pub type Result<T> = std::result::Result<T, Failure>;

pub fn invalid_settings(message: impl Into<String>, hint: impl Into<String>) -> Failure {
    Failure::new(Reason::InvalidSettings, message, hint)
}

/// Makes the failure for something in the repository that is not what its manifest or index says.
pub fn damaged(what: impl std::fmt::Display) -> Failure {
    let hint = "restore another backup (see `tiptoe list`), and take a new one";
    Failure::new(Reason::RepositoryDamaged, format!("the repository is damaged: {what}"), hint)
}

/// Serves callers for whom damage is a finding. Damage ends up in the inner result. Any other failure, such as an
/// outage, means that nothing can be said, and ends up in the outer one.
pub fn unless_damage<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(failure) if !failure.reason.is_damage() => Err(failure),
        finding => Ok(finding),
    }
}

const OPEN_FILES_HINT: &str = "raise the hard limit on open files (ulimit -Hn), or use fewer readers or downloads";

fn is_out_of_files(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Makes the failure for a local file that cannot be read, with a hint that fits the cause.
pub fn unreadable(path: &Path, error: impl Into<io::Error>) -> Failure {
    let error = error.into();
    let hint = match error.kind() {
        _ if is_out_of_files(&error) => OPEN_FILES_HINT,
        ErrorKind::PermissionDenied => "run as the directory's owner or as root",
        ErrorKind::NotFound => "check the path, and that its volume is mounted",
        _ => "check the device and the kernel's log",
    };
    Failure::new(Reason::SourceUnreadable, format!("cannot read {}: {error}", path.display()), hint)
}

/// Makes the failure for a local file that cannot be written, with a hint that fits the cause.
pub fn unwritable(path: &Path, error: impl Into<io::Error>) -> Failure {
    let error = error.into();
    let hint = match error.kind() {
        _ if is_out_of_files(&error) => OPEN_FILES_HINT,
        ErrorKind::PermissionDenied => "run as a user who may write there",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there, or choose a larger volume",
        ErrorKind::ReadOnlyFilesystem => "choose a writable volume",
        ErrorKind::NotADirectory | ErrorKind::AlreadyExists => "choose a path that no file is in the way of",
        _ => "check the device and the kernel's log",
    };
    Failure::new(Reason::WriteFailed, format!("cannot write {}: {error}", path.display()), hint)
}

/// Puts an error and its causes on one line, without the repeats that wrappers add.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string) {
        if text.contains(&cause) {
            continue;
        }
        if !text.is_empty() {
            text.push_str(": ");
        }
        text.push_str(&cause);
    }
    text
}
