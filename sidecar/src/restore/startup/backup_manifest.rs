//! Writing PostgreSQL's `backup_manifest` for a restored cluster, so that `pg_verifybackup` can judge the restore.
//!
//! Each file is listed with its CRC-32C as soon as it has been written, so nothing is read back. The configuration
//! files and `pg_control` are listed last, since the restore may have to change them first.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;

use crc_fast::{CrcAlgorithm, checksum_combine};

use super::added_files::{finish_added_file, read_file};
use super::configuration;
use super::replay::ReplaySetup;
use crate::host::io::writer::FileWriter;
use crate::postgres::on_disk::backup_manifest::BackupManifestEntry;
use crate::postgres::on_disk::backup_manifest::{self, BackupManifestWriter};
use crate::postgres::on_disk::control;
use crate::reporting::error::{Result, damaged, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::format::record::Entry;
use crate::restore::destination::claim::STAGED_CONTROL_PATH;
use crate::restore::destination::directories::Destination;
use crate::restore::destination::tree::DestinationTree;
use crate::restore::files::download::WrittenRange;

/// Lists a cluster's files in its `backup_manifest` as the restore writes them.
pub struct BackupManifestRecorder<'a> {
    destination: &'a Destination<'a>,
    /// The real path of `backup_manifest`.
    path: PathBuf,
    /// The file that `listing` writes to, kept here to give it its attributes and sync it.
    file: FileWriter,
    listing: BackupManifestWriter<BufWriter<File>>,
    /// Of as much as has been written of the current file.
    current_file: FileChecksum,
    /// The modification time in seconds of each file that is listed last, by its path.
    deferred_files: BTreeMap<String, i64>,
}

/// The length and the CRC-32C of a file, or of its beginning.
#[derive(Default)]
struct FileChecksum {
    bytes: u64,
    crc32c: u32,
}

impl FileChecksum {
    /// Adds the next `bytes` of the file, whose own CRC-32C is `crc32c`.
    fn append(&mut self, bytes: u64, crc32c: u32) {
        self.crc32c = if self.bytes == 0 {
            crc32c
        } else {
            checksum_combine(CrcAlgorithm::Crc32Iscsi, self.crc32c.into(), crc32c.into(), bytes) as u32
        };
        self.bytes += bytes;
    }
}

impl<'a> BackupManifestRecorder<'a> {
    /// Creates `backup_manifest` in the destination. `None` for a backup of plain files, which needs none.
    pub fn start_if_cluster(destination: &'a Destination<'a>) -> Result<Option<Self>> {
        let backup = destination.manifest;
        let Some(postgres) = &backup.postgres else { return Ok(None) };
        let system_id =
            backup.cluster.to_string().parse().map_err(|_| damaged("a cluster has no system identifier"))?;
        let path = destination.dir.join(backup_manifest::NAME);
        let cannot_write = |error| unwritable(&path, error);
        let file = FileWriter::create(&path, 0o600).map_err(cannot_write)?;
        let output = BufWriter::new(file.file().try_clone().map_err(cannot_write)?);
        let listing = BackupManifestWriter::start(output, postgres.major_version, system_id).map_err(cannot_write)?;
        let current_file = FileChecksum::default();
        Ok(Some(Self { destination, path, file, listing, current_file, deferred_files: BTreeMap::new() }))
    }

    /// Notes ranges of files that have been written. They must come in the order of the backup's index, in which the
    /// ranges of one file follow each other.
    pub fn record(&mut self, written_ranges: &[WrittenRange]) -> Result<()> {
        for written in written_ranges {
            self.current_file.append(written.bytes, written.crc32c);
            if self.current_file.bytes >= written.entry.bytes() {
                let checksum = std::mem::take(&mut self.current_file);
                self.record_whole_file(&written.entry, &checksum)?;
            }
        }
        Ok(())
    }

    fn record_whole_file(&mut self, entry: &Entry, checksum: &FileChecksum) -> Result<()> {
        let path = entry.path.as_bytes();
        let mtime_seconds = entry.attributes.mtime_seconds;
        // A `backup_manifest` describes WAL by its ranges, and not by its files.
        if path.starts_with(b"pg_wal/") {
            return Ok(());
        }
        if let Ok(path) = std::str::from_utf8(path)
            && self.may_be_changed(path, checksum.bytes)
        {
            self.deferred_files.insert(path.to_owned(), mtime_seconds);
            return Ok(());
        }
        let entry = BackupManifestEntry { path, bytes: checksum.bytes, mtime_seconds, crc32c: checksum.crc32c };
        self.listing.add_file(&entry).map_err(|error| unwritable(&self.path, error))
    }

    fn may_be_changed(&self, path: &str, bytes: u64) -> bool {
        path == control::PATH || configuration::is_configuration_file(self.destination.manifest, path, bytes)
    }

    /// Rewrites the configuration files for their new place, lists them and `pg_control` as they then are, and makes
    /// `backup_manifest` durable.
    pub fn adapt_configuration_and_finish(
        mut self,
        tree: &DestinationTree,
        replay: Option<&ReplaySetup>,
        observer: &dyn Observer,
    ) -> Result<()> {
        let control_bytes = read_file(tree, STAGED_CONTROL_PATH)?;
        let configuration_paths = self.deferred_files.keys().filter(|path| *path != control::PATH);
        let mut files =
            configuration::adapt_files(self.destination, tree, configuration_paths, &control_bytes, observer)?;
        if self.deferred_files.contains_key(control::PATH) {
            files.insert(control::PATH.to_owned(), control_bytes);
        }

        let cannot_write = |error| unwritable(&self.path, error);
        for (path, contents) in &files {
            let mtime_seconds = self.deferred_files.get(path).copied().unwrap_or_default();
            let crc32c = crc_fast::crc32_iscsi(contents);
            let entry =
                BackupManifestEntry { path: path.as_bytes(), bytes: contents.len() as u64, mtime_seconds, crc32c };
            self.listing.add_file(&entry).map_err(cannot_write)?;
        }
        // `pg_verifybackup` looks in `pg_wal` for the listed WAL, which is not there if recovery is to fetch it.
        let wal_ranges = match replay {
            Some(replay) if !replay.is_wal_fetched_by_recovery() => replay.online.wal_ranges.as_slice(),
            _ => &[],
        };
        self.listing.finish(wal_ranges).map_err(cannot_write)?;
        finish_added_file(tree, self.file).map_err(cannot_write)
    }
}
