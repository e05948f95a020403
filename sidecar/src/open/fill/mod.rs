//! A mount that finishes its restore underneath the server that runs on it, and that survives a crash.
//!
//! The scratch directory goes through three states. While it has the marker of an unfinished restore, nothing has been
//! served from it, and it is wiped. Then it has a *record* of its backup and a map of its present pages, and is only
//! ever resumed. Once every page is present and durable, `pg_control` gets its name and the map goes, which leaves an
//! ordinary data directory.

pub mod fetch_all;
mod record;

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

use tiptoe_api::event::{RestoreSummary, Warning};

use self::record::FillRecord;
use super::pages::directory::LazyDirectory;
use super::pages::page_map::PageMap;
use super::pages::scratch::Scratch;
use super::prepare::{HollowRestore, ListedBackup, OpenContext, TABLESPACES_DIR};
use super::teardown::Teardown;
use super::wal_prefetch;
use crate::host::io::writer::create_dirs_durably;
use crate::recovery::choice::ClusterBackups;
use crate::recovery::request::RecoveryRequest;
use crate::reporting::error::{Failure, Reason, Result, invalid_settings, unreadable, unwritable};
use crate::restore::destination::claim;
use crate::restore::files::deferred::{PAGE_MAP_PATH, WITHHELD_CONTROL_PATH};
use crate::restore::request::StartupMode;

/// A scratch directory that is being filled, or has been.
pub struct DurableScratch {
    context: OpenContext,
    pub directory: Arc<LazyDirectory>,
    record: FillRecord,
    /// Whether it was there before this process.
    pub is_resumed: bool,
    lease: Option<Teardown>,
    _last_sync: Teardown,
    _lock: File,
}

impl DurableScratch {
    /// Goes on with the restore that `path` holds. If it holds none, this begins the one that `request` asks for.
    pub fn open(context: &OpenContext, path: &Path, request: &RecoveryRequest) -> Result<Self> {
        let lock = lock_directory(path)?;
        let path = &path.canonicalize().map_err(|error| unreadable(path, error))?;
        let earlier_record = if claim::has_marker(path) { None } else { FillRecord::read(path)? };
        let is_resumed = earlier_record.is_some();
        let opened = match earlier_record {
            Some(record) => resume(context, path, record)?,
            None => begin(context, path, request)?,
        };
        let Opened { directory, record, lease } = opened;
        let to_sync = directory.clone();
        let last_sync = Teardown::of(move || drop(to_sync.sync_new_pages()));
        Ok(Self { context: context.clone(), directory, record, is_resumed, lease, _last_sync: last_sync, _lock: lock })
    }

    /// What the restore is of, and where its recovery ends.
    pub fn summary(&self) -> &RestoreSummary {
        &self.record.restore
    }

    /// Turns the scratch directory into an ordinary one, once every page is present, and lets the backup expire again.
    pub fn finish(&mut self) -> Result<()> {
        self.directory.sync_new_pages()?;
        let scratch = &self.directory.scratch;
        scratch.declare_filled().map_err(|error| unwritable(&scratch.path, error))?;
        self.lease = None;
        let FillRecord { cluster, backup, fill_id, .. } = &self.record;
        if let Err(failure) = self.context.repository.unpin_for_fill(cluster, backup, fill_id) {
            let message = format!("run `tiptoe unpin {backup}`: {}", failure.message);
            self.context.observer.warn(Warning::new("StillPinned", message));
        }
        Ok(())
    }
}

struct Opened {
    directory: Arc<LazyDirectory>,
    record: FillRecord,
    lease: Option<Teardown>,
}

fn lock_directory(path: &Path) -> Result<File> {
    let cannot_write = |error| unwritable(path, error);
    create_dirs_durably(path, 0o755).map_err(cannot_write)?;
    let lock = File::open(path).map_err(cannot_write)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::Error(error)) => Err(cannot_write(error)),
        Err(TryLockError::WouldBlock) => {
            let message = format!("cannot use {}: another mount is filling it", path.display());
            Err(Failure::new(Reason::TargetNotEmpty, message, "use that mount, or stop it"))
        }
    }
}

