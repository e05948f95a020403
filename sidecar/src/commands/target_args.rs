//! The options that say what to restore, and turning them into a backup and the WAL to replay on it.

use jiff::Timestamp;
use tiptoe_api::event::Warning;
use tiptoe_api::time;

use crate::error::Result;
use crate::observer::Observer;
use crate::postgres::history::History;
use crate::postgres::lsn::Lsn;
use crate::repository::Repository;
use crate::repository::archive::{Archive, Listing};
use crate::repository::manifest::Manifest;
use crate::repository::names::{BackupId, ClusterId};
use crate::wal::recovery::{self, Planner, Recovery, Target};
use crate::wal::{doubts, window};

#[derive(clap::Args)]
#[command(next_help_heading = "What to restore (by default, the latest point that the repository holds)")]
pub struct TargetArgs {
    /// Start from this backup; with no target, stop at its end
    #[arg(long, value_name = "ID")]
    pub backup: Option<BackupId>,

    /// The system identifier, where the repository holds several clusters
    #[arg(long, value_name = "ID")]
    pub cluster: Option<ClusterId>,

    /// All that was committed by then, such as '2026-03-01 14:30:00+01'
    #[arg(long, value_name = "TIME", group = "target", value_parser = time::parse)]
    target_time: Option<Timestamp>,

    /// Every record that starts there or before
    #[arg(long, value_name = "LSN", group = "target")]
    target_lsn: Option<Lsn>,

    /// Up to the latest pg_create_restore_point() of that name
    #[arg(long, value_name = "NAME", group = "target")]
    target_name: Option<String>,

    /// Up to the end of that transaction
    #[arg(long, value_name = "XID", group = "target")]
    target_xid: Option<u64>,

    /// Leave that transaction, or the record at that LSN, out
    #[arg(long, requires = "target", conflicts_with = "target_time")]
    pub exclusive: bool,

    /// Its number, or its ID where two have the same [default: the highest]
    #[arg(long, value_name = "N", alias = "target-timeline")]
    timeline: Option<String>,

    /// The files of one backup, by default the latest, with their own settings and none for recovery
    #[arg(long, conflicts_with_all = ["target", "timeline", "standby"])]
    pub bare: bool,
}

/// What one cluster's part of the repository holds.
pub struct Holdings {
    /// At least one, oldest first.
    manifests: Vec<Manifest>,
    pub listing: Listing,
}

impl TargetArgs {
    pub fn target(&self) -> Option<Target> {
        let Self { target_time, target_lsn, target_name, target_xid, .. } = self;
        let named = target_name.clone().map(Target::Name);
        target_time.map(Target::Time).or(target_lsn.map(Target::Lsn)).or(target_xid.map(Target::Xid)).or(named)
    }

    pub fn timeline(&self) -> Option<&str> {
        self.timeline.as_deref().map(str::trim).filter(|name| *name != "latest")
    }

    /// Whether nothing in particular was asked for.
    pub fn is_default(&self) -> bool {
        self.backup.is_none() && self.cluster.is_none() && self.target().is_none()
    }

    fn is_backup_alone(&self) -> bool {
        self.bare || self.backup.is_some() && self.target().is_none() && self.timeline.is_none()
    }

    /// `None` for the end of a backup.
    pub fn aim(&self) -> Option<Target> {
        (!self.is_backup_alone()).then(|| self.target().unwrap_or(Target::Latest))
    }

    pub fn look(&self, repository: &Repository, observer: &dyn Observer) -> Result<Holdings> {
        let (cluster, id) = (self.cluster.as_ref(), self.backup.as_ref());
        // An unreadable manifest may be the latest one, so an older backup must be asked for by name.
        let manifests = repository.all_manifests(&repository.find_of_one_cluster(cluster, id)?)?;
        let cluster = &manifests.first().ok_or_else(|| repository.no_backup(cluster, id))?.cluster;
        let (archive, mut listing) = (Archive { repository, cluster }, Listing::default());
        if self.is_backup_alone() {
            // Such a restore needs nothing of the archive, and only does well to know which timelines are taken.
            match archive.histories() {
                Ok(histories) => histories.iter().for_each(|(history, _)| listing.learn(history)),
                Err(failure) => observer.warn(Warning::new("ArchiveUnreadable", failure.message)),
            }
        } else if manifests.iter().any(|manifest| manifest.postgres.is_some()) {
            listing = window::list(archive, &manifests)?;
        }
        Ok(Holdings { manifests, listing })
    }

    pub fn choose<'a>(
        &self,
        repository: &'a Repository,
        holdings: &'a Holdings,
        observer: &dyn Observer,
    ) -> Result<Recovery<'a>> {
        let Holdings { manifests, listing } = holdings;
        let latest = manifests.last().expect("there is one");
        let last_wal = listing.pieces.values().flatten().map(|piece| piece.object.modified).max();
        let has_later_wal = match latest.online() {
            Some(_) => last_wal.is_some(),
            None => last_wal > Some(latest.finished_at) && manifests.iter().any(|it| it.online().is_some()),
        };
        if self.is_backup_alone() || self.target().is_none() && self.timeline.is_none() && !has_later_wal {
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
            recovery::choose_timeline(listing, self.timeline(), leads_from_backup)?
        };
        if self.timeline.is_none() {
            doubts::newer_branch(listing, history, manifests).into_iter().for_each(|it| observer.warn(it));
        }
        let doubt = match (self.target(), latest.postgres.as_ref()) {
            (None, _) => doubts::wal_after_hole(&listing.route(history)),
            (Some(Target::Time(time)), Some(postgres)) if self.timeline.is_none() => {
                doubts::abandoned_commits(repository, listing, history, postgres.wal_segment_bytes, time)
            }
            _ => None,
        };
        doubt.into_iter().for_each(|it| observer.warn(it));
        let (marks, mut manifests) = (repository.marks()?, Vec::from_iter(manifests));
        manifests.sort_by_key(|manifest| !marks.is_damaged(manifest));
        let target = self.target().unwrap_or(Target::Latest);
        Planner { repository, route: listing.route(history), manifests, target, exclusive: self.exclusive }.plan()
    }
}
