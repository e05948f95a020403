//! Turning a request for a restore into one of tiptoe's backups, and the archived WAL to replay on it.
//!
//! This loads what the repository holds of the cluster, decides whether archived WAL is to be replayed at all, chooses
//! the timeline, and leaves the rest to the planner. A manifest describes one backup, and a listing says what the WAL
//! archive holds.

use jiff::Timestamp;
use tiptoe_api::event::Warning;

use super::plan::Recovery;
use super::planning::own_archive::OwnArchive;
use super::planning::timeline::choose_timeline;
use super::request::{RecoveryRequest, RecoveryTarget};
use super::warnings::{self, AbandonedCommitCheck};
use super::window;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::Result;
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::archive::{Archive, ArchiveListing};
use crate::repository::format::manifest::Manifest;

/// One cluster's backups, and what its WAL archive holds.
pub struct ClusterBackups {
    /// There is at least one, and the oldest comes first.
    manifests: Vec<Manifest>,
    pub listing: ArchiveListing,
}

impl ClusterBackups {
    /// Loads the backups that `request` allows, and as much of the archive's listing as it needs.
    pub fn load(request: &RecoveryRequest, repository: &Repository, observer: &dyn Observer) -> Result<Self> {
        let manifests = load_manifests(request, repository, observer)?;
        let Some(oldest) = manifests.first() else {
            return Err(repository.no_backup(request.cluster.as_ref(), request.backup.as_ref()));
        };
        let archive = Archive { repository, cluster: &oldest.cluster };
        let listing = if request.is_backup_alone() {
            list_timelines_only(archive, observer)
        } else if manifests.iter().any(|manifest| manifest.postgres.is_some()) {
            list_archive_and_copies(archive, &manifests)?
        } else {
            // Backups of plain files have no WAL.
            ArchiveListing::empty(archive.cluster)
        };
        Ok(Self { manifests, listing })
    }

    /// Chooses the backup to restore, and the archived WAL to replay on it.
    pub fn plan_recovery<'a>(
        &'a self,
        request: &RecoveryRequest,
        repository: &'a Repository,
        observer: &dyn Observer,
    ) -> Result<Recovery<'a>> {
        let has_wal_to_replay = request.names_point_in_wal() || self.has_later_wal();
        if request.is_backup_alone() || !has_wal_to_replay {
            return Ok(Recovery { manifest: self.latest(), replay: None });
        }
        let history = self.choose_history(request)?;
        if request.timeline.is_none()
            && let Some(warning) = warnings::check_for_newer_branch(&self.listing, &history, &self.manifests)
        {
            observer.warn(warning);
        }
        if let Some(warning) = self.check_for_wal_left_out(request, repository, &history) {
            observer.warn(warning);
        }

        let health = repository.backup_health(Some(&self.latest().cluster))?;
        let mut manifests: Vec<&Manifest> = self.manifests.iter().collect();
        // The planner prefers the last. The sort is stable, so that is the newest backup that is not damaged.
        manifests.sort_by_key(|manifest| health.is_restorable(manifest));
        let archive = OwnArchive { repository, route: self.listing.route(&history), manifests };
        archive.plan(request.target.as_ref().unwrap_or(&RecoveryTarget::Latest), request.exclusive)
    }

    /// Plans a replay of all the WAL from `since` up to the request's target. It starts from the latest backup that had
    /// finished by then, or else from the earliest one whose WAL leads to the target.
    pub fn plan_replay_since<'a>(
        &'a self,
        since: Timestamp,
        request: &RecoveryRequest,
        repository: &'a Repository,
    ) -> Result<Recovery<'a>> {
        let history = self.choose_history(request)?;
        let target = request.target.as_ref().unwrap_or(&RecoveryTarget::Latest);
        let plan_from =
            |manifests| OwnArchive { repository, route: self.listing.route(&history), manifests }.plan(target, false);
        let (early_enough, later): (Vec<_>, Vec<_>) =
            self.manifests.iter().partition(|manifest| manifest.finished_at <= since);
        let route = self.listing.route(&history);
        let best = plan_from(self.manifests.iter().collect())?;
        let leads_to_target =
            |manifest: &&Manifest| window::reach(&route, manifest) == window::reach(&route, best.manifest);
        match early_enough.into_iter().rev().chain(later).find(leads_to_target) {
            Some(manifest) => plan_from(vec![manifest]),
            None => Ok(best),
        }
    }

    /// The backup that finished last.
    pub fn latest(&self) -> &Manifest {
        self.manifests.last().expect("there is at least one backup")
    }

    /// Whether the archive may lead to a later point than the latest backup does, or is known to have done so.
    fn has_later_wal(&self) -> bool {
        let latest = self.latest();
        let Some(last_written) = self.listing.last_written() else {
            let mut routes = self.listing.histories.iter().map(|history| self.listing.route(history));
            return routes.any(|route| window::has_lost_all_wal_after(&route, latest));
        };
        if latest.online().is_some() {
            return true;
        }
        // WAL cannot be replayed on a backup of a stopped cluster, so it only counts if an online backup leads to it.
        last_written > latest.finished_at && self.has_online_backup()
    }

    fn has_online_backup(&self) -> bool {
        self.manifests.iter().any(|manifest| manifest.online().is_some())
    }

    fn choose_history(&self, request: &RecoveryRequest) -> Result<History> {
        if self.listing.histories.is_empty() {
            return Ok(History::without_forks(Timeline(1)));
        }
        // A timeline outlives the backups that led to it, and is then of no use. With no online backup, any timeline
        // will do, so that the planner can tell the user what is lacking.
        let is_eligible = |history: &History| !self.has_online_backup() || self.has_backup_on(history);
        choose_timeline(&self.listing.histories, request.timeline_name(), is_eligible).cloned()
    }

    fn has_backup_on(&self, history: &History) -> bool {
        self.manifests.iter().any(|manifest| window::end_on_history(history, manifest).is_some())
    }

    /// Returns a warning if the archive holds WAL that the user may expect, but that following `history` leaves out.
    fn check_for_wal_left_out(
        &self,
        request: &RecoveryRequest,
        repository: &Repository,
        history: &History,
    ) -> Option<Warning> {
        let listing = &self.listing;
        match request.target {
            None => warnings::check_for_wal_after_hole(&listing.route(history)),
            Some(RecoveryTarget::Time(target_time)) if request.timeline.is_none() => {
                let segment_bytes = self.latest().postgres.as_ref()?.wal_segment_bytes;
                AbandonedCommitCheck { repository, listing, segment_bytes, target_time }.check(history)
            }
            Some(_) => None,
        }
    }
}

