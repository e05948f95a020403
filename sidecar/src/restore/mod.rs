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

use tiptoe_api::event::{RestoreSummary, Stage};

use self::copy::{FileCopy, RestoredTotals};
use self::destination::directories::Destination;
use self::destination::{delta, space};
use self::failure::{RestoreFailure, RestoreResult};
use self::files::parallelism::RestoreParallelism;
use self::request::{RestoreMode, RestoreRequest, StartupMode};
use self::startup::archived_wal::ArchivedWal;
use self::startup::backup_manifest::BackupManifestRecorder;
use self::startup::inspection::{self, WalFindings};
use self::startup::replay::ReplaySetup;
use self::startup::self_contained::is_about_configuration_outside;
use crate::backup::corruption_warning;
use crate::postgres::on_disk::wal::history::History;
use crate::recovery::plan::Recovery;
use crate::reporting::error::{Failure, Result, invalid_settings};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::reading::stored_files::StoredFiles;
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
        with_lease(lease, self.observer, || self.run_without_lease().map_err(|failure| self.mark_damage(failure)))
    }

    /// Restores, and writes nothing to the repository.
    pub fn run_without_lease(&self) -> RestoreResult<RestoreSummary> {
        let started_at = Instant::now();
        let file_sets = self.open_file_sets()?;
        let checked = self.check_before_writing(&file_sets)?;
        let copy = FileCopy { file_sets: &file_sets, request: self.request };
        let totals = if self.request.dry_run {
            copy.count(&mut checked.destination.tree_for_dry_run())?
        } else {
            self.write(&copy, &checked)?
        };
        Ok(self.summarize(&totals, checked.replay.as_ref(), started_at))
    }

    fn check_backup_suits_request(&self) -> Result<()> {
        let manifest = self.recovery.manifest;
        if self.request.startup_mode == StartupMode::Standby && manifest.online().is_none() {
            let message = format!("backup {} is not of a running server", manifest.id);
            return Err(invalid_settings(message, "seed a standby from one that is"));
        }
        Ok(())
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

    fn open_file_sets(&self) -> Result<Vec<StoredFiles<'a>>> {
        let manifest = self.recovery.manifest;
        manifest.file_sets().map(|file_set| self.repository.open_file_set(manifest, file_set)).collect()
    }

    /// Refuses all that can be refused, and changes nothing. What is quick to find out comes first.
    fn check_before_writing(&self, file_sets: &[StoredFiles]) -> RestoreResult<CheckedRestore<'a>> {
        let Self { repository, recovery, histories, request, observer } = *self;
        let manifest = recovery.manifest;
        let archived_wal = ArchivedWal::needed_by(repository, recovery);

        let mut destination = Destination::check(manifest, request, observer)?;
        if request.check_space {
            let archived_wal_bytes = archived_wal.as_ref().map_or(0, ArchivedWal::bytes_on_disk);
            space::check_destination(&destination, self.backup_bytes(), archived_wal_bytes)?;
        }
        let wal_threads = RestoreParallelism::for_this_process(request.downloads).wal_threads;
        let findings = match &archived_wal {
            Some(archived_wal) => inspection::inspect(archived_wal, &file_sets[OWN_WAL_FILE_SET], wal_threads)?,
            None => WalFindings::default(),
        };
        destination.add_created_tablespaces(&findings.tablespaces())?;
        if request.mode == RestoreMode::Delta {
            delta::check(repository, &file_sets[DATA_FILE_SET], &destination)?;
        }

        let replay = manifest.online().map(|online| ReplaySetup {
            manifest,
            online,
            archived_wal,
            findings,
            histories,
            request,
        });
        Ok(CheckedRestore { destination, replay })
    }

    /// Claims the destination, fills it, and releases it as a directory that PostgreSQL can start on.
    fn write(&self, copy: &FileCopy, checked: &CheckedRestore) -> RestoreResult<RestoredTotals> {
        let destination = &checked.destination;
        let replay = checked.replay.as_ref();
        let staged_wal_bytes = replay.map_or(0, ReplaySetup::staged_wal_bytes);
        self.observer.total(self.backup_bytes().saturating_add(staged_wal_bytes));

        let claims = destination.claim()?;
        let mut tree = destination.tree_for_writing();
        self.observer.stage(Stage::Copying);
        let mut recorder = BackupManifestRecorder::start_if_cluster(destination)?;
        let totals = copy.write(&mut tree, recorder.as_mut(), self.observer)?;
        if let Some(replay) = replay {
            replay.put_wal_in_place(&tree, destination, self.observer)?;
        }

        self.observer.stage(Stage::Finishing);
        if let Some(recorder) = recorder {
            recorder.adapt_configuration_and_finish(&tree, replay, self.observer)?;
        }
        if let Some(replay) = replay
            && self.request.startup_mode != StartupMode::Bare
        {
            replay.write_recovery_settings(&tree, self.observer)?;
        }
        destination.release(claims, &tree)?;
        Ok(totals)
    }

    fn summarize(&self, totals: &RestoredTotals, replay: Option<&ReplaySetup>, started_at: Instant) -> RestoreSummary {
        let manifest = self.recovery.manifest;
        RestoreSummary {
            id: manifest.id.to_string(),
            cluster: manifest.cluster.to_string(),
            files: totals.files,
            written_bytes: totals.written_bytes + replay.map_or(0, ReplaySetup::staged_wal_bytes),
            fetched_bytes: totals.fetched_bytes + replay.map_or(0, ReplaySetup::staged_wal_stored_bytes),
            recovers_to: replay.and_then(ReplaySetup::last_record).map(|lsn| lsn.to_string()),
            timeline: replay.map(|replay| replay.history().timeline.0),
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
