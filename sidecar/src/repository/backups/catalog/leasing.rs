//! Leasing one stored backup, so that no prune deletes it while it is being read or pinned.

use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::repository::leases::claims::{LeaseClaims, LeaseIntent};
use crate::repository::leases::lease::Lease;

impl Repository {
    /// Keeps prunes away from a stored backup and its data, and fails if one has taken it already.
    pub fn lease_backup(&self, manifest: &Manifest) -> Result<Lease> {
        let lease = self.take_lease(LeaseIntent::Use, LeaseClaims::for_backups([manifest]))?;
        lease.wait_for_prunes()?;
        // A prune may have deleted the backup before it saw the lease, and another may have taken its ID since.
        let stored = self.load_manifest(&manifest.cluster, &manifest.id)?;
        let is_still_stored = stored.is_some_and(|stored| stored.data == manifest.data);
        if !is_still_stored {
            let failure = self.no_backup(Some(&manifest.cluster), Some(&manifest.id));
            return lease.release_after(Err(failure));
        }
        Ok(lease)
    }
}
