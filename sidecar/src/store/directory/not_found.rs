//! Taking a missing file for an answer and not for an error, since another process may delete one at any moment.

use std::io::{self, ErrorKind};

/// Turns "not found" into `None`, and passes every other error on.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
