//! Listing what earlier attempts have stored of a source: finished backups, and dead runs.
//!
//! A run is the objects that one attempt uploads, and it is dead if that attempt wrote no manifest. Nothing is leased
//! yet at this point, so a prune may still delete any of it.

use jiff::SignedDuration;
use tiptoe_api::event::Warning;

use crate::concurrency::pipeline;
use crate::reporting::error::{Reason, Result};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::catalog::{LoadedManifests, UnreadableManifest};
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::RunId;
use crate::repository::format::run::RunAnnouncement;
use crate::source::Source;

const MAX_UNREADABLE_WARNINGS: usize = 3;
/// An older run is not worth resuming.
const MAX_RESUMABLE_AGE: SignedDuration = SignedDuration::from_hours(7 * 24);

pub struct EarlierWork {
    /// The backups of the source's cluster whose manifests can be read, oldest first.
    pub manifests: Vec<Manifest>,
    /// The source's dead runs that are young enough to be resumed, newest first.
    pub dead_runs: Vec<RunAnnouncement>,
    /// The source's dead runs that are too old for that.
    pub stale_runs: Vec<RunId>,
}

impl EarlierWork {
    /// Lists the earlier work, and warns of the last few manifests that cannot be read.
    pub fn list(repository: &Repository, source: &Source, observer: &dyn Observer) -> Result<Self> {
        let cluster = source.cluster_id();
        let load_manifests =
            || repository.find_backups(Some(&cluster), None).map(|names| repository.load_manifests(&names));
        let (announcements, loaded) = pipeline::join(|| repository.load_announcements(&cluster), load_manifests);

        let mut dead_runs = Vec::new();
        let mut stale_runs = Vec::new();
        for run in announcements? {
            if !is_same_source(source, &run.source_path) {
                continue;
            }
            if repository.now().duration_since(run.started_at) > MAX_RESUMABLE_AGE {
                stale_runs.push(run.id);
            } else {
                dead_runs.push(run);
            }
        }

        let LoadedManifests { manifests, unreadable } = loaded?;
        fail_on_transient(&unreadable)?;
        for UnreadableManifest { id, failure } in unreadable.iter().rev().take(MAX_UNREADABLE_WARNINGS) {
            let reason =
                if failure.reason == Reason::KeyLost { Warning::KEY_LOST } else { Warning::MANIFEST_UNREADABLE };
            observer.warn(Warning::new(reason, format!("backup {id} cannot be built on: {failure}")));
        }
        Ok(Self { manifests, dead_runs, stale_runs })
    }

    pub fn latest_backup_of(&self, source: &Source) -> Option<&Manifest> {
        self.manifests.iter().rfind(|manifest| is_same_source(source, &manifest.source_path))
    }
}

/// Whether something that was stored from `stored_path`, under the source's cluster ID, is of this source. A cluster is
/// the same wherever it lies. All plain directories share one cluster ID, so only their paths tell them apart.
fn is_same_source(source: &Source, stored_path: &str) -> bool {
    source.cluster.is_some() || stored_path == source.dir.path().to_string_lossy()
}

/// Fails if one of the `unreadable` manifests may be readable on another try, since it must then not be passed over.
pub fn fail_on_transient(unreadable: &[UnreadableManifest]) -> Result<()> {
    for UnreadableManifest { failure, .. } in unreadable {
        if failure.reason.is_transient() {
            return Err(failure.clone());
        }
    }
    Ok(())
}
