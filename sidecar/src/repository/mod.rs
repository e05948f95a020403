//! The repository's format, on top of any store. `docs/format.md` specifies it.
//!
//! Objects are immutable, and a manifest is written only after all that it refers to is durable.
//! So a listed backup is always whole, and a dead run leaves nothing but unreferenced data.

pub mod codec;
pub mod fingerprint;
pub mod index;
pub mod manifest;
pub mod names;
pub mod pack;
pub mod path;
pub mod record;
pub mod run;
pub mod stored;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;

use serde::{Deserialize, Serialize};

use self::fingerprint::Fingerprinter;
use self::manifest::Manifest;
use self::names::{BackupId, ClusterId, MANIFESTS_PREFIX, MARKER_KEY};
use self::stored::StoredBackup;
use crate::error::{Failure, Reason, Result, damaged, invalid_settings};
use crate::store::{Class, Location, Store, missing};

pub const FORMAT: u32 = 1;
const MAX_JSON_BYTES: u64 = 4 << 20;
const MANIFESTS_AT_ONCE: usize = 16;

/// It holds no random value, so two first backups may race to write it on any store.
#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
    #[serde(default)]
    encryption: Option<String>,
}

pub struct Repository {
    store: Arc<dyn Store>,
    has_marker: bool,
}

impl Repository {
    /// Writes nothing. A location with no repository opens as one with no backups.
    pub fn open(store: Arc<dyn Store>) -> Result<Self> {
        let marker = store.get(MARKER_KEY, MAX_JSON_BYTES)?;
        let repository = Self { store, has_marker: marker.is_some() };
        if let Some(bytes) = marker {
            repository.check_format(MARKER_KEY, &bytes)?;
        }
        Ok(repository)
    }

    /// Every JSON object states its format first, so that a newer one is not mistaken for damage.
    fn check_format(&self, key: &str, json: &[u8]) -> Result<()> {
        let location = self.location();
        let unsupported = |what: String| {
            let message = format!("cannot open {location}/{key}: {what}");
            Err(Failure::new(Reason::RepositoryUnsupported, message, "upgrade tiptoe"))
        };
        match serde_json::from_slice(json) {
            Ok(Marker { format: FORMAT, encryption: None }) => Ok(()),
            Ok(Marker { format: FORMAT, encryption: Some(cipher) }) => {
                unsupported(format!("it is encrypted with {cipher}, which this release cannot read"))
            }
            Ok(Marker { format, .. }) => {
                unsupported(format!("it has format {format}, and this release reads {FORMAT}"))
            }
            Err(error) => Err(damaged(format_args!("{location}/{key} is malformed: {error}"))),
        }
    }

    pub fn location(&self) -> &Location {
        self.store.location()
    }

    pub fn create_if_absent(&self) -> Result<()> {
        if self.has_marker {
            return Ok(());
        }
        let marker = serde_json::to_vec(&Marker { format: FORMAT, encryption: None }).expect("plain data");
        self.store.put(MARKER_KEY, marker.into(), Class::Metadata)
    }

    pub fn commit(&self, manifest: &Manifest) -> Result<()> {
        self.store.put(&names::manifest_key(&manifest.cluster, &manifest.id), manifest.encode().into(), Class::Metadata)
    }

    /// The backups that match, by name alone.
    pub fn find(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Vec<(ClusterId, BackupId)>> {
        let objects = self.store.list(MANIFESTS_PREFIX)?;
        let all = objects.iter().filter_map(|object| names::parse_manifest_key(&object.key));
        Ok(all.filter(|name| cluster.is_none_or(|c| *c == name.0) && id.is_none_or(|id| *id == name.1)).collect())
    }

    pub fn manifest(&self, cluster: &ClusterId, id: &BackupId) -> Result<Manifest> {
        let (location, key) = (self.location(), names::manifest_key(cluster, id));
        let bytes = self.store.get(&key, MAX_JSON_BYTES)?.ok_or_else(|| missing(location, &key))?;
        self.check_format(&key, &bytes)?;
        match Manifest::decode(&bytes) {
            Ok(manifest) if manifest.cluster == *cluster && manifest.id == *id => Ok(manifest),
            Ok(manifest) => Err(damaged(format_args!("{location}/{key} describes backup {}", manifest.id))),
            Err(cause) => Err(damaged(format_args!("{location}/{key} cannot be used: {cause}"))),
        }
    }

    /// The manifests that load, oldest first, and why the others do not.
    pub fn manifests(&self, names: &[(ClusterId, BackupId)]) -> (Vec<Manifest>, Vec<Failure>) {
        let (mut manifests, mut failures) = (Vec::new(), Vec::new());
        for batch in names.chunks(MANIFESTS_AT_ONCE) {
            thread::scope(|scope| {
                let loads: Vec<_> = batch.iter().map(|name| scope.spawn(|| self.manifest(&name.0, &name.1))).collect();
                for load in loads {
                    match load.join().expect("loading does not panic") {
                        Ok(manifest) => manifests.push(manifest),
                        Err(failure) => failures.push(failure),
                    }
                }
            });
        }
        manifests.sort_by_key(|manifest| manifest.finished_at);
        (manifests, failures)
    }

    /// The backup with that ID, or else the latest. It never guesses between clusters.
    pub fn select(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Manifest> {
        let (location, names) = (self.location(), self.find(cluster, id)?);
        let clusters: BTreeSet<String> = names.iter().map(|(cluster, _)| cluster.to_string()).collect();
        if clusters.len() > 1 {
            let message = format!("{location} holds several clusters: {}", Vec::from_iter(clusters).join(", "));
            return Err(invalid_settings(message, "choose one with --cluster, or a backup by ID; see `tiptoe list`"));
        }
        let (mut manifests, failures) = self.manifests(&names);
        // An unreadable manifest may be the latest one, so an older backup must be asked for by name.
        if let Some(failure) = failures.into_iter().next() {
            return Err(failure);
        }
        manifests.pop().ok_or_else(|| {
            let which = id.map_or(String::new(), |id| format!(" {id}"));
            let of = cluster.map_or(String::new(), |cluster| format!(" of cluster {cluster}"));
            let hint = "check the repository's address; `tiptoe list` shows what it holds";
            Failure::new(Reason::BackupNotFound, format!("{location} holds no backup{which}{of}"), hint)
        })
    }

    pub fn read<'a>(&'a self, manifest: &'a Manifest) -> StoredBackup<'a> {
        StoredBackup { manifest, store: &*self.store, fingerprinter: Fingerprinter::new(&manifest.fingerprint_key) }
    }
}
