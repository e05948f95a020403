//! The steps of a restore: open the backup, check all that can be refused, claim the destination, copy the files,
//! prepare the cluster to start, and release the destination. The "destination" is the directory that is restored into.
//!
//! A backup and those that it builds on are restored in one pass, so each page is fetched and written once. Every file
//! and directory is synced, and `pg_control` appears only after that. So PostgreSQL refuses to start on a restore that
//! was cut short, and running the restore again finishes it.
//!
//! The folders are, from the top down, `startup`, `files` and `destination`. Each uses only those below it.

mod copy;
pub mod destination;
pub mod export;
pub mod failure;
pub mod files;
pub mod if_empty;
pub mod request;
pub mod startup;
#[cfg(test)]
mod tests;

use std::time::Instant;

use tiptoe_api::event::{Commit, RestoreSummary, Stage};

use self::copy::{FileCopy, RestoredTotals};
use self::destination::directories::Destination;
use self::destination::space::SpaceNeeded;
use self::destination::tree::DestinationTree;
use self::destination::{delta, space};
use self::failure::{RestoreFailure, RestoreResult};
use self::files::deferred::WITHHELD_CONTROL_PATH;
use self::files::parallelism::RestoreParallelism;
use self::request::{RestoreMode, RestoreRequest, StartupMode};
use self::startup::archived_wal::ArchivedWal;
use self::startup::backup_manifest::BackupManifestRecorder;
use self::startup::inspection::{self, WalFindings};
use self::startup::kept_wal::KeptWal;
use self::startup::replay::ReplaySetup;
use self::startup::self_contained::is_about_configuration_outside;
use crate::backup::corruption_warning;
use crate::concurrency::pipeline;
use crate::postgres::on_disk::control;
use crate::postgres::on_disk::wal::history::History;
use crate::recovery::plan::Recovery;
use crate::reporting::error::{Failure, Result, invalid_settings};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::record::Entry;
use crate::repository::leases::reading::with_lease;

/// Where `Manifest::file_sets` gives the data directory's files.
const DATA_FILE_SET: usize = 0;
/// Where it gives the WAL that was written during an online backup, and is stored with it.
const OWN_WAL_FILE_SET: usize = 1;

/// One restore of a backup that has been chosen.
pub struct RunningRestore<'a> {
    pub repository: &'a Repository,
    /// The backup, and the archived WAL to replay on it.
    pub recovery: &'a Recovery<'a>,
    /// Every timeline of the cluster that the repository knows of.
    pub histories: &'a [History],
    pub request: &'a RestoreRequest,
    pub observer: &'a dyn Observer,
}

/// What it takes to restore without the contents of most files, which the caller then fetches as they are needed.
pub struct Deferral<'a> {
    /// The backup's file sets, as [`Repository::open_file_sets`] gives them.
    pub file_sets: &'a [StoredFiles<'a>],
    /// All the entries of the first.
    pub entries: &'a [Entry],
    /// Whether there must be room for the files' contents too.
    pub needs_room_for_all: bool,
    /// This is for a copy that need not survive a crash.
    pub kept_wal: Option<KeptWal<'a>>,
    /// This runs when all is written, while the destination still counts as an unfinished restore.
    pub before_release: &'a dyn Fn(&RestoreSummary) -> Result<()>,
}

/// What the checks before the first write have worked out.
struct CheckedRestore<'a> {
    destination: Destination<'a>,
    /// `None` unless the backup is of a running server.
    replay: Option<ReplaySetup<'a>>,
}

impl<'a> RunningRestore<'a> {
    /// Restores under a lease, which keeps a prune from deleting the backup meanwhile. A backup that proves to be
    /// damaged is marked so in the repository. A dry run takes no lease and marks nothing.
    pub fn run(&self) -> Result<RestoreSummary> {
        self.check_backup_suits_request()?;
        self.repeat_warnings_of_backup();
        if self.request.dry_run {
            return self.run_without_lease().map_err(RestoreFailure::into_failure);
        }
        let lease = self.repository.lease_backup(self.recovery.manifest);
        let restore = || self.run_without_lease().map_err(|failure| self.mark_damage(failure));
        let summary = with_lease(lease, self.observer, restore)?;
        if self.repository.copies.has_given_backup_data() {
            // The mark makes the next backup a full one. The credentials may be read-only, so it may fail.
            self.repository.mark_damaged(self.recovery.manifest).ok();
        }
        Ok(summary)
    }

