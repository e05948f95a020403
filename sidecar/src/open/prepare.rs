//! Restoring a backup into a scratch directory without the contents of most files, and making the directory that fills
//! them as they are read.
//!
//! The threads that fetch pages have no scope, so what they read from is leaked. A process opens one backup.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use tiptoe_api::event::{RestoreSummary, Stage, Warning};
use tiptoe_api::plan::Plan;

use super::pages::deferred_file::{DeferredFile, Filling};
use super::pages::directory::{DirectorySettings, LazyDirectory};
use super::pages::page_map::PageMap;
use super::pages::page_set::PageSet;
use super::pages::scratch::Scratch;
use super::pages::source::PageSource;
use super::teardown::Teardown;
use crate::postgres::on_disk::wal::history::History;
use crate::postgres::on_disk::{backup_manifest, files};
use crate::recovery::plan::Recovery;
use crate::reporting::error::{Failure, Result, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::reading::index_cache::IndexCache;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::record::Entry;
use crate::repository::leases::reading::lease_if_allowed;
use crate::restore::files::deferred::is_deferred;
use crate::restore::files::write_ranges::is_left_out;
use crate::restore::request::{RestoreRequest, StartupMode};
use crate::restore::startup::kept_wal::KeptWal;
use crate::restore::{Deferral, RunningRestore};

/// Each tablespace lies in a directory under this one in the scratch directory, named by its OID.
pub const TABLESPACES_DIR: &str = "tiptoe-tablespaces";
const INDEX_CACHE_BYTES: usize = 32 << 20;

/// What every command that opens a moment works with.
#[derive(Clone)]
pub struct OpenContext {
    pub repository: &'static Repository,
    pub observer: Arc<dyn Observer + Send>,
    /// How many downloads may run at once while many files are fetched.
    pub downloads: u32,
    /// How long a read waits for a store that is failing.
    pub stall_timeout: Duration,
}

/// A backup whose entries have been listed.
pub struct ListedBackup {
    context: OpenContext,
    pub manifest: &'static Manifest,
    file_sets: &'static [StoredFiles<'static>],
    /// The entries of the data directory.
    pub entries: Vec<Entry>,
}

/// Where and how a backup is restored without its contents.
pub struct HollowRestore<'a> {
    pub recovery: &'a Recovery<'a>,
    /// Every timeline of the cluster that the repository knows of.
    pub histories: &'a [History],
    pub scratch: &'a Path,
    pub startup_mode: StartupMode,
    pub needs_room_for_all: bool,
    pub kept_wal: Option<KeptWal<'a>>,
}

impl OpenContext {
    /// Keeps prunes away from the backup until the result is dropped, where the credentials allow that.
    pub fn lease(&self, manifest: &Manifest) -> Result<Teardown> {
        let lease = match self.repository.lease_backup(manifest) {
            // A moment may stay open for days, which is too long to go without a lease for a passing fault.
            Err(failure) if failure.reason.is_transient() => return Err(failure),
            outcome => lease_if_allowed(outcome, &*self.observer)?,
        };
        Ok(Teardown::of(move || {
            if let Some(lease) = lease {
                lease.release_soon();
            }
        }))
    }

    /// The settings of a directory that warns of each failure, and marks `manifest` if it proves to be damaged.
    pub fn directory_settings(&self, manifest: Option<&'static Manifest>, is_durable: bool) -> DirectorySettings {
        let context = self.clone();
        let marking = Once::new();
        let on_failure = move |failure: &Failure| {
            let message = format!("a read or a write has failed: {}; {}", failure.message, failure.hint);
            context.observer.warn(Warning::new(&failure.reason.to_string(), message));
            if let Some(manifest) = manifest.filter(|_| failure.reason.is_damage()) {
                marking.call_once(|| drop(context.repository.mark_damaged(manifest)));
            }
        };
        DirectorySettings { stall_timeout: self.stall_timeout, is_durable, on_failure: Box::new(on_failure) }
    }
}

impl ListedBackup {
    pub fn list(context: &OpenContext, manifest: &Manifest) -> Result<Self> {
        let manifest: &'static Manifest = Box::leak(Box::new(manifest.clone()));
        let mut file_sets = context.repository.open_file_sets(manifest)?;
        file_sets[0].index_cache = IndexCache::holding_up_to(INDEX_CACHE_BYTES);
        let entries = file_sets[0].list_entries()?;
        Ok(Self { context: context.clone(), manifest, file_sets: file_sets.leak(), entries })
    }

