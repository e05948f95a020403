//! Identifiers, and the keys of objects. Every identifier is safe inside a key or a path.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::host::random;

pub const MARKER_KEY: &str = "tiptoe.json";
pub const MANIFESTS_PREFIX: &str = "backups/";

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                validate(&text).map(|()| Self(text))
            }
        }

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.trim().to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

identifier!(BackupId);
identifier! {
    /// PostgreSQL's system identifier in decimal, or `files`.
    ClusterId
}
identifier! {
    /// One attempt at a backup. Attempts may share a backup's ID, but never an object.
    RunId
}

identifier! {
    /// A data key: its generation, and a random part.
    KeyId
}

/// What a backup is known by. Its ID alone is unique only within its cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BackupName {
    pub cluster: ClusterId,
    pub id: BackupId,
}

fn validate(text: &str) -> Result<(), &'static str> {
    let allowed = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if allowed && text.len() <= 240 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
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
    pub fn of(system_id: Option<u64>) -> Self {
        Self(system_id.map_or("files".to_owned(), |id| id.to_string()))
    }
}

impl RunId {
    pub fn generate() -> Self {
        Self(random::hex::<16>())
    }
}

impl KeyId {
    /// Sorts after `newest`.
    pub fn after(newest: Option<&Self>) -> Self {
        let generation = newest.and_then(|id| id.0.split('-').next()?.parse::<u32>().ok()).unwrap_or(0);
        Self(format!("{:08}-{}", generation.saturating_add(1), random::hex::<8>()))
    }
}

pub fn manifest_key(cluster: &ClusterId, id: &BackupId) -> String {
    format!("{MANIFESTS_PREFIX}{cluster}/{id}.json")
}

pub fn parse_manifest_key(key: &str) -> Option<BackupName> {
    let (cluster, id) = key.strip_prefix(MANIFESTS_PREFIX)?.strip_suffix(".json")?.split_once('/')?;
    Some(BackupName { cluster: cluster.parse().ok()?, id: id.parse().ok()? })
}

pub const DATA_PREFIX: &str = "data/";

pub fn run_prefix(cluster: &ClusterId, run: &RunId) -> String {
    format!("{DATA_PREFIX}{cluster}/{run}/")
}

pub fn pack_key(cluster: &ClusterId, run: &RunId, number: u32) -> String {
    format!("{}{number:08}.pack", run_prefix(cluster, run))
}

pub fn index_key(cluster: &ClusterId, run: &RunId, number: u32) -> String {
    format!("{}{number:08}.index", run_prefix(cluster, run))
}
