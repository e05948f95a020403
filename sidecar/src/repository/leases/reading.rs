//! Reading backups under a lease where the credentials allow one.

use tiptoe_api::event::Warning;

use super::lease::Lease;
use crate::reporting::error::{Reason, Result};
use crate::reporting::observer::Observer;

/// In a disaster the keys at hand may be read-only, and that must not stop a restore.
pub fn with_lease<T>(lease: Result<Lease>, observer: &dyn Observer, read: impl FnOnce() -> Result<T>) -> Result<T> {
    match lease {
        Ok(lease) => lease.release_after(read()),
        Err(failure) if matches!(failure.reason, Reason::BackupNotFound | Reason::RepositoryUnsupported) => {
            Err(failure)
        }
        Err(failure) => {
            let message = format!("going on without a lease, so run no prune meanwhile: {}", failure.message);
            observer.warn(Warning::new("NoLease", message));
            read()
        }
    }
}