    /// Restores, and writes nothing to the repository.
    pub fn run_without_lease(&self) -> RestoreResult<RestoreSummary> {
        self.restore(&self.repository.open_file_sets(self.recovery.manifest)?, None)
    }

    /// Restores all but the deferred files' contents, and withholds `pg_control`. The caller holds the lease.
    pub fn run_deferring(&self, deferral: &Deferral) -> Result<RestoreSummary> {
        self.check_backup_suits_request()?;
        self.restore(deferral.file_sets, Some(deferral)).map_err(|failure| self.mark_damage(failure))
    }

    fn restore(&self, file_sets: &[StoredFiles], deferral: Option<&Deferral>) -> RestoreResult<RestoreSummary> {
        let started_at = Instant::now();
        let checked = self.check_before_writing(file_sets, deferral)?;
        let entries_to_defer = deferral.map(|deferral| deferral.entries);
        let copy = FileCopy { file_sets, request: self.request, entries_to_defer };
        let replay = checked.replay.as_ref();
        let find_last_commit = || replay?.last_commit(&file_sets[OWN_WAL_FILE_SET]);
        let destination = &checked.destination;
        if self.request.dry_run {
            let totals = copy.count(&mut destination.tree_for_dry_run())?;
            return Ok(self.summarize(&totals, replay, find_last_commit(), started_at));
        }

        let claims = destination.claim()?;
        let mut tree = destination.tree_for_writing();
        let (totals, last_commit) = pipeline::join(|| self.write(&copy, &checked, &mut tree), find_last_commit);
        let totals = totals?;
        let summarize = || self.summarize(&totals, replay, last_commit, started_at);
        match deferral {
            Some(deferral) => {
                (deferral.before_release)(&summarize())?;
                destination.release(claims, &tree, WITHHELD_CONTROL_PATH)?;
            }
            None => destination.release(claims, &tree, control::PATH)?,
        }
        Ok(summarize())
    }

    fn check_backup_suits_request(&self) -> Result<()> {
        let manifest = self.recovery.manifest;
        let hint = match self.request.startup_mode {
            _ if manifest.online().is_some() => return Ok(()),
            StartupMode::Promote | StartupMode::Bare => return Ok(()),
            StartupMode::Pause => "it has no recovery to pause, so leave --target-action out",
            StartupMode::Standby => "seed a standby from one that is",
        };
        Err(invalid_settings(format!("backup {} is not of a running server", manifest.id), hint))
    }

    /// Repeats those warnings from the time of the backup that are still true of a restored copy.
    fn repeat_warnings_of_backup(&self) {
        let manifest = self.recovery.manifest;
        for warning in manifest.warnings().into_iter().filter(is_about_configuration_outside) {
            self.observer.warn(warning);
        }
        if let Some(warning) = corruption_warning(&manifest.corruption) {
            self.observer.warn(warning);
        }
    }

