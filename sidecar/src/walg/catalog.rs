//! wal-g's backups, as their sentinels and metadata describe them. A backup exists once its sentinel does.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tiptoe_api::event::{BackupSummary, BackupType, Impact};

use crate::concurrency::pipeline;
use crate::postgres::lsn::Lsn;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::repository::REQUESTS_AT_ONCE;
use crate::repository::format::manifest::Tablespace;
use crate::repository::format::path::RelPath;
use crate::store::{Object, Store};

const PREFIX: &str = "basebackups_005/";
const SENTINEL: &str = "_backup_stop_sentinel.json";
/// About four million files.
const MAX_DOCUMENT_BYTES: u64 = 1 << 30;

pub struct Catalog<'a> {
    pub store: &'a dyn Store,
    objects: Vec<Object>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Sentinel {
    #[serde(rename = "LSN")]
    lsn: u64,
    #[serde(rename = "FinishLSN")]
    finish_lsn: u64,
    pub delta_from: Option<String>,
    #[serde(default)]
    pub pg_version: u32,
    pub system_identifier: Option<u64>,
    #[serde(default)]
    pub uncompressed_size: u64,
    #[serde(default)]
    pub compressed_size: u64,
    spec: Option<BTreeMap<String, serde_json::Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    start_time: Option<Timestamp>,
    finish_time: Option<Timestamp>,
    pub data_dir: String,
    is_permanent: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Contents {
    pub files: Option<BTreeMap<String, FileNote>>,
    pub tar_file_sets: Option<BTreeMap<String, serde::de::IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct FileNote {
    pub is_incremented: bool,
    pub is_skipped: bool,
}

pub struct Backup {
    pub name: String,
    pub sentinel: Sentinel,
    pub metadata: Metadata,
    pub finished_at: Timestamp,
}

impl Backup {
    pub fn start(&self) -> Lsn {
        Lsn(self.sentinel.lsn)
    }

    pub fn end(&self) -> Lsn {
        Lsn(self.sentinel.finish_lsn)
    }

    /// The name of the segment that it starts in.
    pub fn first_segment(&self) -> &str {
        self.name.get(5..29).unwrap_or_default()
    }

    pub fn cluster(&self) -> String {
        self.sentinel.system_identifier.map_or("unknown".into(), |id| id.to_string())
    }

    /// Where a tablespace lies inside the data directory, if it does. wal-g stores its files under that path.
    pub fn inner_path(&self, tablespace: &Tablespace) -> Option<RelPath> {
        let base = self.sentinel.spec.as_ref()?.get("base_prefix")?.as_str()?.trim_end_matches('/');
        RelPath::new(tablespace.location.strip_prefix(base)?.strip_prefix('/')?).filter(|_| !base.is_empty())
    }

    pub fn tablespaces(&self) -> Vec<Tablespace> {
        let one = |(oid, place): (&String, &serde_json::Value)| {
            Some(Tablespace { oid: oid.parse().ok()?, location: place["loc"].as_str()?.to_owned() })
        };
        self.sentinel.spec.iter().flatten().filter_map(one).collect()
    }

    pub fn summary(&self) -> BackupSummary {
        let Sentinel { delta_from, uncompressed_size, compressed_size, .. } = &self.sentinel;
        BackupSummary {
            id: self.name.clone(),
            backup_type: if delta_from.is_some() { BackupType::Incremental } else { BackupType::Full },
            type_reason: "written by wal-g".into(),
            parent: delta_from.clone(),
            method: None,
            cluster: self.cluster(),
            started_at: self.metadata.start_time.unwrap_or(self.finished_at),
            finished_at: self.finished_at,
            files: 0,
            size_bytes: *uncompressed_size,
            read_bytes: *uncompressed_size,
            stored_bytes: *compressed_size,
            wal_stored_bytes: 0,
            resumed_bytes: 0,
            corrupt_pages: 0,
            replaces: Vec::new(),
            pinned: self.metadata.is_permanent,
            damaged: false,
            recoverable: None,
            impact: Impact::default(),
        }
    }
}

impl<'a> Catalog<'a> {
    pub fn open(store: &'a dyn Store) -> Result<Self> {
        Ok(Self { store, objects: store.list(PREFIX)? })
    }

    /// Each backup's name, and when its sentinel was written.
    pub fn names(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        let named = self.objects.iter().filter_map(|it| Some((it.key[PREFIX.len()..].strip_suffix(SENTINEL)?, it)));
        named.filter(|(name, _)| !name.contains('/')).map(|(name, object)| (name, object.modified))
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|(known, _)| known == name)
    }

    fn document<T: DeserializeOwned>(&self, rest: std::fmt::Arguments) -> Result<Option<T>> {
        let key = format!("{PREFIX}{rest}");
        let parsed = self.store.get(&key, MAX_DOCUMENT_BYTES)?.map(|json| serde_json::from_slice(&json));
        parsed.transpose().map_err(|error| damaged(format_args!("{key} is malformed: {error}")))
    }

    pub fn backup(&self, name: &str) -> Result<Backup> {
        let absent = || {
            let message = format!("{} holds no backup {name}", self.store.location());
            Failure::new(Reason::BackupNotFound, message, "see `tiptoe list`")
        };
        let (_, modified) = self.names().find(|(known, _)| *known == name).ok_or_else(absent)?;
        let sentinel = self.document(format_args!("{name}{SENTINEL}"))?.ok_or_else(absent)?;
        let metadata: Metadata = self.document(format_args!("{name}/metadata.json"))?.unwrap_or_default();
        Ok(Backup { name: name.to_owned(), sentinel, finished_at: metadata.finish_time.unwrap_or(modified), metadata })
    }

    /// Those that load, oldest first, and why the others do not.
    pub fn backups(&self, cluster: Option<&str>) -> (Vec<Backup>, Vec<(String, Failure)>) {
        let (names, mut backups, mut failures) = (Vec::from_iter(self.names()), Vec::new(), Vec::new());
        for ((name, _), loaded) in names.iter().zip(pipeline::map(&names, REQUESTS_AT_ONCE, |it| self.backup(it.0))) {
            match loaded {
                Ok(backup) => backups.push(backup),
                Err(failure) => failures.push((name.to_string(), failure)),
            }
        }
        backups.retain(|backup| cluster.is_none_or(|cluster| backup.cluster() == cluster));
        backups.sort_by_key(|backup| backup.finished_at);
        (backups, failures)
    }

    /// The full backup first, and the named one last.
    pub fn chain(&self, name: &str) -> Result<Vec<Backup>> {
        let mut chain = vec![self.backup(name)?];
        while let Some(parent) = &chain[0].sentinel.delta_from {
            if !self.has(parent) || chain.iter().any(|it| it.name == *parent) {
                return Err(damaged(format_args!("{name} builds on {parent}, which is missing")));
            }
            chain.insert(0, self.backup(parent)?);
        }
        Ok(chain)
    }

    /// Older releases keep this in the sentinel, and a full backup may have none.
    pub fn contents(&self, name: &str) -> Result<Contents> {
        match self.document(format_args!("{name}/files_metadata.json"))? {
            Some(contents) => Ok(contents),
            None => Ok(self.document(format_args!("{name}{SENTINEL}"))?.unwrap_or_default()),
        }
    }

    /// Fails if one that `contents` names is missing.
    pub fn archives(&self, name: &str, contents: &Contents) -> Result<Vec<&Object>> {
        let folder = format!("{PREFIX}{name}/tar_partitions/");
        let found: Vec<_> = self.objects.iter().filter(|it| it.key.starts_with(&folder)).collect();
        let named = contents.tar_file_sets.iter().flatten().map(|(archive, _)| archive.as_str());
        let is_missing = |archive: &&str| found.iter().all(|it| !it.key[folder.len()..].starts_with(archive));
        match named.chain(["part_", "pg_control.tar"]).find(is_missing) {
            Some(archive) => Err(damaged(format_args!("{folder}{archive} is missing"))),
            None => Ok(found),
        }
    }
}
