//! The repository's manifests, each of which makes one backup exist: adding, removing, loading and choosing them.

mod commit;
mod loading;
mod selection;
mod superseded;

pub use self::commit::id_taken;
pub use self::loading::{LoadedManifests, UnreadableManifest};
pub use self::superseded::{BackupCatalog, SupersededManifest};

// FORWARDERS
use crate::reporting::error::{Failure, Result};
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, BackupName, ClusterId};

#[deprecated(note = "use SupersededManifest")]
pub type Superseded = SupersededManifest;

#[deprecated(note = "use BackupCatalog, whose `unreadable` holds UnreadableManifest { id, failure }")]
pub struct Catalog {
    pub manifests: Vec<Manifest>,
    pub superseded: Vec<SupersededManifest>,
    pub unreadable: Vec<(BackupId, Failure)>,
}

#[allow(deprecated)]
impl Catalog {
    pub fn with_latest(self) -> Result<Self> {
        match self.unreadable.first() {
            Some((_, failure)) => Err(failure.clone()),
            None => Ok(self),
        }
    }
}

fn as_pairs(unreadable: Vec<UnreadableManifest>) -> Vec<(BackupId, Failure)> {
    unreadable.into_iter().map(|manifest| (manifest.id, manifest.failure)).collect()
}

#[allow(deprecated)]
impl Repository {
    #[deprecated(note = "use find_backups")]
    pub fn find(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Vec<BackupName>> {
        self.find_backups(cluster, id)
    }

    #[deprecated(note = "use load_manifest")]
    pub fn manifest(&self, cluster: &ClusterId, id: &BackupId) -> Result<Option<Manifest>> {
        self.load_manifest(cluster, id)
    }

    #[deprecated(note = "use load_manifests, which returns LoadedManifests { manifests, unreadable }")]
    pub fn manifests(&self, names: &[BackupName]) -> (Vec<Manifest>, Vec<(BackupId, Failure)>) {
        let LoadedManifests { manifests, unreadable } = self.load_manifests(names);
        (manifests, as_pairs(unreadable))
    }

    #[deprecated(note = "use load_catalog, which returns a BackupCatalog")]
    pub fn catalog(&self, names: &[BackupName]) -> Result<Catalog> {
        let BackupCatalog { manifests, superseded, unreadable } = self.load_catalog(names)?;
        Ok(Catalog { manifests, superseded, unreadable: as_pairs(unreadable) })
    }

    #[deprecated(note = "use select_backup")]
    pub fn select(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Manifest> {
        self.select_backup(cluster, id)
    }
}