    /// Refuses all that can be refused, and changes nothing. What is quick to find out comes first.
    fn check_before_writing<'b>(
        &'b self,
        file_sets: &[StoredFiles],
        deferral: Option<&Deferral<'b>>,
    ) -> RestoreResult<CheckedRestore<'b>> {
        let Self { repository, recovery, histories, request, observer } = *self;
        let manifest = recovery.manifest;
        let archived_wal = ArchivedWal::needed_by(repository, recovery);

        let mut destination = Destination::check(manifest, request, observer)?;
        let fetches_all = deferral.is_none_or(|deferral| deferral.needs_room_for_all);
        if request.check_space {
            let archived_wal_bytes = archived_wal.as_ref().map_or(0, ArchivedWal::bytes_on_disk);
            if fetches_all {
                space::check_destination(&destination, self.backup_bytes(), archived_wal_bytes)?;
            } else {
                space::check_room(&[SpaceNeeded { dir: &destination.dir, bytes: archived_wal_bytes }], request)?;
            }
        }
        if fetches_all {
            repository.refuse_archived(manifest)?;
        }
        let wal_threads = RestoreParallelism::for_this_process(request.downloads).wal_threads;
        let kept_wal = deferral.and_then(|deferral| deferral.kept_wal);
        let findings = match &archived_wal {
            Some(archived_wal) => {
                inspection::inspect(archived_wal, &file_sets[OWN_WAL_FILE_SET], kept_wal, wal_threads)?
            }
            None => WalFindings::default(),
        };
        if let Some(warning) = findings.ending.warning() {
            observer.warn(warning);
        }
        destination.add_created_tablespaces(&findings.tablespaces())?;
        if request.mode == RestoreMode::Delta {
            delta::check(repository, &file_sets[DATA_FILE_SET], &destination)?;
        }

        let replay = manifest.online().map(|online| ReplaySetup {
            manifest,
            online,
            archived_wal,
            findings,
            kept_wal,
            are_pages_deferred: deferral.is_some(),
            histories,
            request,
        });
        Ok(CheckedRestore { destination, replay })
    }

    /// Writes all that PostgreSQL needs to start into the destination, which has been claimed.
    fn write(
        &self,
        copy: &FileCopy,
        checked: &CheckedRestore,
        tree: &mut DestinationTree,
    ) -> RestoreResult<RestoredTotals> {
        let destination = &checked.destination;
        let replay = checked.replay.as_ref();
        let staged_wal_bytes = replay.map_or(0, ReplaySetup::staged_wal_bytes);
        self.observer.total(self.backup_bytes().saturating_add(staged_wal_bytes));

        self.observer.stage(Stage::Copying);
        let mut recorder = BackupManifestRecorder::start_if_cluster(destination)?;
        let totals = copy.write(tree, recorder.as_mut(), self.observer)?;
        if let Some(replay) = replay {
            replay.put_wal_in_place(tree, destination, self.observer)?;
        }

        self.observer.stage(Stage::Finishing);
        if let Some(recorder) = recorder {
            recorder.adapt_configuration_and_finish(tree, replay, self.observer)?;
        }
        if let Some(replay) = replay
            && self.request.startup_mode != StartupMode::Bare
        {
            replay.write_recovery_settings(tree, self.observer)?;
        }
        Ok(totals)
    }

    fn summarize(
        &self,
        totals: &RestoredTotals,
        replay: Option<&ReplaySetup>,
        last_commit: Option<Commit>,
        started_at: Instant,
    ) -> RestoreSummary {
        let manifest = self.recovery.manifest;
        RestoreSummary {
            id: manifest.id.to_string(),
            cluster: manifest.cluster.to_string(),
            files: totals.files,
            written_bytes: totals.written_bytes + replay.map_or(0, ReplaySetup::staged_wal_bytes),
            fetched_bytes: totals.fetched_bytes + replay.map_or(0, ReplaySetup::staged_wal_stored_bytes),
            recovers_to: replay.and_then(ReplaySetup::last_record).map(|lsn| lsn.to_string()),
            timeline: replay.map(|replay| replay.history().timeline.0),
            last_commit,
            work: Some(self.recovery.work()),
            dry_run: self.request.dry_run,
            seconds: started_at.elapsed().as_secs_f64(),
        }
    }

    /// Marks the backup if it is to blame, so that later restores and backups avoid it.
    fn mark_damage(&self, failure: RestoreFailure) -> Failure {
        if let RestoreFailure::BackupDamaged(_) = failure {
            // The user must hear of the damage itself, whether or not the mark can be written.
            self.repository.mark_damaged(self.recovery.manifest).ok();
        }
        failure.into_failure()
    }

    /// The size of all the backup's files once they are restored.
    fn backup_bytes(&self) -> u64 {
        let sizes = self.recovery.manifest.file_sets().map(|file_set| file_set.totals().bytes);
        sizes.fold(0, u64::saturating_add)
    }
}
