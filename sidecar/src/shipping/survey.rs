//! Working out a survey: which recovery windows the backups and the archive give, and whether a backup is needed.
//!
//! A recovery window is a stretch of time in which every point can be restored to. A route is the archived WAL along
//! one timeline and its ancestors, and a span is a part of it without a gap.

use tiptoe_api::wal::Survey;

use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::recovery::window;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::ArchiveListing;
use crate::repository::backups::catalog::{LoadedManifests, UnreadableManifest};
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::BackupName;

/// Those of one cluster's backups that can be read and have all their objects, oldest first.
pub fn restorable_backups(repository: &Repository, names: &[BackupName]) -> Result<Vec<Manifest>> {
    let LoadedManifests { manifests, unreadable } = repository.load_manifests(names);
    for UnreadableManifest { failure, .. } in unreadable {
        // A damaged manifest is a backup that does not count. Any other failure means that nothing can be said.
        if !failure.reason.is_damage() {
            return Err(failure);
        }
    }
    let health = repository.backup_health(names.first().map(|name| &name.cluster))?;
    Ok(manifests.into_iter().filter(|manifest| health.is_restorable(manifest)).collect())
}

/// Surveys the route along `history`, all of which has been shipped up to `stored`. A backup is needed if none of
/// `manifests` leads that far.
pub fn survey_archive(
    repository: &Repository,
    listing: &ArchiveListing,
    manifests: &[Manifest],
    history: &History,
    stored: Lsn,
) -> Result<Survey> {
    let route = listing.route(history);
    let furthest_restorable = manifests.iter().filter_map(|manifest| window::reach(&route, manifest)).max();
    let needs_backup = furthest_restorable < Some(stored);
    // A gap is named by the start of the span that is being shipped, so that each gap has another name.
    let shipped_span = route.span_after(Lsn(stored.0.saturating_sub(1)));
    let gap_name = format!("{}/{}", history.id(), shipped_span.map(|span| span.range.start).unwrap_or_default());
    Ok(Survey {
        time: repository.now(),
        cluster: listing.cluster.to_string(),
        windows: window::windows_on_route(repository, &route, manifests)?,
        needs_backup: needs_backup.then_some(gap_name),
    })
}
