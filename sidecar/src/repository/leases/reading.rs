//! Reading backups under a lease, which keeps prunes away from them, where the credentials allow writing one.

use tiptoe_api::event::Warning;

use super::lease::Lease;
use crate::reporting::error::{Reason, Result};
use crate::reporting::observer::Observer;

/// Runs `read`, and then releases the lease. `lease` is the outcome of the attempt to take one.
pub fn with_lease<T>(lease: Result<Lease>, observer: &dyn Observer, read: impl FnOnce() -> Result<T>) -> Result<T> {
    match lease_if_allowed(lease, observer)? {
        Some(lease) => lease.release_after(read()),
        None => read(),
    }
}

/// If the lease could not be written, this warns and gives `None`, so that the caller reads all the same. In a disaster
/// the credentials at hand may be read-only, and that must not stop a restore.
pub fn lease_if_allowed(lease: Result<Lease>, observer: &dyn Observer) -> Result<Option<Lease>> {
    let failure = match lease {
        Ok(lease) => return Ok(Some(lease)),
        Err(failure) => failure,
    };
    let is_reading_pointless = matches!(failure.reason, Reason::BackupNotFound | Reason::RepositoryUnsupported);
    if is_reading_pointless {
        return Err(failure);
    }
    let message = format!("going on without a lease, so run no prune meanwhile: {}", failure.message);
    observer.warn(Warning::new("NoLease", message));
    Ok(None)
}
