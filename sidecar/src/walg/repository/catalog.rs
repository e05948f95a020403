//! Finding wal-g's backups in a store, and loading their documents.
//!
//! The sentinel is the document that wal-g writes last, so a backup exists once its sentinel does. A delta is wal-g's
//! incremental backup, and a chain is a full backup with the deltas that lead from it to a given one.

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::backup::{WalgBackup, WalgFilesMetadata, WalgMetadata};
use crate::concurrency::pipeline;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::repository::REQUESTS_AT_ONCE;
use crate::store::{Object, Store};

const PREFIX: &str = "basebackups_005/";
const SENTINEL_SUFFIX: &str = "_backup_stop_sentinel.json";
/// A list of files this long holds about four million.
const MAX_DOCUMENT_BYTES: u64 = 1 << 30;
/// Every backup has a tar archive whose name starts with each of these.
const REQUIRED_TAR_ARCHIVES: [&str; 2] = ["part_", "pg_control.tar"];

/// The objects of all wal-g's backups, as they were listed when this was opened.
pub struct WalgCatalog<'a> {
    pub store: &'a dyn Store,
    objects: Vec<Object>,
}

/// A sentinel as the listing shows it.
struct ListedSentinel<'a> {
    backup_name: &'a str,
    written_at: Timestamp,
}

pub struct LoadedWalgBackups {
    /// The backups whose documents could be read, oldest first.
    pub backups: Vec<WalgBackup>,
    pub unreadable: Vec<UnreadableWalgBackup>,
}

pub struct UnreadableWalgBackup {
    pub name: String,
    /// When its sentinel was written, by the store's clock.
    pub written_at: Timestamp,
    pub failure: Failure,
}

impl<'a> WalgCatalog<'a> {
    pub fn open(store: &'a dyn Store) -> Result<Self> {
        Ok(Self { store, objects: store.list(PREFIX)? })
    }

    pub fn is_empty(&self) -> bool {
        self.sentinels().next().is_none()
    }

    pub fn has_backup(&self, name: &str) -> bool {
        self.find_sentinel(name).is_some()
    }

    pub fn load_backup(&self, name: &str) -> Result<WalgBackup> {
        let listed = self.find_sentinel(name).ok_or_else(|| self.no_backup(name))?;
        let sentinel = self.load_document(&sentinel_key(name))?.ok_or_else(|| self.no_backup(name))?;
        let metadata: WalgMetadata = self.load_document(&format!("{PREFIX}{name}/metadata.json"))?.unwrap_or_default();
        let finished_at = metadata.finish_time.unwrap_or(listed.written_at);
        Ok(WalgBackup { name: name.to_owned(), sentinel, metadata, finished_at })
    }

    /// Loads the backups of one cluster, or of all. Those that cannot be read may be of any cluster.
    pub fn load_backups(&self, cluster: Option<&str>) -> LoadedWalgBackups {
        let sentinels: Vec<_> = self.sentinels().collect();
        let outcomes = pipeline::map(&sentinels, REQUESTS_AT_ONCE, |sentinel| self.load_backup(sentinel.backup_name));
        let mut backups = Vec::new();
        let mut unreadable = Vec::new();
        for (sentinel, outcome) in sentinels.iter().zip(outcomes) {
            match outcome {
                Ok(backup) => backups.push(backup),
                Err(failure) => unreadable.push(UnreadableWalgBackup {
                    name: sentinel.backup_name.to_owned(),
                    written_at: sentinel.written_at,
                    failure,
                }),
            }
        }
        if let Some(cluster) = cluster {
            backups.retain(|backup| backup.cluster() == cluster);
        }
        backups.sort_by_key(|backup| backup.finished_at);
        LoadedWalgBackups { backups, unreadable }
    }

    /// Loads the named backup and all that it builds on. The full backup comes first, and the named one last.
    pub fn load_chain(&self, name: &str) -> Result<Vec<WalgBackup>> {
        let mut chain = vec![self.load_backup(name)?];
        while let Some(parent) = &chain[0].sentinel.delta_from {
            let is_circular = chain.iter().any(|backup| backup.name == *parent);
            if is_circular || !self.has_backup(parent) {
                return Err(damaged(format_args!("{name} builds on {parent}, which is missing")));
            }
            chain.insert(0, self.load_backup(parent)?);
        }
        Ok(chain)
    }

    /// Loads the list of a backup's files. Older releases keep it in the sentinel, and a full backup may have none.
    pub fn load_files_metadata(&self, name: &str) -> Result<WalgFilesMetadata> {
        match self.load_document(&format!("{PREFIX}{name}/files_metadata.json"))? {
            Some(files_metadata) => Ok(files_metadata),
            None => Ok(self.load_document(&sentinel_key(name))?.unwrap_or_default()),
        }
    }

    /// The backup's tar archives. Fails if one is missing that `files_metadata` names, or that every backup has.
    pub fn tar_archives(&self, name: &str, files_metadata: &WalgFilesMetadata) -> Result<Vec<&Object>> {
        let folder = format!("{PREFIX}{name}/tar_partitions/");
        let stored: Vec<&Object> = self.objects.iter().filter(|object| object.key.starts_with(&folder)).collect();
        let named = files_metadata.tar_file_sets.iter().flatten().map(|(archive_name, _)| archive_name.as_str());
        for expected in named.chain(REQUIRED_TAR_ARCHIVES) {
            let is_stored = stored.iter().any(|object| object.key[folder.len()..].starts_with(expected));
            if !is_stored {
                return Err(damaged(format_args!("{folder}{expected} is missing")));
            }
        }
        Ok(stored)
    }

    fn sentinels(&self) -> impl Iterator<Item = ListedSentinel<'_>> {
        self.objects.iter().filter_map(ListedSentinel::from_object)
    }

    fn find_sentinel(&self, name: &str) -> Option<ListedSentinel<'_>> {
        self.sentinels().find(|sentinel| sentinel.backup_name == name)
    }

    /// Returns `None` if there is no such object.
    fn load_document<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(json) = self.store.get(key, MAX_DOCUMENT_BYTES)? else { return Ok(None) };
        let document =
            serde_json::from_slice(&json).map_err(|error| damaged(format_args!("{key} is malformed: {error}")))?;
        Ok(Some(document))
    }

    fn no_backup(&self, name: &str) -> Failure {
        let message = format!("{} holds no backup {name}", self.store.location());
        Failure::new(Reason::BackupNotFound, message, "see `tiptoe list`")
    }
}

impl<'a> ListedSentinel<'a> {
    /// Returns `None` for any other object, such as one inside a backup's folder.
    fn from_object(object: &'a Object) -> Option<Self> {
        let backup_name = object.key[PREFIX.len()..].strip_suffix(SENTINEL_SUFFIX)?;
        if backup_name.contains('/') {
            return None;
        }
        Some(Self { backup_name, written_at: object.modified })
    }
}

fn sentinel_key(backup_name: &str) -> String {
    format!("{PREFIX}{backup_name}{SENTINEL_SUFFIX}")
}
