//! Unpacking all the tar archives of one of wal-g's backups, and checking that no file is missing.
//!
//! A chain is a full backup and the deltas, or incremental backups, that build on it. Each of its backups is a layer.
//! The layers are unpacked oldest first into one directory, so that each patches the files of those before it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::file_list::WalgFileList;
use super::tar_archive::{TarUnpacker, UnpackedFiles};
use crate::concurrency::pipeline::{self, Abort};
use crate::reporting::error::{Result, damaged};
use crate::reporting::observer::Observer;
use crate::repository::format::path::RelPath;
use crate::store::{Object, Store};
use crate::walg::repository::backup::WalgBackup;
use crate::walg::repository::catalog::WalgCatalog;

/// One backup of a chain.
pub struct WalgLayer<'a> {
    store: &'a dyn Store,
    backup_name: String,
    tar_archives: Vec<&'a Object>,
    file_list: WalgFileList,
}

impl<'a> WalgLayer<'a> {
    /// Opens a backup of which every file is wanted.
    pub fn open(catalog: &'a WalgCatalog<'a>, backup: &WalgBackup) -> Result<Self> {
        let name = &backup.name;
        let files_metadata = catalog.load_files_metadata(name)?;
        let is_delta = backup.sentinel.delta_from.is_some();
        // Only the list says which files of a delta are increments, and which it takes over unchanged.
        if is_delta && files_metadata.files.as_ref().is_none_or(BTreeMap::is_empty) {
            return Err(damaged(format_args!("the delta {name} has no files_metadata.json")));
        }
        let tar_archives = catalog.tar_archives(name, &files_metadata)?;
        let file_list = WalgFileList::new(files_metadata);
        Ok(Self { store: catalog.store, backup_name: name.clone(), tar_archives, file_list })
    }

    /// Opens a chain, full backup first. Of every layer but the last, only what the next one builds on is wanted.
    pub fn open_chain(catalog: &'a WalgCatalog<'a>, chain: &[WalgBackup]) -> Result<Vec<Self>> {
        let mut layers: Vec<Self> = chain.iter().map(|backup| Self::open(catalog, backup)).collect::<Result<_>>()?;
        for child in (1..layers.len()).rev() {
            let needed = layers[child].file_list.needed_from_parent();
            layers[child - 1].file_list.want_only(needed);
        }
        Ok(layers)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.tar_archives.iter().map(|archive| archive.bytes).sum()
    }

    /// Unpacks the layer into `dir`, or only reads it if there is none. `parent_files` are the files that the earlier
    /// layers have given.
    pub fn unpack(
        &self,
        dir: Option<&Path>,
        parent_files: &BTreeSet<RelPath>,
        threads: u32,
        observer: &dyn Observer,
    ) -> Result<UnpackedFiles> {
        let abort = Abort::default();
        let unpacker = TarUnpacker { store: self.store, file_list: &self.file_list, dir, abort: &abort, observer };
        let (last, first): (Vec<&Object>, Vec<&Object>) =
            self.tar_archives.iter().copied().partition(|archive| is_unpacked_last(archive));

        let mut unpacked = UnpackedFiles::default();
        for group in [first, last] {
            let outcomes =
                pipeline::map(&group, threads as usize, |archive| abort.on_failure(unpacker.unpack(archive)));
            for of_archive in outcomes.into_iter().flatten() {
                unpacked.add(of_archive);
            }
        }
        abort.check()?;

        unpacked.files.extend(self.file_list.unchanged().cloned());
        match self.file_list.first_missing(parent_files, &unpacked.entries) {
            Some(path) => Err(damaged(format_args!("{} lacks {path}", self.backup_name))),
            None => Ok(unpacked),
        }
    }
}

/// The archives of the label and of `pg_control` go last, since the others may hold the label of an exclusive backup
/// that was running.
fn is_unpacked_last(archive: &Object) -> bool {
    archive.key.contains("/backup_label.tar") || archive.key.contains("/pg_control.tar")
}
