//! Listing backups, and loading their manifests in the order in which they were taken.
//!
//! Within a cluster the manifests' sequence numbers give that order, since clocks can be wrong.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::concurrency::pipeline;
use crate::reporting::error::{Failure, Result, damaged};
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{self, BackupId, BackupName, ClusterId, MANIFESTS_PREFIX};
use crate::repository::{REQUESTS_AT_ONCE, Repository};

/// The outcome of loading several manifests. One that was pruned since it was listed is in neither list.
pub struct LoadedManifests {
    /// The oldest comes first.
    pub manifests: Vec<Manifest>,
    pub unreadable: Vec<UnreadableManifest>,
}

/// A manifest that did not load, whether it is damaged or the store failed.
pub struct UnreadableManifest {
    pub id: BackupId,
    pub failure: Failure,
}

impl Repository {
    /// Lists the backups that have this cluster and this ID, where either is given. It reads no manifest.
    pub fn find_backups(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Vec<BackupName>> {
        let objects = self.store.list(MANIFESTS_PREFIX)?;
        let matching = objects
            .iter()
            .filter_map(|object| names::parse_manifest_key(&object.key))
            .filter(|name| cluster.is_none_or(|cluster| *cluster == name.cluster))
            .filter(|name| id.is_none_or(|id| *id == name.id));
        Ok(matching.collect())
    }

    /// Loads and checks one manifest. Returns `None` if there is none, as when it was pruned since it was listed.
    pub fn load_manifest(&self, cluster: &ClusterId, id: &BackupId) -> Result<Option<Manifest>> {
        let key = names::manifest_key(cluster, id);
        let Some(manifest) = self.get_document::<Manifest>(&key)? else {
            return Ok(None);
        };
        let location = self.location();
        if manifest.cluster != *cluster || manifest.id != *id {
            return Err(damaged(format_args!("{location}/{key} describes backup {}", manifest.id)));
        }
        if !manifest.is_sound() {
            return Err(damaged(format_args!("{location}/{key} is malformed")));
        }
        Ok(Some(manifest))
    }

    /// Loads the named manifests, several at once, and goes on past those that fail.
    pub fn load_manifests(&self, names: &[BackupName]) -> LoadedManifests {
        let outcomes = pipeline::map(names, REQUESTS_AT_ONCE, |name| self.load_manifest(&name.cluster, &name.id));
        let mut manifests = Vec::new();
        let mut unreadable = Vec::new();
        for (name, outcome) in names.iter().zip(outcomes) {
            match outcome {
                Ok(Some(manifest)) => manifests.push(manifest),
                Ok(None) => {}
                Err(failure) => unreadable.push(UnreadableManifest { id: name.id.clone(), failure }),
            }
        }
        LoadedManifests { manifests: sort_oldest_first(manifests), unreadable }
    }
}

/// Orders each cluster's backups by their sequence. Only between clusters does time decide.
fn sort_oldest_first(mut manifests: Vec<Manifest>) -> Vec<Manifest> {
    struct TimedManifest {
        sort_time: Timestamp,
        manifest: Manifest,
    }

    manifests.sort_by_key(|manifest| (manifest.cluster.clone(), manifest.sequence, manifest.finished_at));

    // Each backup counts as no earlier than those before it in its cluster, so the stable sort keeps their order.
    let mut latest_by_cluster = BTreeMap::new();
    let mut timed_manifests = Vec::with_capacity(manifests.len());
    for manifest in manifests {
        let latest = latest_by_cluster.entry(manifest.cluster.clone()).or_insert(manifest.finished_at);
        *latest = manifest.finished_at.max(*latest);
        timed_manifests.push(TimedManifest { sort_time: *latest, manifest });
    }
    timed_manifests.sort_by_key(|timed| timed.sort_time);
    timed_manifests.into_iter().map(|timed| timed.manifest).collect()
}
