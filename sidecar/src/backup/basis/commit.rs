//! Writing a backup's manifest, which makes the backup exist. The manifest goes last, so a listed backup is always
//! whole.
//!
//! A run is the objects that one attempt uploads. The backup's lease keeps prunes from its runs, but expires if the
//! process stalls. So the objects are listed both before and after the manifest is written.

use super::backup_basis::BackupBasis;
use super::earlier_work::fail_on_transient;
use crate::concurrency::pipeline;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::repository::Repository;
use crate::repository::backups::catalog::{LoadedManifests, id_taken};
use crate::repository::backups::inventory::Inventory;
use crate::repository::backups::succession::{self, ClusterAcknowledgement};
use crate::repository::format::manifest::Manifest;
use crate::repository::leases::claims::LeaseClaims;
use crate::repository::leases::lease::Lease;

/// What it takes to commit a backup whose contents are stored.
pub struct ManifestCommit<'a> {
    pub repository: &'a Repository,
    pub basis: &'a BackupBasis,
    pub lease: &'a Lease,
    /// What the user has said about the repository's other clusters.
    pub acknowledgement: &'a ClusterAcknowledgement,
}

impl ManifestCommit<'_> {
    /// Fills in the manifest's `sequence` and `replaces`, and writes it, provided that all it names is still there.
    pub fn write(&self, manifest: &mut Manifest) -> Result<()> {
        let inventory = self.list_objects_after_prunes(manifest)?;
        if !inventory.holds_all_of(manifest) {
            return Err(objects_were_deleted());
        }
        if manifest.parent.is_some() && self.repository.marks()?.is_chain_damaged(manifest) {
            return Err(damaged("the parent's chain was found to be so while this backup ran"));
        }
        // The keys must outlast all that a bucket's expiry rule could take from this chain of backups and still leave
        // one that restores.
        let first_run = inventory.runs.get(&manifest.data.runs[0].id);
        let cluster = manifest.cluster.clone();
        let renew_essentials =
            || first_run.map_or(Ok(()), |run| self.repository.renew_essentials(&cluster, run.last_written));
        let (placed, renewed) = pipeline::join(|| self.place_among_other_backups(manifest), renew_essentials);
        placed?;
        renewed?;

        self.repository.commit(manifest)?;

        // The process may have stalled just before that write.
        if !self.is_still_whole(manifest)? {
            self.repository.remove_manifest(&manifest.cluster, &manifest.id)?;
            return Err(objects_were_deleted());
        }
        // A prune removes whichever announcements stay, so a failure here is ignored.
        self.remove_announcements(manifest).ok();
        Ok(())
    }

    /// Waits for any prune that is deleting one of the manifest's runs, and then lists the cluster's objects.
    fn list_objects_after_prunes(&self, manifest: &Manifest) -> Result<Inventory> {
        // The lease began with runs that may have turned out to be doomed, and those are not worth waiting for.
        let runs = LeaseClaims::for_backups([manifest]).runs;
        self.lease.set_claims(LeaseClaims { runs, ..LeaseClaims::default() })?;
        self.lease.wait_for_prunes()?;
        self.repository.inventory(Some(&manifest.cluster))
    }

    /// Whether all of the backup's objects are still there, now that its manifest is written.
    fn is_still_whole(&self, manifest: &Manifest) -> Result<bool> {
        match self.list_objects_after_prunes(manifest) {
            Ok(inventory) => Ok(inventory.holds_all_of(manifest)),
            // If the lease has held throughout, nothing was deleted, and a store that fails now changes nothing.
            Err(_) if self.lease.check_unbroken().is_ok() => Ok(true),
            Err(failure) => Err(failure),
        }
    }

    /// Gives the manifest its sequence number, and the clusters that its own has replaced. Fails if its ID is taken.
    fn place_among_other_backups(&self, manifest: &mut Manifest) -> Result<()> {
        let names = self.repository.find_backups(None, None)?;
        if names.iter().any(|name| name.cluster == manifest.cluster && name.id == manifest.id) {
            return Err(id_taken(&manifest.id));
        }
        let LoadedManifests { manifests: others, unreadable } = self.repository.load_manifests(&names);
        fail_on_transient(&unreadable)?;

        let of_same_cluster = others.iter().filter(|other| other.cluster == manifest.cluster);
        let mut highest_sequence = of_same_cluster.map(|other| other.sequence).max().unwrap_or(0);
        if !unreadable.is_empty() {
            // An unreadable manifest may be mended one day, so the new number must be above whatever it holds. No count
            // of backups reaches the seconds since 1970.
            highest_sequence = highest_sequence.max(self.repository.now().as_second().unsigned_abs());
        }
        manifest.sequence = highest_sequence.saturating_add(1);
        manifest.replaces = succession::replacements_to_record(manifest, self.acknowledgement, &others);
        Ok(())
    }

    /// Stops offering runs to later attempts for resuming: those that this backup has committed, and the stale ones.
    fn remove_announcements(&self, manifest: &Manifest) -> Result<()> {
        let inherited_run_count = usize::from(self.basis.data_run.position);
        let committed_runs = manifest.data.runs.iter().skip(inherited_run_count).map(|run| &run.id);
        for run in committed_runs.chain(&self.basis.stale_runs) {
            self.repository.remove_announcement(&manifest.cluster, run)?;
        }
        Ok(())
    }
}

fn objects_were_deleted() -> Failure {
    let message = "cannot finish the backup: objects that it needs were deleted while it ran";
    let hint = "back up again; a prune takes a backup that stalls for longer than its lease for dead";
    Failure::new(Reason::LeaseLost, message, hint)
}