    /// Restores all but the contents of the deferred files. `before_release` runs while the directory still counts as an
    /// unfinished restore, which the next one would wipe.
    pub fn restore(
        &self,
        restore: &HollowRestore,
        before_release: &dyn Fn(&RestoreSummary) -> Result<()>,
    ) -> Result<RestoreSummary> {
        let request = RestoreRequest {
            destination: restore.scratch.to_owned(),
            tablespaces_under: Some(restore.scratch.join(TABLESPACES_DIR)),
            downloads: self.context.downloads,
            check_space: true,
            startup_mode: restore.startup_mode,
            ..RestoreRequest::default()
        };
        let finish = |summary: &RestoreSummary| {
            if self.manifest.postgres.is_some() {
                // It lists only the files that were restored at once.
                let listing = restore.scratch.join(backup_manifest::NAME);
                fs::remove_file(&listing).map_err(|error| unwritable(&listing, error))?;
            }
            before_release(summary)
        };
        let deferral = Deferral {
            file_sets: self.file_sets,
            entries: &self.entries,
            needs_room_for_all: restore.needs_room_for_all,
            kept_wal: restore.kept_wal,
            before_release: &finish,
        };
        let running = RunningRestore {
            repository: self.context.repository,
            recovery: restore.recovery,
            histories: restore.histories,
            request: &request,
            observer: &WarningsOnly(&*self.context.observer),
        };
        running.run_deferring(&deferral)
    }

    fn deferred_entries(&self) -> Vec<&Entry> {
        let is_hole = |entry: &&Entry| is_deferred(self.manifest, entry) && !is_left_out(self.manifest, entry);
        self.entries.iter().filter(is_hole).collect()
    }

    /// How long a page map for this backup is.
    pub fn page_map_bytes(&self) -> u64 {
        self.deferred_entries().iter().map(|entry| PageSet::stored_bytes(entry.bytes()) as u64).sum()
    }

    /// Makes the directory that fills the holes in `scratch`. With a page map it is durable, and goes on from that map.
    pub fn into_directory(self, scratch: &Path, page_map: Option<PageMap>) -> Result<Arc<LazyDirectory>> {
        let cannot_write = |error| unwritable(scratch, error);
        let scratch = Arc::new(Scratch::open(scratch).map_err(cannot_write)?);
        let entries = self.deferred_entries();
        let source = PageSource::new(&self.file_sets[0], &entries, &scratch.path)?;
        let settings = self.context.directory_settings(Some(self.manifest), page_map.is_some());
        let filling = Arc::new(Filling { scratch: scratch.clone(), source, page_map, failed_sync: OnceLock::new() });

        let mut files = Vec::new();
        let mut map_offset = 0;
        for (number, entry) in entries.into_iter().enumerate() {
            let path = path_in_scratch(self.manifest, entry.path.as_bytes());
            let file = DeferredFile::new(filling.clone(), number, path, entry.bytes(), map_offset);
            file.resume().map_err(cannot_write)?;
            files.push(file);
            map_offset += PageSet::stored_bytes(entry.bytes()) as u64;
        }
        Ok(Arc::new(LazyDirectory::new(scratch, files, settings)))
    }
}

/// Where a file of the backup lies in the scratch directory, without going through a tablespace's link.
pub fn path_in_scratch(manifest: &Manifest, backup_path: &[u8]) -> PathBuf {
    let path = Path::new(OsStr::from_bytes(backup_path));
    let oid = files::tablespace_of(backup_path);
    let mut tablespaces = manifest.postgres.iter().flat_map(|cluster| &cluster.tablespaces);
    match path.strip_prefix("pg_tblspc") {
        Ok(inside) if tablespaces.any(|tablespace| Some(tablespace.oid) == oid) => {
            Path::new(TABLESPACES_DIR).join(inside)
        }
        _ => path.to_owned(),
    }
}

/// Passes warnings on, and no progress, which would be that of a whole restore.
struct WarningsOnly<'a>(&'a dyn Observer);

impl Observer for WarningsOnly<'_> {
    fn plan(&self, _: &Plan) {}

    fn stage(&self, _: Stage) {}

    fn total(&self, _: u64) {}

    fn advance(&self, _: u64) {}

    fn warn(&self, warning: Warning) {
        self.0.warn(warning);
    }
}
