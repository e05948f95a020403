//! Finding, choosing, adding and removing manifests.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::succession::Succession;
use crate::concurrency::pipeline;
use crate::reporting::error::{Failure, Reason, Result, damaged, invalid_settings, unless_damage};
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{self, BackupId, BackupName, ClusterId, MANIFESTS_PREFIX};
use crate::repository::{REQUESTS_AT_ONCE, Repository};

pub fn id_taken(id: &BackupId) -> Failure {
    let message = format!("another attempt has stored backup {id} meanwhile");
    Failure::new(Reason::BackupInterrupted, message, "run this again to get its result")
}

/// A manifest that cannot be read, but is known to be older than one that can.
pub struct Superseded {
    pub id: BackupId,
    pub failure: Failure,
    /// By the store's clock. Its backup needs nothing that was written later.
    pub written_at: Timestamp,
}

pub struct Catalog {
    /// Oldest first.
    pub manifests: Vec<Manifest>,
    pub superseded: Vec<Superseded>,
    /// The other manifests that cannot be read. Any of them may be the latest.
    pub unreadable: Vec<(BackupId, Failure)>,
}

impl Catalog {
    /// Fails unless the latest backup is among those that can be read.
    pub fn with_latest(self) -> Result<Self> {
        match self.unreadable.first() {
            Some((_, failure)) => Err(failure.clone()),
            None => Ok(self),
        }
    }
}

impl Repository {
    /// Where the store can tell, an attempt that stalled does not replace the manifest of its retry.
    pub fn commit(&self, manifest: &Manifest) -> Result<()> {
        // Another first backup may have created the repository meanwhile, with or without a key.
        self.check_marker(self.keyring.is_some())?;
        let key = names::manifest_key(&manifest.cluster, &manifest.id);
        if self.store.put_if_absent(&key, self.seal_document(&key, manifest)?)? {
            return Ok(());
        }
        match unless_damage(self.manifest(&manifest.cluster, &manifest.id))? {
            // Its own write, whose reply was lost.
            Ok(Some(stored)) if stored.data == manifest.data => Ok(()),
            Ok(Some(_)) => Err(id_taken(&manifest.id)),
            // Its own write, which the store cut short; or one that is gone again.
            _ => self.put_document(&key, manifest),
        }
    }

    pub fn remove_manifest(&self, cluster: &ClusterId, id: &BackupId) -> Result<()> {
        self.store.delete(&names::manifest_key(cluster, id))
    }

