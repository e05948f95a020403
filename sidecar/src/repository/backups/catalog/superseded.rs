//! Telling the unreadable manifests that may be the latest from those that a later backup has superseded.
//!
//! Taking an older backup for the latest would silently lose data, so one unreadable manifest that may be the latest
//! stops whatever needs the latest. An unreadable manifest gives no time, so the store's time of writing decides.

use jiff::Timestamp;

use super::loading::{LoadedManifests, UnreadableManifest};
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{self, BackupId, BackupName, ClusterId, MANIFESTS_PREFIX};
use crate::store::Object;

/// Some backups, sorted by whether their manifests can be read.
pub struct BackupCatalog {
    /// The manifests that can be read, oldest first.
    pub manifests: Vec<Manifest>,
    pub superseded: Vec<SupersededManifest>,
    /// The other manifests that cannot be read. Any of them may be the latest.
    pub unreadable: Vec<UnreadableManifest>,
}

/// A manifest that cannot be read, but is known to be older than one that can.
pub struct SupersededManifest {
    pub id: BackupId,
    pub failure: Failure,
    /// This is by the store's clock. Its backup needs nothing that was written later.
    pub written_at: Timestamp,
}

impl BackupCatalog {
    /// Fails unless the latest backup is among those that can be read.
    pub fn with_latest(self) -> Result<Self> {
        match self.unreadable.first() {
            Some(unreadable) => Err(unreadable.failure.clone()),
            None => Ok(self),
        }
    }
}

impl Repository {
    /// Loads the named manifests, and finds out which of the unreadable ones later backups have superseded.
    pub fn load_catalog(&self, names: &[BackupName]) -> Result<BackupCatalog> {
        let LoadedManifests { manifests, unreadable } = self.load_manifests(names);
        let mut catalog = BackupCatalog { manifests, superseded: Vec::new(), unreadable: Vec::new() };
        if unreadable.is_empty() {
            return Ok(catalog);
        }
        let times = ManifestWriteTimes { objects: self.store.list(MANIFESTS_PREFIX)? };
        for manifest in unreadable {
            match times.written_at_if_superseded(&manifest, names, &catalog.manifests) {
                Some(written_at) => {
                    let UnreadableManifest { id, failure } = manifest;
                    catalog.superseded.push(SupersededManifest { id, failure, written_at });
                }
                None => catalog.unreadable.push(manifest),
            }
        }
        Ok(catalog)
    }

    /// Loads the named manifests, oldest first. Fails if one cannot be read that may be the latest.
    pub fn all_manifests(&self, names: &[BackupName]) -> Result<Vec<Manifest>> {
        let catalog = self.load_catalog(names)?.with_latest()?;
        Ok(catalog.manifests)
    }
}

/// When each manifest was written, by the store's clock.
struct ManifestWriteTimes {
    /// The listing of all manifests, sorted by key.
    objects: Vec<Object>,
}

impl ManifestWriteTimes {
    /// Returns when `unreadable` was written, if one of the `readable` manifests is known to be later.
    fn written_at_if_superseded(
        &self,
        unreadable: &UnreadableManifest,
        names: &[BackupName],
        readable: &[Manifest],
    ) -> Option<Timestamp> {
        // Backups of several clusters may have this ID.
        let clusters: Vec<&ClusterId> =
            names.iter().filter(|name| name.id == unreadable.id).map(|name| &name.cluster).collect();
        let written_at = clusters.iter().filter_map(|cluster| self.written_at(cluster, &unreadable.id)).max()?;

        let reason = unreadable.failure.reason;
        let is_superseded = if reason == Reason::KeyLost {
            // What can be read was written after the loss, even if the store's clock is too coarse to show it.
            self.last_written(readable.iter())? >= written_at
        } else if reason.is_damage()
            && let [only_cluster] = clusters[..]
        {
            let of_same_cluster = readable.iter().filter(|manifest| manifest.cluster == *only_cluster);
            self.last_written(of_same_cluster)? > written_at
        } else {
            false
        };
        is_superseded.then_some(written_at)
    }

    fn last_written<'a>(&self, manifests: impl Iterator<Item = &'a Manifest>) -> Option<Timestamp> {
        manifests.filter_map(|manifest| self.written_at(&manifest.cluster, &manifest.id)).max()
    }

    fn written_at(&self, cluster: &ClusterId, id: &BackupId) -> Option<Timestamp> {
        let key = names::manifest_key(cluster, id);
        let position = self.objects.binary_search_by(|object| object.key.cmp(&key)).ok()?;
        Some(self.objects[position].modified)
    }
}
