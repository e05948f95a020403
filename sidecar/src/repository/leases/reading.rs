//! Reading backups under a lease, which keeps prunes away from them, where the credentials allow writing one.

use tiptoe_api::event::Warning;

use super::lease::Lease;
use crate::reporting::error::{Reason, Result};
use crate::reporting::observer::Observer;

/// Runs `read`, and then releases the lease. `lease` is the outcome of the attempt to take one.
///
/// If the lease could not be written, this warns and reads all the same. In a disaster the credentials at hand may be
/// read-only, and that must not stop a restore.
pub fn with_lease<T>(lease: Result<Lease>, observer: &dyn Observer, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let failure = match lease {
        Ok(lease) => return lease.release_after(read()),
        Err(failure) => failure,
    };
    let is_reading_pointless = matches!(failure.reason, Reason::BackupNotFound | Reason::RepositoryUnsupported);
    if is_reading_pointless {
        return Err(failure);
    }
    let message = format!("going on without a lease, so run no prune meanwhile: {}", failure.message);
    observer.warn(Warning::new("NoLease", message));
    read()
}