    /// The backups that match, by name alone.
    pub fn find(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Vec<BackupName>> {
        let objects = self.store.list(MANIFESTS_PREFIX)?;
        let all = objects.iter().filter_map(|object| names::parse_manifest_key(&object.key));
        Ok(all
            .filter(|name| cluster.is_none_or(|c| *c == name.cluster) && id.is_none_or(|id| *id == name.id))
            .collect())
    }

    /// `None` if it was pruned since it was listed.
    pub fn manifest(&self, cluster: &ClusterId, id: &BackupId) -> Result<Option<Manifest>> {
        let (location, key) = (self.location(), names::manifest_key(cluster, id));
        match self.get_document::<Manifest>(&key)? {
            Some(other) if other.cluster != *cluster || other.id != *id => {
                Err(damaged(format_args!("{location}/{key} describes backup {}", other.id)))
            }
            Some(manifest) if !manifest.is_sound() => Err(damaged(format_args!("{location}/{key} is malformed"))),
            manifest => Ok(manifest),
        }
    }

    /// The manifests that load, oldest first, and why the others do not.
    pub fn manifests(&self, names: &[BackupName]) -> (Vec<Manifest>, Vec<(BackupId, Failure)>) {
        let (mut manifests, mut failures) = (Vec::new(), Vec::new());
        let loaded = pipeline::map(names, REQUESTS_AT_ONCE, |BackupName { cluster, id }| self.manifest(cluster, id));
        for (BackupName { id, .. }, loaded) in names.iter().zip(loaded) {
            match loaded {
                Ok(manifest) => manifests.extend(manifest),
                Err(failure) => failures.push((id.clone(), failure)),
            }
        }
        manifests.sort_by_key(|manifest| (manifest.cluster.clone(), manifest.sequence, manifest.finished_at));
        // Only between clusters does time decide, with each backup counted as no earlier than those before it.
        let mut latest = BTreeMap::new();
        let mut timed = |it: Manifest| {
            let time = latest.entry(it.cluster.clone()).or_insert(it.finished_at);
            *time = it.finished_at.max(*time);
            (*time, it)
        };
        let mut timed: Vec<_> = manifests.into_iter().map(&mut timed).collect();
        timed.sort_by_key(|(time, _)| *time);
        let manifests = timed.into_iter().map(|(_, manifest)| manifest).collect();
        (manifests, failures)
    }

    /// As [`Self::manifests`], and tells apart the unreadable ones that later backups have superseded.
    pub fn catalog(&self, names: &[BackupName]) -> Result<Catalog> {
        let (manifests, failures) = self.manifests(names);
        let mut catalog = Catalog { manifests, superseded: Vec::new(), unreadable: Vec::new() };
        if failures.is_empty() {
            return Ok(catalog);
        }
        let objects = self.store.list(MANIFESTS_PREFIX)?;
        let written_at = |cluster: &ClusterId, id: &BackupId| {
            let key = names::manifest_key(cluster, id);
            objects.binary_search_by(|object| object.key.cmp(&key)).ok().map(|at| objects[at].modified)
        };
        let last_written = |is_comparable: &dyn Fn(&Manifest) -> bool| {
            let comparable = catalog.manifests.iter().filter(|manifest| is_comparable(manifest));
            comparable.filter_map(|manifest| written_at(&manifest.cluster, &manifest.id)).max()
        };
        for (id, failure) in failures {
            let namesakes: Vec<_> = names.iter().filter(|name| name.id == id).map(|name| &name.cluster).collect();
            let own_time = namesakes.iter().filter_map(|cluster| written_at(cluster, &id)).max();
            let is_superseded = |own_time: &Timestamp| match failure.reason {
                // What can be read was written after the loss, even if the store's clock is too coarse to show it.
                Reason::KeyLost => last_written(&|_| true) >= Some(*own_time),
                reason => reason.is_damage() && last_written(&|it| namesakes == [&it.cluster]) > Some(*own_time),
            };
            match own_time.filter(is_superseded) {
                Some(written_at) => catalog.superseded.push(Superseded { id, failure, written_at }),
                None => catalog.unreadable.push((id, failure)),
            }
        }
        Ok(catalog)
    }

    /// Oldest first. Fails if one cannot be read that may be the latest.
    pub fn all_manifests(&self, names: &[BackupName]) -> Result<Vec<Manifest>> {
        Ok(self.catalog(names)?.with_latest()?.manifests)
    }

    /// The backups that match: at least one, and all of one cluster. It never guesses between clusters, but follows
    /// one that has replaced the others.
    pub fn find_of_one_cluster(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Vec<BackupName>> {
        self.find_of_cluster_at(cluster, id, Timestamp::MAX)
    }

    /// As [`Self::find_of_one_cluster`], but where clusters have replaced each other, those of the one that the
    /// database was at `time`.
    pub fn find_of_cluster_at(
        &self,
        cluster: Option<&ClusterId>,
        id: Option<&BackupId>,
        time: Timestamp,
    ) -> Result<Vec<BackupName>> {
        let mut names = self.find(cluster, id)?;
        let clusters: BTreeSet<ClusterId> = names.iter().map(|name| name.cluster.clone()).collect();
        match clusters.len() {
            0 => return Err(self.no_backup(cluster, id)),
            1 => return Ok(names),
            _ => {}
        }
        let manifests = self.all_manifests(&names)?;
        let succession = Succession::of(&manifests);
        let heirs: BTreeSet<_> = clusters.iter().map(|cluster| succession.heir_of(cluster)).collect();
        let then = manifests.iter().rfind(|manifest| manifest.finished_at <= time).or(manifests.first());
        let chosen = if time == Timestamp::MAX { heirs.first().copied() } else { then.map(|it| &it.cluster) };
        if let Some(chosen) = chosen.filter(|_| id.is_none() && heirs.len() == 1) {
            names.retain(|name| name.cluster == *chosen);
            return Ok(names);
        }
        let clusters: Vec<_> = clusters.iter().map(ClusterId::to_string).collect();
        Err(invalid_settings(
            format!("{} holds several clusters: {}", self.location(), clusters.join(", ")),
            "choose one with --cluster, or a backup by ID; see `tiptoe list`. If one has replaced another, as by \
             pg_upgrade, back it up once with --expect-cluster OLD --expect-cluster NEW",
        ))
    }

    /// The backup with that ID, or else the latest.
    pub fn select(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Manifest> {
        self.all_manifests(&self.find_of_one_cluster(cluster, id)?)?.pop().ok_or_else(|| self.no_backup(cluster, id))
    }

    pub fn no_backup(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Failure {
        let which = id.map_or(String::new(), |id| format!(" {id}"));
        let of = cluster.map_or(String::new(), |cluster| format!(" of cluster {cluster}"));
        let hint = "check the repository's address; `tiptoe list` shows what it holds";
        Failure::new(Reason::BackupNotFound, format!("{} holds no backup{which}{of}", self.location()), hint)
    }
}
