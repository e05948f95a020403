//! Deciding between a full backup and an incremental, and saying why. Nothing here reads the repository.
//!
//! An incremental stores only what differs from its parent, which is always the source's latest backup. A chain is a
//! full backup with the incrementals that build on it.

use std::time::Duration;

use jiff::Timestamp;
use tiptoe_api::duration;

use crate::backup::request::{BackupRequest, RequestedBackupType};
use crate::repository::format::manifest::Manifest;

/// A full backup counts as due early by this fraction of its period, but by no more than [`MAX_EARLINESS`].
const EARLINESS_DIVISOR: u32 = 24;
const MAX_EARLINESS: Duration = Duration::from_secs(1800);

/// What a backup has been decided to be.
pub enum BackupKind {
    Full {
        /// Why there is no parent, for people.
        reason: String,
    },
    Incremental {
        parent: Box<Manifest>,
    },
}

impl BackupKind {
    pub fn parent(&self) -> Option<&Manifest> {
        match self {
            Self::Full { .. } => None,
            Self::Incremental { parent } => Some(parent),
        }
    }
}

/// The source's latest backup, with what is known of it once no new prune can take it.
pub struct ParentCandidate<'a> {
    pub manifest: &'a Manifest,
    pub is_being_deleted: bool,
    pub has_known_damage: bool,
    pub has_all_objects: bool,
}

/// Chooses an incremental on `latest`, unless there is a reason for a full backup.
pub fn choose_backup_kind(request: &BackupRequest, latest: Option<ParentCandidate>, now: Timestamp) -> BackupKind {
    if request.requested_type == RequestedBackupType::Full {
        return BackupKind::Full { reason: "a full backup was asked for".into() };
    }
    let Some(latest) = latest else {
        return BackupKind::Full { reason: "there is no earlier backup".into() };
    };
    match reason_not_to_build_on(&latest, request, now) {
        Some(reason) => BackupKind::Full { reason },
        None => BackupKind::Incremental { parent: Box::new(latest.manifest.clone()) },
    }
}

fn reason_not_to_build_on(latest: &ParentCandidate, request: &BackupRequest, now: Timestamp) -> Option<String> {
    let id = &latest.manifest.id;
    if latest.is_being_deleted {
        return Some(format!("the latest backup, {id}, is being deleted"));
    }
    if latest.has_known_damage {
        return Some(format!("damage was found in the chain of the latest backup, {id}"));
    }
    if !latest.has_all_objects {
        return Some(format!("objects of the latest backup, {id}, are missing or cut short"));
    }
    // Each backup of a chain adds one layer.
    let chain_backups = latest.manifest.data.layers.len();
    if chain_backups >= request.max_chain_backups() as usize {
        return Some(format!("the chain has reached {chain_backups} backups"));
    }
    if request.requested_type == RequestedBackupType::Auto
        && is_full_backup_due(latest.manifest, request.full_every, now)
    {
        return Some(format!("one is due every {}", duration::format(request.full_every)));
    }
    None
}

fn is_full_backup_due(latest: &Manifest, full_every: Duration, now: Timestamp) -> bool {
    let chain_age = now.duration_since(latest.full_started_at()).unsigned_abs();
    // Backups on a schedule start a little early or late, and the one that is due must not slip by a whole period.
    let earliness = (full_every / EARLINESS_DIVISOR).min(MAX_EARLINESS);
    chain_age >= full_every - earliness
}
