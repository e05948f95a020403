//! Finding, choosing, adding and removing manifests.

use std::collections::{BTreeMap, BTreeSet};

use super::manifest::Manifest;
use super::names::{self, BackupId, ClusterId, MANIFESTS_PREFIX};
use super::{REQUESTS_AT_ONCE, Repository};
use crate::error::{Failure, Reason, Result, damaged, invalid_settings, unless_damage};
use crate::pipeline;

pub fn id_taken(id: &BackupId) -> Failure {
    let message = format!("another attempt has stored backup {id} meanwhile");
    Failure::new(Reason::BackupInterrupted, message, "run this again to get its result")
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
    pub fn find(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Vec<(ClusterId, BackupId)>> {
        let objects = self.store.list(MANIFESTS_PREFIX)?;
        let all = objects.iter().filter_map(|object| names::parse_manifest_key(&object.key));
        Ok(all.filter(|name| cluster.is_none_or(|c| *c == name.0) && id.is_none_or(|id| *id == name.1)).collect())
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
    pub fn manifests(&self, names: &[(ClusterId, BackupId)]) -> (Vec<Manifest>, Vec<(BackupId, Failure)>) {
        let (mut manifests, mut failures) = (Vec::new(), Vec::new());
        let loaded = pipeline::map(names, REQUESTS_AT_ONCE, |(cluster, id)| self.manifest(cluster, id));
        for ((_, id), loaded) in names.iter().zip(loaded) {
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

    /// Oldest first. Fails if any cannot be read.
    pub fn all_manifests(&self, names: &[(ClusterId, BackupId)]) -> Result<Vec<Manifest>> {
        let (manifests, failures) = self.manifests(names);
        failures.into_iter().next().map_or(Ok(manifests), |(_, failure)| Err(failure))
    }

    /// The backups that match: at least one, and all of one cluster. It never guesses between clusters.
    pub fn find_of_one_cluster(
        &self,
        cluster: Option<&ClusterId>,
        id: Option<&BackupId>,
    ) -> Result<Vec<(ClusterId, BackupId)>> {
        let names = self.find(cluster, id)?;
        let clusters: BTreeSet<String> = names.iter().map(|(cluster, _)| cluster.to_string()).collect();
        match clusters.len() {
            0 => Err(self.no_backup(cluster, id)),
            1 => Ok(names),
            _ => Err(invalid_settings(
                format!("{} holds several clusters: {}", self.location(), Vec::from_iter(clusters).join(", ")),
                "choose one with --cluster, or a backup by ID; see `tiptoe list`",
            )),
        }
    }

    /// The backup with that ID, or else the latest.
    pub fn select(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Manifest> {
        // An unreadable manifest may be the latest one, so an older backup must be asked for by name.
        self.all_manifests(&self.find_of_one_cluster(cluster, id)?)?.pop().ok_or_else(|| self.no_backup(cluster, id))
    }

    pub fn no_backup(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Failure {
        let which = id.map_or(String::new(), |id| format!(" {id}"));
        let of = cluster.map_or(String::new(), |cluster| format!(" of cluster {cluster}"));
        let hint = "check the repository's address; `tiptoe list` shows what it holds";
        Failure::new(Reason::BackupNotFound, format!("{} holds no backup{which}{of}", self.location()), hint)
    }
}
