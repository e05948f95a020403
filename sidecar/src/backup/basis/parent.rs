//! Deciding between a full backup and an incremental, and saying why.

use std::time::Duration;

use jiff::Timestamp;
use tiptoe_api::duration;

use crate::repository::format::manifest::Manifest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Wanted {
    /// Incremental, but full when one is due or there is no sound parent.
    Auto,
    Full,
    /// Full only when there is no sound parent.
    Incremental,
}

/// What is known of the latest backup once it is leased.
pub struct Candidate<'a> {
    pub manifest: &'a Manifest,
    pub is_being_deleted: bool,
    pub has_known_damage: bool,
    pub is_all_there: bool,
    pub max_chain_backups: u64,
}

/// The parent, or why there is none.
pub fn choose(
    wanted: Wanted,
    full_every: Duration,
    now: Timestamp,
    latest: Option<Candidate<'_>>,
) -> Result<&Manifest, String> {
    if wanted == Wanted::Full {
        return Err("a full backup was asked for".into());
    }
    let latest = latest.ok_or("there is no earlier backup")?;
    let (id, backups) = (&latest.manifest.id, latest.manifest.data.layers.len());
    let age = now.duration_since(latest.manifest.full_started_at());
    // Backups on a schedule start a little early or late, and the one that is due must not slip by a whole period.
    let is_due = age.unsigned_abs() >= full_every - (full_every / 24).min(Duration::from_secs(1800));
    match () {
        () if latest.is_being_deleted => Err(format!("the latest backup, {id}, is being deleted")),
        () if latest.has_known_damage => Err(format!("damage was found in the chain of the latest backup, {id}")),
        () if !latest.is_all_there => Err(format!("objects of the latest backup, {id}, are missing or cut short")),
        () if backups >= latest.max_chain_backups as usize => Err(format!("the chain has reached {backups} backups")),
        () if wanted == Wanted::Auto && is_due => Err(format!("one is due every {}", duration::format(full_every))),
        () => Ok(latest.manifest),
    }
}
