//! Deciding whether a command means wal-g's backups or tiptoe's, where both share a prefix.

use tiptoe_api::event::{RestoreSummary, Warning};

use super::catalog::{Backup, Catalog};
use super::log::{self, Log};
use super::recovery::{self, Wish};
use super::{restore, verify};
use crate::cli::options::target::TargetArgs;
use crate::cli::output::report::Report;
use crate::reporting::error::{Reason, Result, invalid_settings};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, ClusterId};
use crate::restore::Request;

pub struct Neighbour<'a> {
    repository: &'a Repository,
    cluster: Option<&'a ClusterId>,
    pub catalog: Catalog<'a>,
}

impl<'a> Neighbour<'a> {
    pub fn open(repository: &'a Repository, cluster: Option<&'a ClusterId>) -> Result<Self> {
        Ok(Self { repository, cluster, catalog: Catalog::open(repository.store())? })
    }

    pub fn is_empty(&self) -> bool {
        self.catalog.names().next().is_none()
    }

    /// Oldest first, and why others do not load.
    pub fn backups(&self) -> (Vec<Backup>, Vec<(String, crate::reporting::error::Failure)>) {
        self.catalog.backups(self.cluster.map(ToString::to_string).as_deref())
    }

    /// Fails if one does not load that may be the latest.
    fn loaded(&self) -> Result<Vec<Backup>> {
        let (backups, failures) = self.backups();
        let latest = backups.last().map(|backup| backup.finished_at);
        let is_later =
            |name: &str| self.catalog.names().any(|(known, written)| known == name && Some(written) > latest);
        failures.into_iter().find(|(name, _)| is_later(name)).map_or(Ok(backups), |(_, failure)| Err(failure))
    }

    fn of_one_cluster(&self) -> Result<Vec<Backup>> {
        let backups = self.loaded()?;
        // Old releases did not record it.
        let known: Vec<_> = backups.iter().filter(|it| it.sentinel.system_identifier.is_some()).collect();
        match known.windows(2).find(|pair| pair[0].cluster() != pair[1].cluster()) {
            Some([a, b]) => {
                let hint = format!("choose with --cluster, such as {} or {}", a.cluster(), b.cluster());
                Err(invalid_settings("wal-g has backed up several clusters here", hint))
            }
            _ => Ok(backups),
        }
    }

    fn latest_own(&self) -> Result<Option<Manifest>> {
        Ok(self.repository.all_manifests(&self.repository.find_of_one_cluster(self.cluster, None)?)?.pop())
    }

    fn has_own(&self) -> Result<bool> {
        Ok(!self.repository.find(self.cluster, None)?.is_empty())
    }

    /// The named backup or the latest one, if that is wal-g's.
    pub fn select(&self, id: Option<&BackupId>) -> Result<Option<Backup>> {
        if let Some(name) = id.map(ToString::to_string) {
            return self.catalog.has(&name).then(|| self.catalog.backup(&name)).transpose();
        }
        let Some(latest) = self.of_one_cluster()?.pop() else { return Ok(None) };
        let own = if self.has_own()? { self.latest_own()? } else { None };
        if own.as_ref().is_some_and(|own| {
            latest.sentinel.system_identifier.is_some() && own.cluster.to_string() != latest.cluster()
        }) {
            let hint = format!("choose with --cluster; wal-g's is {}", latest.cluster());
            return Err(invalid_settings("wal-g and tiptoe have backed up different clusters here", hint));
        }
        Ok(Some(latest).filter(|latest| own.is_none_or(|own| own.finished_at < latest.finished_at)))
    }

    /// Whether wal-g's archive goes on after all that tiptoe has stored.
    fn archives_later(&self) -> Result<bool> {
        let Some(theirs) = log::last_written(self.repository.store())? else { return Ok(false) };
        let Some(own) = self.latest_own()? else { return Ok(true) };
        let listing = Archive { repository: self.repository, cluster: &own.cluster }.list([])?;
        Ok(Some(theirs) > listing.last_written().max(Some(own.finished_at)))
    }

    /// `own` restores from tiptoe's backups. Whichever has the later point is tried first.
    pub fn restore(
        &self,
        target: &TargetArgs,
        request: &Request,
        report: &Report,
        own: impl FnOnce() -> Result<RestoreSummary>,
    ) -> Result<RestoreSummary> {
        let own = || {
            if target.aim().is_some() && self.has_own()? && self.archives_later().unwrap_or(false) {
                let message = "wal-g has archived later WAL, which is not replayed on a backup of tiptoe's; for that, \
                               use backup-fetch and wal-fetch";
                report.warn(Warning::new("WalgArchivesLater", message));
            }
            own()
        };
        if self.is_empty() {
            return own();
        }
        // As in wal-g, LATEST is the latest of whichever cluster.
        if request.bare
            && target.backup.is_none()
            && !self.has_own()?
            && let Some(latest) = self.loaded()?.pop()
        {
            return restore::restore(&self.catalog, &latest, None, request, report);
        }
        let wish = Wish { target: target.aim(), exclusive: target.exclusive, timeline: target.timeline() };
        let from = |backups: &[Backup]| {
            let log = Log::open(self.repository, backups)?;
            let recovery = recovery::choose(&log, backups, &wish)?;
            restore::restore(&self.catalog, recovery.backup, Some((&log, &recovery)), request, report)
        };
        let (selected, backups) = match (self.select(target.backup.as_ref())?, &target.backup) {
            (Some(backup), _) if request.bare => {
                return restore::restore(&self.catalog, &backup, None, request, report);
            }
            (Some(backup), Some(_)) => return from(&[backup]),
            (None, named) if named.is_some() || request.bare => return own(),
            (selected, _) => (selected, self.of_one_cluster()?),
        };
        if backups.is_empty() {
            return own();
        }
        // These two come before anything is written.
        let is_out_of_reach = |reason| matches!(reason, Reason::TargetUnreachable | Reason::WalGap);
        if selected.is_some() || self.archives_later()? {
            return match from(&backups) {
                Err(failure) if failure.reason == Reason::TargetUnreachable && self.has_own()? => own(),
                outcome => outcome,
            };
        }
        own().or_else(|failure| match is_out_of_reach(failure.reason) && target.target().is_some() {
            true => from(&backups).map_err(|other| if is_out_of_reach(other.reason) { failure } else { other }),
            false => Err(failure),
        })
    }

    /// Each backup's name, and its problems.
    pub fn verify(&self, id: Option<&BackupId>, is_deep: bool, report: &Report) -> Result<Vec<(String, Vec<String>)>> {
        let (mut backups, failures) = match id.map(ToString::to_string) {
            None => self.backups(),
            Some(name) if self.catalog.has(&name) => (self.catalog.chain(&name)?, Vec::new()),
            Some(_) => return Ok(Vec::new()),
        };
        backups.sort_by_key(Backup::cluster);
        let mut findings = verify::verify(self.repository, &self.catalog, &backups, is_deep, report)?;
        for (name, failure) in failures {
            if !failure.reason.is_damage() {
                return Err(failure);
            }
            findings.push((name, vec![failure.message]));
        }
        Ok(findings)
    }
}
