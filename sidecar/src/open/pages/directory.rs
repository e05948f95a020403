//! The operations on a directory whose *deferred* files are holes that are filled from a backup as they are read.
//!
//! Only reading a page, or changing a part of it, fetches it. Opening, syncing, removing and overwriting do not. A
//! deferred file is known by its path, so it is filled before anything renames it or takes the way to it away.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use rustix::fs::{AtFlags, OFlags, RenameFlags};
use rustix::io::Errno;

use super::deferred_file::DeferredFile;
use super::lock;
use super::page_set::{PAGE, pages_touched_by};
use super::read_ahead::ReadAhead;
use super::scratch::Scratch;
use crate::postgres::on_disk::relation::{self, FIRST_USER_OID};
use crate::reporting::error::{Failure, Result, unwritable};

/// Of each of a database's catalogs, this much is fetched as soon as any of the database is.
const CATALOG_PAGES_AT_ONCE: u64 = 128;

type DeferredFiles = BTreeMap<PathBuf, Arc<DeferredFile>>;

pub struct DirectorySettings {
    /// How long a read waits for a store that is failing.
    pub stall_timeout: Duration,
    /// Whether a sync does anything.
    pub is_durable: bool,
    /// This hears why a file operation failed, which its caller learns only as an error number.
    pub on_failure: Box<dyn Fn(&Failure) + Send + Sync>,
}

pub struct LazyDirectory {
    pub scratch: Arc<Scratch>,
    settings: DirectorySettings,
    deferred_files: RwLock<DeferredFiles>,
    read_ahead: ReadAhead,
    /// The directories whose catalogs have been asked for.
    entered_databases: Mutex<HashSet<PathBuf>>,
    last_failure: Mutex<Option<Failure>>,
}

/// An open file of a [`LazyDirectory`].
pub struct OpenFile {
    pub file: File,
    deferred: Option<Arc<DeferredFile>>,
}

impl LazyDirectory {
    pub fn new(scratch: Arc<Scratch>, files: Vec<DeferredFile>, settings: DirectorySettings) -> Self {
        let by_path = files.into_iter().map(|file| (file.path.clone(), Arc::new(file))).collect();
        Self {
            scratch,
            settings,
            deferred_files: RwLock::new(by_path),
            read_ahead: ReadAhead::start(),
            entered_databases: Mutex::default(),
            last_failure: Mutex::default(),
        }
    }

    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<OpenFile> {
        // The lock keeps the name from going to another file between the two steps.
        let deferred_files = self.read_deferred();
        let file = self.scratch.open_file(path, flags)?;
        Ok(OpenFile { file, deferred: deferred_files.get(path).cloned() })
    }

    /// Whether reading `bytes` needs no request. It also takes note of the read, in order to fetch ahead of a scan.
    pub fn announce_read(&self, open: &OpenFile, bytes: &Range<u64>) -> bool {
        let Some(deferred) = &open.deferred else { return true };
        let pages = pages_touched_by(bytes);
        self.read_ahead.notice_read(deferred, &pages);
        deferred.is_present(pages)
    }

    /// Returns fewer bytes than were asked for only at the end of the file.
    pub fn read(&self, open: &OpenFile, bytes: Range<u64>) -> io::Result<Vec<u8>> {
        self.make_present(open, pages_touched_by(&bytes))?;
        let mut contents = vec![0; (bytes.end - bytes.start) as usize];
        let mut filled = 0;
        while filled < contents.len() {
            match open.file.read_at(&mut contents[filled..], bytes.start + filled as u64)? {
                0 => break,
                read_bytes => filled += read_bytes,
            }
        }
        contents.truncate(filled);
        Ok(contents)
    }

    /// Reads all of a small file.
    pub fn read_whole(&self, path: &Path) -> io::Result<Vec<u8>> {
        let open = self.open(path, OFlags::RDONLY)?;
        self.read(&open, 0..open.file.metadata()?.len())
    }

    pub fn write(&self, open: &OpenFile, offset: u64, data: &[u8]) -> io::Result<()> {
        let write = || open.file.write_all_at(data, offset).inspect_err(|error| self.report_if_full(error));
        let Some(deferred) = &open.deferred else { return write() };
        let end = offset + data.len() as u64;
        self.keep_rest_of_page(open, offset)?;
        self.keep_rest_of_page(open, end)?;
        deferred.overwrite(pages_touched_by(&(offset..end)), write)
    }

    pub fn set_len(&self, open: &OpenFile, bytes: u64) -> io::Result<()> {
        let Some(deferred) = &open.deferred else { return open.file.set_len(bytes) };
        self.keep_rest_of_page(open, bytes)?;
        deferred.overwrite(bytes.div_ceil(PAGE)..u64::MAX, || open.file.set_len(bytes))
    }

