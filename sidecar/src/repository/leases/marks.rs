//! Pins, and notes of damage. Each says all in its key, so one listing reads them.

use bytes::Bytes;
use tiptoe_api::event::BackupSummary;

use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, ClusterId, RunId};
use crate::store::{Class, Object};

const PINS: &str = "pins/";
const DAMAGE: &str = "damage/";

fn pin_key(cluster: &ClusterId, id: &BackupId) -> String {
    format!("{PINS}{cluster}/{id}")
}

/// By the chain's first run, so that the note outlives its backup while others of the chain remain.
fn chain_prefix(manifest: &Manifest) -> String {
    format!("{DAMAGE}{}/{}/", manifest.cluster, manifest.data.runs[0].id)
}

fn damage_key(manifest: &Manifest) -> String {
    format!("{}{}", chain_prefix(manifest), manifest.id)
}

/// Sorted keys.
pub struct Marks(Vec<String>);

impl Repository {
    pub fn marks(&self) -> Result<Marks> {
        let objects = [self.store.list(DAMAGE)?, self.store.list(PINS)?].concat();
        Ok(Marks(objects.into_iter().map(|Object { key, .. }| key).collect()))
    }

    fn set_mark(&self, key: &str, is_set: bool) -> Result<()> {
        if !is_set {
            return self.store.delete(key);
        }
        // Some stores refuse to overwrite a mark that is there already.
        let put = self.store.put(key, Bytes::from_static(b"\n"), Class::Metadata);
        put.or_else(|failure| match failure.reason.is_transient() || self.store.get(key, 1)?.is_none() {
            true => Err(failure),
            false => Ok(()),
        })
    }

    pub fn set_pinned(&self, cluster: &ClusterId, id: &BackupId, pinned: bool) -> Result<()> {
        self.set_mark(&pin_key(cluster, id), pinned)
    }

    pub fn set_damaged(&self, manifest: &Manifest, damaged: bool) -> Result<()> {
        self.set_mark(&damage_key(manifest), damaged)
    }
}

impl Marks {
    fn has(&self, key: String) -> bool {
        self.0.binary_search(&key).is_ok()
    }

    pub fn is_pinned(&self, cluster: &ClusterId, id: &BackupId) -> bool {
        self.has(pin_key(cluster, id))
    }

    pub fn is_damaged(&self, manifest: &Manifest) -> bool {
        self.has(damage_key(manifest))
    }

    pub fn is_chain_damaged(&self, manifest: &Manifest) -> bool {
        let prefix = chain_prefix(manifest);
        self.0.iter().any(|key| key.starts_with(&prefix))
    }

    /// The keys of the notes about the chain that starts with `run`.
    pub fn notes_about<'a>(&'a self, run: &RunId) -> impl Iterator<Item = &'a String> + use<'a> {
        let run = run.to_string();
        self.0.iter().filter(move |key| key.starts_with(DAMAGE) && key.split('/').nth(2) == Some(&run))
    }

    pub fn summary(&self, manifest: &Manifest) -> BackupSummary {
        let (pinned, damaged) = (self.is_pinned(&manifest.cluster, &manifest.id), self.is_damaged(manifest));
        BackupSummary { pinned, damaged, ..manifest.summary() }
    }
}
