//! Deciding whether a command means one of wal-g's backups or one of tiptoe's, where both share a prefix of a store.
//!
//! The two tools use different folders under the prefix, so neither sees the other's objects. "Own" means tiptoe's. A
//! command that names no backup means the latest of either tool, and never guesses between different clusters.

use super::operations::verify::WalgVerifier;
use super::repository::backup::WalgBackup;
use super::repository::catalog::{LoadedWalgBackups, UnreadableWalgBackup, WalgCatalog};
use super::repository::wal_archive;
use crate::reporting::error::{Result, invalid_settings};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, ClusterId};
use crate::verify::findings::{BackupFinding, VerifyDepth};

/// tiptoe's repository, and whatever wal-g has stored beside it.
pub struct SharedPrefix<'a> {
    pub(super) repository: &'a Repository,
    /// If this is set, the backups of other clusters are passed over.
    cluster: Option<&'a ClusterId>,
    pub catalog: WalgCatalog<'a>,
}

impl<'a> SharedPrefix<'a> {
    pub fn open(repository: &'a Repository, cluster: Option<&'a ClusterId>) -> Result<Self> {
        Ok(Self { repository, cluster, catalog: WalgCatalog::open(repository.store())? })
    }

    /// Whether wal-g has any backup here, of whichever cluster.
    pub fn has_walg_backups(&self) -> bool {
        !self.catalog.is_empty()
    }

    pub fn load_walg_backups(&self) -> LoadedWalgBackups {
        let cluster = self.cluster.map(ToString::to_string);
        self.catalog.load_backups(cluster.as_deref())
    }

    /// Returns the backup with that ID, or else the latest of either tool, if it is wal-g's.
    pub fn select_walg_backup(&self, id: Option<&BackupId>) -> Result<Option<WalgBackup>> {
        match id {
            Some(id) => self.load_walg_backup_if_present(&id.to_string()),
            None => self.latest_backup_if_walgs(),
        }
    }

    pub fn load_walg_backup_if_present(&self, name: &str) -> Result<Option<WalgBackup>> {
        if !self.catalog.has_backup(name) {
            return Ok(None);
        }
        self.catalog.load_backup(name).map(Some)
    }

    fn latest_backup_if_walgs(&self) -> Result<Option<WalgBackup>> {
        let Some(walgs) = self.walg_backups_of_one_cluster()?.pop() else { return Ok(None) };
        if !self.has_own_backups()? {
            return Ok(Some(walgs));
        }
        let Some(own) = self.latest_own_backup()? else { return Ok(Some(walgs)) };
        let is_cluster_known = walgs.sentinel.system_identifier.is_some();
        if is_cluster_known && own.cluster.to_string() != walgs.cluster() {
            let hint = format!("choose with --cluster; wal-g's is {}", walgs.cluster());
            return Err(invalid_settings("wal-g and tiptoe have backed up different clusters here", hint));
        }
        if own.finished_at < walgs.finished_at { Ok(Some(walgs)) } else { Ok(None) }
    }

    /// wal-g's backups, oldest first. Fails if one cannot be read that may be the latest.
    pub(super) fn walg_backups_with_latest(&self) -> Result<Vec<WalgBackup>> {
        let LoadedWalgBackups { backups, unreadable } = self.load_walg_backups();
        let latest_readable = backups.last().map(|backup| backup.finished_at);
        match unreadable.into_iter().find(|backup| Some(backup.written_at) > latest_readable) {
            Some(later) => Err(later.failure),
            None => Ok(backups),
        }
    }

    /// Does as [`Self::walg_backups_with_latest`], and also fails if the backups are of several clusters.
    pub(super) fn walg_backups_of_one_cluster(&self) -> Result<Vec<WalgBackup>> {
        let backups = self.walg_backups_with_latest()?;
        // Old releases did not record the cluster, and their backups are taken to be of the same one as the others.
        let mut clusters = backups.iter().filter_map(|backup| backup.sentinel.system_identifier);
        if let Some(first) = clusters.next()
            && let Some(other) = clusters.find(|cluster| *cluster != first)
        {
            let hint = format!("choose with --cluster, such as {first} or {other}");
            return Err(invalid_settings("wal-g has backed up several clusters here", hint));
        }
        Ok(backups)
    }

    pub(super) fn has_own_backups(&self) -> Result<bool> {
        let names = self.repository.find_backups(self.cluster, None)?;
        Ok(!names.is_empty())
    }

    /// Fails if tiptoe has no backup, and returns `None` only if the last was pruned just now.
    fn latest_own_backup(&self) -> Result<Option<Manifest>> {
        let names = self.repository.find_of_one_cluster(self.cluster, None)?;
        Ok(self.repository.all_manifests(&names)?.pop())
    }

    /// Whether wal-g has archived WAL after tiptoe last stored a backup or any WAL.
    pub(super) fn has_later_walg_wal(&self) -> Result<bool> {
        let Some(walg_wrote_at) = wal_archive::last_written(self.repository.store())? else { return Ok(false) };
        let Some(own) = self.latest_own_backup()? else { return Ok(true) };
        let listing = Archive { repository: self.repository, cluster: &own.cluster }.list([])?;
        let tiptoe_wrote_at = listing.last_written().max(Some(own.finished_at));
        Ok(Some(walg_wrote_at) > tiptoe_wrote_at)
    }

    /// Verifies all of wal-g's backups, or the one with that ID and those that it builds on. If the ID is not of a
    /// backup of wal-g's, nothing is found.
    pub fn verify_walg_backups(
        &self,
        id: Option<&BackupId>,
        depth: VerifyDepth,
        observer: &dyn Observer,
    ) -> Result<Vec<BackupFinding>> {
        let LoadedWalgBackups { mut backups, unreadable } = match id.map(ToString::to_string) {
            None => self.load_walg_backups(),
            Some(name) if self.catalog.has_backup(&name) => {
                LoadedWalgBackups { backups: self.catalog.load_chain(&name)?, unreadable: Vec::new() }
            }
            Some(_) => return Ok(Vec::new()),
        };
        // The sort is stable, so each cluster's backups stay oldest first.
        backups.sort_by_key(WalgBackup::cluster);
        let verifier = WalgVerifier { repository: self.repository, catalog: &self.catalog, depth, observer };
        let mut findings = verifier.verify(&backups)?;
        for UnreadableWalgBackup { name, failure, .. } in unreadable {
            if !failure.reason.is_damage() {
                return Err(failure);
            }
            findings.push(BackupFinding { id: name, problems: vec![failure.message] });
        }
        Ok(findings)
    }
}
