//! Turning the options that say what to restore into a backup, and the WAL to replay on it.

use jiff::Timestamp;
use tiptoe_api::event::Warning;

use super::plan::{self, Planner, Recovery, RecoveryTarget};
use super::{doubts, window};
use crate::cli::options::target::TargetArgs;
use crate::postgres::on_disk::history::History;
use crate::reporting::error::Result;
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::archive::{Archive, Listing};
use crate::repository::backups::catalog::{Catalog, Superseded};
use crate::repository::format::manifest::Manifest;

/// What one cluster's part of the repository holds.
pub struct Holdings {
    /// At least one, oldest first.
    manifests: Vec<Manifest>,
    pub listing: Listing,
}

impl Holdings {
    pub fn look(args: &TargetArgs, repository: &Repository, observer: &dyn Observer) -> Result<Self> {
        let (cluster, id) = (args.cluster.as_ref(), args.backup.as_ref());
        let time = if let Some(RecoveryTarget::Time(time)) = args.target() { time } else { Timestamp::MAX };
        // An unreadable manifest that may be the latest one stops this, so an older backup must be asked for by name.
        let Catalog { manifests, superseded, .. } =
            repository.catalog(&repository.find_of_cluster_at(cluster, id, time)?)?.with_latest()?;
        if let Some(Superseded { id, failure, .. }) = superseded.last() {
            let message = format!("passing over older backups that cannot be read, such as {id}: {failure}");
            observer.warn(Warning::new("ManifestUnreadable", message));
        }
        let cluster = &manifests.first().ok_or_else(|| repository.no_backup(cluster, id))?.cluster;
        let (archive, mut listing) = (Archive { repository, cluster }, Listing::empty(cluster));
        if args.is_backup_alone() {
            // Such a restore needs nothing of the archive, and only does well to know which timelines are taken.
            match archive.histories() {
                Ok(histories) => histories.iter().for_each(|(history, _)| listing.learn(history)),
                Err(failure) => observer.warn(Warning::new("ArchiveUnreadable", failure.message)),
            }
        } else if manifests.iter().any(|manifest| manifest.postgres.is_some()) {
            listing = window::list(archive, &manifests)?;
        }
        Ok(Self { manifests, listing })
    }

    pub fn choose<'a>(
        &'a self,
        args: &TargetArgs,
        repository: &'a Repository,
        observer: &dyn Observer,
    ) -> Result<Recovery<'a>> {
        let Self { manifests, listing } = self;
        let latest = manifests.last().expect("there is one");
        let last_wal = listing.last_written();
        let has_later_wal = match latest.online() {
            Some(_) => last_wal.is_some(),
            None => last_wal > Some(latest.finished_at) && manifests.iter().any(|it| it.online().is_some()),
        };
        if args.is_backup_alone() || args.target().is_none() && args.timeline.is_none() && !has_later_wal {
            return Ok(Recovery { manifest: latest, replay: None });
        }
        // A timeline outlives the backups that led to it.
        let online = || manifests.iter().filter_map(Manifest::online);
        let leads_from_backup =
            |it: &History| online().next().is_none() || online().any(|own| it.passes(&own.history, own.end()));
        let first = History::without_forks(crate::postgres::lsn::Timeline(1));
        let history = if listing.histories.is_empty() {
            &first
        } else {
            plan::choose_timeline(listing, args.timeline(), leads_from_backup)?
        };
        if args.timeline.is_none() {
            doubts::newer_branch(listing, history, manifests).into_iter().for_each(|it| observer.warn(it));
        }
        let doubt = match (args.target(), latest.postgres.as_ref()) {
            (None, _) => doubts::wal_after_hole(&listing.route(history)),
            (Some(RecoveryTarget::Time(time)), Some(postgres)) if args.timeline.is_none() => {
                doubts::abandoned_commits(repository, listing, history, postgres.wal_segment_bytes, time)
            }
            _ => None,
        };
        doubt.into_iter().for_each(|it| observer.warn(it));
        let (health, mut manifests) = (repository.backup_health(Some(&latest.cluster))?, Vec::from_iter(manifests));
        manifests.sort_by_key(|manifest| health.is_restorable(manifest));
        let target = args.target().unwrap_or(RecoveryTarget::Latest);
        Planner { repository, route: listing.route(history), manifests, target, exclusive: args.exclusive }.plan()
    }
}
