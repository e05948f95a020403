//! Taking a backup, step by step. Nothing here writes to the source, which is the directory that is backed up.
//!
//! 1. [`BackupAttempt::start`] measures the source, chooses the parent that an incremental builds on, and takes a
//!    lease, which keeps prunes away from all that the backup needs (`basis`).
//! 2. [`BackupAttempt::store`] uploads the pages that the repository lacks (`files`). For a running server it also
//!    stores the WAL (`online`), and slows down while the database suffers (`governor`).
//! 3. [`BackupAttempt::commit`] writes the manifest. It goes last, so a listed backup is always whole.
//! 4. [`BackupAttempt::end`] releases the lease.
//!
//! `retry` deals with a backup that is tried more than once, and `preflight` tries what a backup needs without
//! taking one.

pub mod basis;
mod context;
mod files;
pub mod governor;
mod interruption;
mod manifest;
mod online;
pub mod preflight;
mod request;
pub mod retry;
mod warnings;

use std::time::Instant;

use tiptoe_api::event::{Stage, Warning};

use self::basis::{BackupBasis, BackupKind, LeasedBasis};
use self::context::BackupContext;
use self::files::measure::{SourceSize, measure_source};
use self::manifest::{ManifestBuilder, StoredContents};
pub use self::request::{BackupRequest, RequestedBackupType};
use self::warnings::WarningRecorder;
pub use self::warnings::corruption_warning;
use crate::postgres::client::session::Session;
use crate::postgres::client::shutdown::ShutdownWatch;
use crate::reporting::error::{Result, unreadable};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::record::Attributes;
use crate::repository::leases::lease::Lease;
use crate::source::Source;

/// Takes a backup, and returns its committed manifest. The source and the session come from
/// [`OpenedSource::open_for_backup`](crate::source::OpenedSource::open_for_backup).
pub fn take(
    source: &Source,
    session: Option<Session>,
    repository: &Repository,
    request: &BackupRequest,
    observer: &dyn Observer,
) -> Result<Manifest> {
    let attempt = BackupAttempt::start(source, session.as_ref(), repository, request, observer)?;
    let stored = attempt.store(session);
    let committed = stored.and_then(|manifest| attempt.commit(manifest));
    attempt.end(committed)
}

/// One attempt at a backup, from taking its lease to releasing it.
pub struct BackupAttempt<'a> {
    source: &'a Source,
    repository: &'a Repository,
    request: &'a BackupRequest<'a>,
    observer: WarningRecorder<'a>,
    size_before: SourceSize,
    basis: BackupBasis,
    lease: Lease,
    /// This tells whether the session was closed because the server is shutting down.
    server_shutdown: ShutdownWatch,
}

impl<'a> BackupAttempt<'a> {
    /// Measures the source, chooses what to build on, and leases it.
    pub fn start(
        source: &'a Source,
        session: Option<&Session>,
        repository: &'a Repository,
        request: &'a BackupRequest<'a>,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let observer = WarningRecorder::new(observer);
        source.refuse_repository_inside(repository.location())?;
        observer.plan(&request.plan);
        for warning in request.warnings.iter().cloned().chain(source.warnings(session)) {
            observer.warn(warning);
        }
        let server_shutdown = session.map(|session| session.shutdown_watch.clone()).unwrap_or_default();

        let size_before = measure_source(source, request.plan.readers)?;
        observer.total(size_before.bytes);

        let format = repository.prepare_and_upgrade()?;
        if let Some(requested) = repository.requested_format.filter(|requested| *requested < format) {
            let message = format!(
                "the repository has format {format} and cannot go back to {requested}; for that, use another prefix"
            );
            observer.warn(Warning::new("FormatIsNewer", message));
        }
        let LeasedBasis { basis, lease } = basis::choose_and_lease(repository, format, source, request, &observer)?;
        if request.requested_type == RequestedBackupType::Incremental
            && let BackupKind::Full { reason } = &basis.kind
        {
            observer.warn(Warning::new("FullInstead", format!("taking a full backup instead: {reason}")));
        }
        Ok(Self { source, repository, request, observer, size_before, basis, lease, server_shutdown })
    }

    /// Stores all of the backup but its manifest, which it returns. The session is closed as soon as it has served.
    pub fn store(&self, session: Option<Session>) -> Result<Manifest> {
        let started = Instant::now();
        let tablespaces = self.source.tablespaces()?;
        let contents = self.upload_contents(session)?;
        interruption::check_source_is_unchanged(self.source, &tablespaces)?;
        if let Some(warning) = corruption_warning(&contents.files.corruption) {
            self.observer.warn(warning);
        }
        let builder = ManifestBuilder {
            source: self.source,
            repository: self.repository,
            request: self.request,
            basis: &self.basis,
            size_before: self.size_before,
            started,
        };
        Ok(builder.build(contents, tablespaces, self.observer.take_warnings()))
    }

    /// Copies the files, and a running server's WAL. It succeeds only once all of that is durable in the store.
    fn upload_contents(&self, session: Option<Session>) -> Result<StoredContents> {
        let source_dir = &self.source.dir;
        let source_stat = source_dir.stat().map_err(|error| unreadable(source_dir.path(), error))?;
        let upload_threads = self.request.plan.pack_buffers() + self.request.plan.wal_pack_buffers();
        self.repository.with_uploads(upload_threads, self.request.max_upload_bytes_per_second, |uploads| {
            let context = BackupContext {
                source: self.source,
                request: self.request,
                repository: self.repository,
                basis: &self.basis,
                read_method: self.request.read_method(),
                expected_bytes: self.size_before.bytes,
                new_file_attributes: Attributes::from(&source_stat).for_file_inside(),
                uploads,
                observer: &self.observer,
            };
            copy_contents(&context, session)
        })
    }

    /// Writes the manifest, which makes the backup exist, and returns it as it was written.
    pub fn commit(&self, mut manifest: Manifest) -> Result<Manifest> {
        let commit = basis::ManifestCommit {
            repository: self.repository,
            basis: &self.basis,
            lease: &self.lease,
            acknowledgement: &self.request.acknowledgement,
        };
        commit.write(&mut manifest)?;
        Ok(manifest)
    }

    /// Releases the lease, and passes `outcome` on. If the attempt met damage, the parent is marked as damaged.
    pub fn end(self, outcome: Result<Manifest>) -> Result<Manifest> {
        // Of all that the repository holds, only the parent's indexes are read and trusted, so the damage is there.
        if let Err(failure) = &outcome
            && failure.reason.is_damage()
            && let Some(parent) = self.basis.parent()
        {
            self.repository.mark_damaged(parent).ok();
        }
        let outcome = outcome.map_err(|failure| self.server_shutdown.explain(failure));
        self.lease.release_after(outcome)
    }
}

/// Copies a running cluster if there is a session, and otherwise just the files.
fn copy_contents(context: &BackupContext, session: Option<Session>) -> Result<StoredContents> {
    let Some(session) = session else {
        context.observer.stage(Stage::Copying);
        let files = files::copy::copy_files(context, None, None)?;
        return Ok(StoredContents { files, online: None });
    };
    let cluster = online::copy_cluster(context, session)?;
    Ok(StoredContents { files: cluster.files, online: Some(cluster.online) })
}
