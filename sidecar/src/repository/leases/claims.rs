//! What a lease says: which backups and runs its holder names, and whether it uses them or deletes them.
//!
//! A lease is an object that a running process keeps writing, so that readers and prunes keep out of each other's
//! way. A run is the objects that one attempt at a backup has stored.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, RunId};

/// What the holder of a lease does with all that the lease names. It is part of the lease's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseIntent {
    Use,
    Delete,
}

impl LeaseIntent {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Use => "use",
            Self::Delete => "delete",
        }
    }
}

/// The runs and backups that a lease names. This is the lease's stored body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseClaims {
    pub runs: BTreeSet<RunId>,
    pub backups: BTreeSet<BackupId>,
}

impl LeaseClaims {
    /// Names these backups, and every run that one of them needs.
    pub fn for_backups<'a>(manifests: impl IntoIterator<Item = &'a Manifest>) -> Self {
        let mut claims = Self::default();
        for manifest in manifests {
            claims.runs.extend(manifest.runs().map(|run| run.id.clone()));
            claims.backups.insert(manifest.id.clone());
        }
        claims
    }

    pub(super) fn is_disjoint(&self, other: &Self) -> bool {
        self.runs.is_disjoint(&other.runs) && self.backups.is_disjoint(&other.backups)
    }
}
