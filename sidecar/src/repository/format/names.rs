//! Identifiers, and the keys under which a backup's objects are stored.
//!
//! Every identifier is validated when it is made, so it is safe inside a key or a path. A *run* is the objects that one
//! attempt at a backup writes: *packs*, which hold the data, and the objects of the *index*, which says what is where.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::host::random;

/// The object that says that a location is a repository.
pub const MARKER_KEY: &str = "tiptoe.json";
pub const MANIFESTS_PREFIX: &str = "backups/";
/// The objects of all runs lie under this prefix.
pub const DATA_PREFIX: &str = "data/";
/// A run is announced under this prefix until a manifest names it.
pub const ANNOUNCEMENTS_PREFIX: &str = "unfinished/";

const MAX_IDENTIFIER_BYTES: usize = 240;

/// Declares a string type that can hold only what [`validate_identifier`] accepts.
macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                validate_identifier(&text)?;
                Ok(Self(text))
            }
        }

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.trim().to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}

identifier! {
    /// Identifies a backup within its cluster. The user may choose it.
    BackupId
}

identifier! {
    /// PostgreSQL's system identifier in decimal, or `files` for a plain directory.
    ClusterId
}

identifier! {
    /// Identifies one attempt at a backup. Attempts may share a backup's ID, but never an object.
    RunId
}

identifier! {
    /// Identifies a data key, by its generation and a random part.
    KeyId
}

fn validate_identifier(text: &str) -> Result<(), &'static str> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    let starts_well = text.starts_with(|first: char| first.is_ascii_alphanumeric());
    if starts_well && text.len() <= MAX_IDENTIFIER_BYTES && text.chars().all(is_allowed) {
        Ok(())
    } else {
        Err("use up to 240 letters, digits, dashes, dots and underscores, starting with a letter or digit")
    }
}

impl BackupId {
    pub fn generate(now: Timestamp) -> Self {
        Self(format!("{}-{}", now.strftime("%Y%m%dT%H%M%SZ"), random::hex::<4>()))
    }
}

impl ClusterId {
    /// A directory that is not PostgreSQL's has no system identifier.
    pub fn from_system_id(system_id: Option<u64>) -> Self {
        match system_id {
            Some(system_id) => Self(system_id.to_string()),
            None => Self("files".to_owned()),
        }
    }
}

impl RunId {
    pub fn generate() -> Self {
        Self(random::hex::<16>())
    }
}

impl KeyId {
    /// Generates an ID that sorts after `newest`.
    pub fn after(newest: Option<&Self>) -> Self {
        let generation = newest.and_then(Self::generation).unwrap_or(0);
        Self(format!("{:08}-{}", generation.saturating_add(1), random::hex::<8>()))
    }

    fn generation(&self) -> Option<u32> {
        self.0.split('-').next()?.parse().ok()
    }
}

/// What a backup is known by. Its ID alone is unique only within its cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BackupName {
    pub cluster: ClusterId,
    pub id: BackupId,
}

/// A run, and the cluster under which it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunName {
    pub cluster: ClusterId,
    pub id: RunId,
}

/// The variants sort as the keys' suffixes do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunObjectKind {
    Index,
    Pack,
}

/// All that the key of a pack or of an index object says.
pub struct RunObjectName {
    pub run: RunName,
    pub number: u32,
    pub kind: RunObjectKind,
}

pub fn manifest_key(cluster: &ClusterId, id: &BackupId) -> String {
    format!("{MANIFESTS_PREFIX}{cluster}/{id}.json")
}

pub fn parse_manifest_key(key: &str) -> Option<BackupName> {
    let (cluster, id) = key.strip_prefix(MANIFESTS_PREFIX)?.strip_suffix(".json")?.split_once('/')?;
    Some(BackupName { cluster: cluster.parse().ok()?, id: id.parse().ok()? })
}

pub fn announcement_key(cluster: &ClusterId, run: &RunId) -> String {
    format!("{ANNOUNCEMENTS_PREFIX}{cluster}/{run}.json")
}

pub fn parse_announcement_key(key: &str) -> Option<RunName> {
    let (cluster, id) = key.strip_prefix(ANNOUNCEMENTS_PREFIX)?.strip_suffix(".json")?.split_once('/')?;
    Some(RunName { cluster: cluster.parse().ok()?, id: id.parse().ok()? })
}

pub fn pack_key(cluster: &ClusterId, run: &RunId, number: u32) -> String {
    format!("{DATA_PREFIX}{cluster}/{run}/{number:08}.pack")
}

pub fn index_key(cluster: &ClusterId, run: &RunId, number: u32) -> String {
    format!("{DATA_PREFIX}{cluster}/{run}/{number:08}.index")
}

/// Parses a key under [`DATA_PREFIX`]. Returns `None` if it is neither a pack's nor an index object's.
pub fn parse_run_object_key(key: &str) -> Option<RunObjectName> {
    let components: Vec<&str> = key.split('/').collect();
    let [_prefix, cluster, run, file_name] = components[..] else {
        return None;
    };
    let (number, suffix) = file_name.split_once('.')?;
    let kind = match suffix {
        "index" => RunObjectKind::Index,
        "pack" => RunObjectKind::Pack,
        _ => return None,
    };
    let run = RunName { cluster: cluster.parse().ok()?, id: run.parse().ok()? };
    Some(RunObjectName { run, number: number.parse().ok()?, kind })
}
