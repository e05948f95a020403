//! Marks on backups: pins, which keep a backup from being pruned, and notes that a backup is damaged.
//!
//! A mark says all in its key, so listing them is enough to read them. A pin is `pins/CLUSTER/BACKUP`, and that of
//! a mount that is being filled is `pins/CLUSTER/BACKUP@FILL`. A damage mark is `damage/CLUSTER/RUN/BACKUP`, where
//! `RUN` is the first run (one attempt's objects) of the backup's chain, which is a full backup and the incrementals
//! that build on it.

use bytes::Bytes;
use tiptoe_api::event::BackupSummary;

use crate::concurrency::pipeline;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, ClusterId, RunId};
use crate::store::ObjectClass;

pub const PINS_PREFIX: &str = "pins/";
pub const DAMAGE_PREFIX: &str = "damage/";
const MARK_BODY: &[u8] = b"\n";

fn pin_key(cluster: &ClusterId, id: &BackupId) -> String {
    format!("{PINS_PREFIX}{cluster}/{id}")
}

/// Each fill has a pin of its own, so that it takes no other with it when it ends. No ID has an `@`.
fn fill_pin_key(cluster: &ClusterId, id: &BackupId, fill_id: &str) -> String {
    format!("{}@{fill_id}", pin_key(cluster, id))
}

/// Damage is filed by the chain's first run, so that the mark outlives its backup while others of the chain remain.
fn chain_damage_prefix(manifest: &Manifest) -> String {
    format!("{DAMAGE_PREFIX}{}/{}/", manifest.cluster, manifest.data.runs[0].id)
}

fn damage_key(manifest: &Manifest) -> String {
    format!("{}{}", chain_damage_prefix(manifest), manifest.id)
}

/// All the repository's pins and damage marks, at one moment.
pub struct Marks {
    sorted_keys: Vec<String>,
}

impl Repository {
    /// Lists all pins and damage marks.
    pub fn marks(&self) -> Result<Marks> {
        let (damage, pins) = pipeline::join(|| self.store.list(DAMAGE_PREFIX), || self.store.list(PINS_PREFIX));
        // Each listing is sorted, and `damage/` sorts before `pins/`.
        let objects = damage?.into_iter().chain(pins?);
        Ok(Marks { sorted_keys: objects.map(|object| object.key).collect() })
    }

    pub fn pin(&self, cluster: &ClusterId, id: &BackupId) -> Result<()> {
        self.put_mark(&pin_key(cluster, id))
    }

    /// Removes the user's pin, and those of any fills, which may have been given up.
    pub fn unpin(&self, cluster: &ClusterId, id: &BackupId) -> Result<()> {
        for key in self.marks()?.fill_pins(cluster, id) {
            self.store.delete(key)?;
        }
        self.store.delete(&pin_key(cluster, id))
    }

    pub fn pin_for_fill(&self, cluster: &ClusterId, id: &BackupId, fill_id: &str) -> Result<()> {
        self.put_mark(&fill_pin_key(cluster, id, fill_id))
    }

    pub fn unpin_for_fill(&self, cluster: &ClusterId, id: &BackupId, fill_id: &str) -> Result<()> {
        self.store.delete(&fill_pin_key(cluster, id, fill_id))
    }

    pub fn mark_damaged(&self, manifest: &Manifest) -> Result<()> {
        self.put_mark(&damage_key(manifest))
    }

    pub fn clear_damage_mark(&self, manifest: &Manifest) -> Result<()> {
        self.store.delete(&damage_key(manifest))
    }

    fn put_mark(&self, key: &str) -> Result<()> {
        let Err(failure) = self.store.put(key, Bytes::from_static(MARK_BODY), ObjectClass::Ephemeral) else {
            return Ok(());
        };
        if failure.reason.is_transient() {
            return Err(failure);
        }
        // Some stores refuse to overwrite a mark that is there already.
        match self.store.get(key, MARK_BODY.len() as u64)? {
            Some(_) => Ok(()),
            None => Err(failure),
        }
    }
}

impl Marks {
    fn contains(&self, key: &String) -> bool {
        self.sorted_keys.binary_search(key).is_ok()
    }

    pub fn is_pinned(&self, cluster: &ClusterId, id: &BackupId) -> bool {
        self.contains(&pin_key(cluster, id)) || self.fill_pins(cluster, id).next().is_some()
    }

    fn fill_pins<'a>(&'a self, cluster: &ClusterId, id: &BackupId) -> impl Iterator<Item = &'a String> + use<'a> {
        let prefix = fill_pin_key(cluster, id, "");
        let first = self.sorted_keys.partition_point(|key| *key < prefix);
        self.sorted_keys[first..].iter().take_while(move |key| key.starts_with(&prefix))
    }

    pub fn is_damaged(&self, manifest: &Manifest) -> bool {
        self.contains(&damage_key(manifest))
    }

    /// Whether this backup or any other of its chain is marked as damaged, even one that has been deleted since.
    pub fn is_chain_damaged(&self, manifest: &Manifest) -> bool {
        let prefix = chain_damage_prefix(manifest);
        self.sorted_keys.iter().any(|key| key.starts_with(&prefix))
    }

    /// The keys of the damage marks of the chain that starts with `first_run`.
    pub fn damage_keys_of_chain<'a>(&'a self, first_run: &RunId) -> impl Iterator<Item = &'a String> + use<'a> {
        let first_run = first_run.to_string();
        let damage_keys = self.sorted_keys.iter().filter(|key| key.starts_with(DAMAGE_PREFIX));
        damage_keys.filter(move |key| key.split('/').nth(2) == Some(&first_run))
    }

    /// The backup's summary, with its marks filled in.
    pub fn summary(&self, manifest: &Manifest) -> BackupSummary {
        BackupSummary {
            pinned: self.is_pinned(&manifest.cluster, &manifest.id),
            damaged: self.is_damaged(manifest),
            ..manifest.summary()
        }
    }
}