    /// A change that starts or ends at `offset` leaves a part of that page as it was, which must then be there.
    fn keep_rest_of_page(&self, open: &OpenFile, offset: u64) -> io::Result<()> {
        if offset.is_multiple_of(PAGE) { Ok(()) } else { self.make_present(open, offset / PAGE..offset / PAGE + 1) }
    }

    fn make_present(&self, open: &OpenFile, pages: Range<u64>) -> io::Result<()> {
        let Some(deferred) = &open.deferred else { return Ok(()) };
        if !deferred.is_present(pages.clone()) {
            self.prefetch_catalogs_beside(&deferred.path);
        }
        deferred.fetch(pages, self.settings.stall_timeout).map_err(|failure| self.report(failure))
    }

    /// A server reads dozens of a database's catalogs, one after the other, before it runs a first query.
    fn prefetch_catalogs_beside(&self, path: &Path) {
        let dir = path.parent().expect("a file lies in a directory");
        if !lock(&self.entered_databases).insert(dir.to_owned()) {
            return;
        }
        for file in self.deferred_under(dir) {
            let name = file.path.file_name().unwrap_or_default().as_bytes();
            let is_catalog = relation::number_of_file(dir.as_os_str().as_bytes(), name)
                .is_some_and(|number| number < FIRST_USER_OID);
            if is_catalog {
                self.read_ahead.request(&file, 0..CATALOG_PAGES_AT_ONCE);
            }
        }
    }

    /// Has pages of the file at `path` fetched in the background, if it is a deferred one.
    pub fn prefetch(&self, path: &Path, pages: Range<u64>) {
        let deferred = self.read_deferred().get(path).cloned();
        if let Some(deferred) = deferred {
            self.read_ahead.request(&deferred, pages);
        }
    }

    pub fn sync(&self, open: &OpenFile) -> io::Result<()> {
        match &open.deferred {
            _ if !self.settings.is_durable => Ok(()),
            Some(deferred) => deferred.sync(&open.file).map_err(|failure| self.report(failure)),
            None => open.file.sync_all(),
        }
    }

    pub fn sync_directory(&self, path: &Path) -> io::Result<()> {
        if self.settings.is_durable { self.scratch.sync_directory(path) } else { Ok(()) }
    }

    pub fn unlink(&self, path: &Path) -> io::Result<()> {
        let place = self.scratch.locate(path)?;
        let remove = || Ok(rustix::fs::unlinkat(&place.parent, &place.name, AtFlags::empty())?);
        let Some(deferred) = self.read_deferred().get(path).cloned() else { return remove() };
        let outcome = deferred.unlink(remove);
        if deferred.is_unlinked() {
            self.write_deferred().remove(path);
        }
        outcome
    }

    pub fn rename(&self, from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
        self.complete_all_under(from)?;
        self.complete_all_under(to)?;
        let from = self.scratch.locate(from)?;
        let to = self.scratch.locate(to)?;
        Ok(rustix::fs::renameat_with(&from.parent, &from.name, &to.parent, &to.name, flags)?)
    }

    /// Fills the deferred files at or beneath `path` for good, after which they are files like any other.
    pub fn complete_all_under(&self, path: &Path) -> io::Result<()> {
        for file in self.deferred_under(path) {
            let completed = file.fetch(0..u64::MAX, self.settings.stall_timeout).and_then(|()| file.sync_new_pages());
            completed.map_err(|failure| self.report(failure))?;
            self.write_deferred().remove(&file.path);
        }
        Ok(())
    }

    /// The deferred files at or beneath `path`. The empty path gives all of them.
    pub fn deferred_under(&self, path: &Path) -> Vec<Arc<DeferredFile>> {
        let deferred_files = self.read_deferred();
        let beneath = deferred_files.range(path.to_owned()..).take_while(|(other, _)| other.starts_with(path));
        beneath.map(|(_, file)| file.clone()).collect()
    }

    /// Makes durable all that has been fetched so far.
    pub fn sync_new_pages(&self) -> Result<()> {
        self.deferred_under(Path::new("")).iter().try_for_each(|file| file.sync_new_pages())
    }

    /// Why a file operation last failed, if one has.
    pub fn last_failure(&self) -> Option<Failure> {
        lock(&self.last_failure).clone()
    }

    /// Passes the failure on, unless it only repeats the last one, and returns the error for the operation's caller.
    pub fn report(&self, failure: Failure) -> io::Error {
        let previous = lock(&self.last_failure).replace(failure.clone());
        if previous.as_ref() != Some(&failure) {
            (self.settings.on_failure)(&failure);
        }
        Errno::IO.into()
    }

    fn report_if_full(&self, error: &io::Error) {
        if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
            self.report(unwritable(&self.scratch.path, error.kind()));
        }
    }

    fn read_deferred(&self) -> RwLockReadGuard<'_, DeferredFiles> {
        self.deferred_files.read().expect("no panic holds this lock")
    }

    fn write_deferred(&self) -> RwLockWriteGuard<'_, DeferredFiles> {
        self.deferred_files.write().expect("no panic holds this lock")
    }
}