/// Loads the manifests of the one cluster that `request` means, oldest first.
fn load_manifests(
    request: &RecoveryRequest,
    repository: &Repository,
    observer: &dyn Observer,
) -> Result<Vec<Manifest>> {
    // Where one cluster has replaced another, a target time says which of them is meant.
    let time = match request.target {
        Some(RecoveryTarget::Time(time)) => time,
        _ => Timestamp::MAX,
    };
    let names = repository.find_of_cluster_at(request.cluster.as_ref(), request.backup.as_ref(), time)?;
    // An unreadable manifest that may be the latest one stops this, so an older backup must be asked for by name.
    let catalog = repository.load_catalog(&names)?.with_latest()?;
    if let Some(older) = catalog.superseded.last() {
        let message =
            format!("passing over older backups that cannot be read, such as {}: {}", older.id, older.failure);
        observer.warn(Warning::new(Warning::MANIFEST_UNREADABLE, message));
    }
    Ok(catalog.manifests)
}

/// Lists the archive, and its copies too if they hold WAL that it has lost. A lost end shows in no other way.
fn list_archive_and_copies(archive: Archive, manifests: &[Manifest]) -> Result<ArchiveListing> {
    let copies = &archive.repository.copies;
    // The copies are asked first, so that the listing has all that they were given, unless it is lost.
    let received = copies.read_received_wal();
    let listed = window::list_archive(archive, manifests);
    let needed_from = manifests.iter().rev().find_map(Manifest::archive_needed_from).unwrap_or(Lsn::MAX);
    let has_lost_wal = match &listed {
        Ok(listing) => received.iter().any(|received| listing.lacks_any_of(received, needed_from)),
        Err(failure) => failure.reason.is_damage() && !received.is_empty(),
    };
    if !has_lost_wal {
        return listed;
    }
    copies.start_listing_wal();
    window::list_archive(archive, manifests)
}

/// A listing with the archive's timelines and none of its WAL. A restore of a backup alone needs nothing of the
/// archive, and only does well to know which timelines are taken, so a failure to read them is just a warning.
fn list_timelines_only(archive: Archive, observer: &dyn Observer) -> ArchiveListing {
    let mut listing = ArchiveListing::empty(archive.cluster);
    match archive.read_histories() {
        Ok(histories) => {
            for archived in &histories {
                listing.learn_history(&archived.history);
            }
        }
        Err(failure) => observer.warn(Warning::new("ArchiveUnreadable", failure.message)),
    }
    listing
}
