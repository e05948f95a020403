//! What a restored cluster needs beyond its files: `backup_manifest`, and settings free of ties to its source.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use crc_fast::{CrcAlgorithm, checksum_combine};
use tiptoe_api::event::Warning;

use super::added::{hand_over, read, replace};
use super::configuration::{self, Surroundings};
use super::replay::Replay;
use crate::host::io::writer::FileWriter;
use crate::postgres::on_disk::backup_manifest::{self, BackupManifest};
use crate::postgres::on_disk::control::{self, Control};
use crate::postgres::on_disk::recovery_settings::{self, ArchiveMode};
use crate::reporting::error::{Result, damaged, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::format::manifest::{Manifest, Postgres};
use crate::restore::Request;
use crate::restore::destination::claim::STAGED_CONTROL_PATH;
use crate::restore::destination::tree::Tree;
use crate::restore::files::download::WrittenPiece;

const ARCHIVING_OFF: &str = "archive_mode is turned off in postgresql.auto.conf, which outranks every other file, so \
                             that the copy does not write to its source's archive; to leave it on, pass --archive-mode keep";

pub struct ClusterFiles<'a> {
    backup: &'a Manifest,
    request: &'a Request,
    dir: &'a Path,
    path: PathBuf,
    file: FileWriter,
    manifest: BackupManifest<BufWriter<File>>,
    /// The length and CRC of the current file so far.
    partial: (u64, u32),
    /// The paths and modification times of the files that are listed last, since they may have to be changed.
    changeable: BTreeMap<String, i64>,
}

impl<'a> ClusterFiles<'a> {
    pub fn start(dir: &'a Path, backup: &'a Manifest, postgres: &Postgres, request: &'a Request) -> Result<Self> {
        let system_id =
            backup.cluster.to_string().parse().map_err(|_| damaged("a cluster has no system identifier"))?;
        let path = dir.join(backup_manifest::NAME);
        let failed = |error| unwritable(&path, error);
        let file = FileWriter::create(&path, 0o600).map_err(failed)?;
        let out = BufWriter::new(file.file().try_clone().map_err(failed)?);
        let manifest = BackupManifest::start(out, postgres.major_version, system_id).map_err(failed)?;
        Ok(Self { backup, request, dir, path, file, manifest, partial: (0, 0), changeable: BTreeMap::new() })
    }

    /// Pieces come in the index's order.
    pub fn add(&mut self, WrittenPiece { entry, bytes, crc32c }: &WrittenPiece) -> Result<()> {
        self.partial = match self.partial {
            (0, _) => (*bytes, *crc32c),
            (len, crc) => {
                (len + bytes, checksum_combine(CrcAlgorithm::Crc32Iscsi, crc.into(), (*crc32c).into(), *bytes) as u32)
            }
        };
        if self.partial.0 < entry.bytes() {
            return Ok(());
        }
        let ((bytes, crc), path) = (std::mem::take(&mut self.partial), entry.path.as_bytes());
        if path.starts_with(b"pg_wal/") {
            return Ok(());
        }
        let is_changeable =
            |path: &&str| *path == control::PATH || configuration::is_configuration(self.backup, path, bytes);
        if let Some(path) = std::str::from_utf8(path).ok().filter(is_changeable) {
            self.changeable.insert(path.to_owned(), entry.attributes.mtime_seconds);
            return Ok(());
        }
        self.manifest
            .add(path, bytes, entry.attributes.mtime_seconds, crc)
            .map_err(|error| unwritable(&self.path, error))
    }

    pub fn finish(mut self, tree: &Tree, replay: Option<&Replay>, observer: &dyn Observer) -> Result<()> {
        let control_bytes = read(tree, STAGED_CONTROL_PATH)?;
        let mut restored = BTreeMap::new();
        for path in self.changeable.keys().filter(|path| *path != control::PATH) {
            restored.insert(path.clone(), read(tree, path)?);
        }
        let mut files = self.adapt_configuration(tree, &restored, &control_bytes, observer);
        for (path, contents) in files.iter().filter(|(path, contents)| restored.get(*path) != Some(contents)) {
            replace(tree, path, contents)?;
        }

        files.extend(self.changeable.contains_key(control::PATH).then(|| (control::PATH.to_owned(), control_bytes)));
        let failed = |error| unwritable(&self.path, error);
        for (path, contents) in &files {
            let mtime_seconds = self.changeable.get(path).copied().unwrap_or_default();
            let crc = crc_fast::crc32_iscsi(contents);
            self.manifest.add(path.as_bytes(), contents.len() as u64, mtime_seconds, crc).map_err(failed)?;
        }
        let with_wal_in_place = replay.filter(|replay| !replay.is_fetching());
        let finished = self.manifest.finish(with_wal_in_place.map_or(&[], |replay| &replay.online.wal_ranges));
        finished.and_then(|()| hand_over(self.file, tree)).map_err(failed)
    }

    /// Returns the configuration files as they are to be, by their paths.
    fn adapt_configuration(
        &self,
        tree: &Tree,
        restored: &BTreeMap<String, Vec<u8>>,
        control_bytes: &[u8],
        observer: &dyn Observer,
    ) -> BTreeMap<String, Vec<u8>> {
        let mut files = restored.clone();
        if let Some(changed) =
            files.get(recovery_settings::CONF_PATH).and_then(|conf| recovery_settings::without_data_directory(conf))
        {
            observer.warn(Warning::new("SettingRemoved", recovery_settings::DATA_DIRECTORY_REMOVED));
            files.insert(recovery_settings::CONF_PATH.into(), changed);
        }
        if self.request.bare {
            return files;
        }
        let surroundings = Surroundings {
            backup: self.backup,
            tree,
            dir: self.dir,
            is_sources_place: self.request.keep_tablespace_links || self.dir == Path::new(&self.backup.source_path),
            capacity: Control::parse(control_bytes.to_vec()).map(|control| control.capacity).unwrap_or_default(),
            observer,
        };
        surroundings.make_self_contained(&mut files);

        // A stopped cluster that is seen neither to archive nor to follow a primary comes back byte for byte.
        let has_ties = [recovery_settings::CONF_PATH, recovery_settings::AUTO_CONF_PATH]
            .iter()
            .any(|path| restored.get(*path).is_some_and(|contents| recovery_settings::may_have_ties(contents)));
        if self.backup.online().is_some() || has_ties || !restored.contains_key(recovery_settings::CONF_PATH) {
            let was_archiving = restored.values().any(|contents| recovery_settings::turns_archiving_on(contents));
            if was_archiving && self.request.archive_mode == ArchiveMode::Off {
                observer.warn(Warning::new("ArchiveModeOff", ARCHIVING_OFF));
            }
            let auto_conf = files.entry(recovery_settings::AUTO_CONF_PATH.into()).or_default();
            *auto_conf = recovery_settings::auto_conf(auto_conf, self.request.archive_mode);
        }
        files
    }
}