/// Starts a new fill: it restores the backup with holes in the place of its tables' pages, and then opens that.
fn begin(context: &OpenContext, path: &Path, request: &RecoveryRequest) -> Result<Opened> {
    claim::check_vacant(path, "choose an empty directory for --scratch")?;
    let repository = context.repository;
    let candidates = ClusterBackups::load(request, repository, &*context.observer)?;
    let recovery = candidates.plan_recovery(request, repository, &*context.observer)?;
    let manifest = recovery.manifest;
    let lease = context.lease(manifest)?;
    let backup = ListedBackup::list(context, manifest)?;

    let map_path = path.join(PAGE_MAP_PATH);
    // The restore calls this once all its files are there, before it marks itself as finished.
    let make_durable = |restore: &RestoreSummary| {
        PageMap::create(&map_path, backup.page_map_bytes()).map_err(|error| unwritable(&map_path, error))?;
        FillRecord::new(manifest, restore, path).write(path)?;
        // The holes have not been synced one by one. If one were lost, it would count as a file that was removed.
        Scratch::open(path).and_then(|scratch| scratch.sync_file_system()).map_err(|error| unwritable(path, error))
    };
    let restore = HollowRestore {
        recovery: &recovery,
        histories: &candidates.listing.histories,
        scratch: path,
        startup_mode: StartupMode::Promote,
        needs_room_for_all: true,
        // No earlier mount has left WAL to use again.
        kept_wal: None,
    };
    backup.restore(&restore, &make_durable)?;
    let record = FillRecord::read(path)?.ok_or_else(|| unreadable(path, io::Error::other("its record is gone")))?;
    let opened = pin_and_open(context, path, backup, record, lease)?;
    wal_prefetch::start(&opened.directory, &recovery);
    Ok(opened)
}

/// Opens an earlier fill again. One that has finished needs neither its backup nor a lease.
fn resume(context: &OpenContext, path: &Path, record: FillRecord) -> Result<Opened> {
    // The server would follow the links out of the mount, and take holes for data.
    if record.path != path && path.join(TABLESPACES_DIR).exists() {
        let message = format!("the tablespaces in {} are linked by its first path", path.display());
        return Err(invalid_settings(message, format!("move or mount it back to {}", record.path.display())));
    }
    let is_filled = !path.join(PAGE_MAP_PATH).exists() && !path.join(WITHHELD_CONTROL_PATH).exists();
    if is_filled {
        let scratch = Arc::new(Scratch::open(path).map_err(|error| unreadable(path, error))?);
        let (files_with_holes, manifest, is_durable) = (Vec::new(), None, true);
        let directory = LazyDirectory::new(scratch, files_with_holes, context.directory_settings(manifest, is_durable));
        return Ok(Opened { directory: Arc::new(directory), record, lease: None });
    }
    let manifest = context.repository.load_manifest(&record.cluster, &record.backup)?;
    let Some(manifest) = manifest.filter(|manifest| record.is_of(manifest)) else {
        let location = context.repository.location();
        let message =
            format!("{} is half filled from backup {}, which {location} lacks", path.display(), record.backup);
        return Err(Failure::new(Reason::BackupNotFound, message, "name the repository that it was mounted from"));
    };
    let lease = context.lease(&manifest)?;
    pin_and_open(context, path, ListedBackup::list(context, &manifest)?, record, lease)
}

/// Pins the backup, which keeps prunes from it even after this process has ended, and opens the unfilled directory.
fn pin_and_open(
    context: &OpenContext,
    path: &Path,
    backup: ListedBackup,
    record: FillRecord,
    lease: Teardown,
) -> Result<Opened> {
    pin(context, &record)?;
    let map_path = path.join(PAGE_MAP_PATH);
    let page_map = PageMap::open(&map_path, backup.page_map_bytes()).map_err(|error| unreadable(&map_path, error))?;
    Ok(Opened { directory: backup.into_directory(path, Some(page_map))?, record, lease: Some(lease) })
}

/// A lease dies with this process, but the commits that a server makes meanwhile are of no use without the backup.
fn pin(context: &OpenContext, record: &FillRecord) -> Result<()> {
    let FillRecord { cluster, backup, fill_id, .. } = record;
    match context.repository.pin_for_fill(cluster, backup, fill_id) {
        // The keys at hand in a disaster may be read-only.
        Err(failure) if !failure.reason.is_transient() => {
            let message =
                format!("backup {backup} is not pinned, so run no prune until the fill ends: {}", failure.message);
            context.observer.warn(Warning::new("NotPinned", message));
            Ok(())
        }
        outcome => outcome,
    }
}
