//! What a restored cluster needs beyond its files: `backup_manifest`, and settings free of ties to its source.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use crc_fast::{CrcAlgorithm, checksum_combine};
use tiptoe_api::event::Warning;

use super::added::{hand_over, read, replace};
use super::download::WrittenPiece;
use super::tree::Tree;
use crate::disk::writer::FileWriter;
use crate::error::{Result, damaged, unwritable};
use crate::observer::Observer;
use crate::postgres::backup_manifest::{self, BackupManifest};
use crate::postgres::recovery;
use crate::repository::manifest::{Manifest, Online, Postgres};

pub struct ClusterFiles<'a> {
    online: Option<&'a Online>,
    path: PathBuf,
    file: FileWriter,
    manifest: BackupManifest<BufWriter<File>>,
    /// The length and CRC of the current file so far.
    partial: (u64, u32),
    /// `postgresql.conf` is listed last, since it may have to be changed.
    conf_mtime_seconds: Option<i64>,
}

impl<'a> ClusterFiles<'a> {
    pub fn start(target: &Path, backup: &Manifest, postgres: &'a Postgres) -> Result<Self> {
        let system_id =
            backup.cluster.to_string().parse().map_err(|_| damaged("a cluster has no system identifier"))?;
        let path = target.join(backup_manifest::NAME);
        let failed = |error| unwritable(&path, error);
        let file = FileWriter::create(&path, 0o600).map_err(failed)?;
        let out = BufWriter::new(file.file().try_clone().map_err(failed)?);
        let manifest = BackupManifest::start(out, postgres.major_version, system_id).map_err(failed)?;
        Ok(Self { online: postgres.online.as_ref(), path, file, manifest, partial: (0, 0), conf_mtime_seconds: None })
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
        if path == recovery::CONF_PATH.as_bytes() {
            self.conf_mtime_seconds = Some(entry.attributes.mtime_seconds);
            return Ok(());
        }
        if path.starts_with(b"pg_wal/") {
            return Ok(());
        }
        self.manifest
            .add(path, bytes, entry.attributes.mtime_seconds, crc)
            .map_err(|error| unwritable(&self.path, error))
    }

    pub fn finish(mut self, tree: &Tree, is_bare: bool, observer: &dyn Observer) -> Result<()> {
        let failed = |error| unwritable(&self.path, error);
        let mut conf = Vec::new();
        if let Some(mtime_seconds) = self.conf_mtime_seconds {
            conf = read(tree, recovery::CONF_PATH)?;
            if let Some(changed) = recovery::without_data_directory(&conf) {
                observer.warn(Warning::new("SettingRemoved", recovery::DATA_DIRECTORY_REMOVED));
                conf = changed;
                replace(tree, recovery::CONF_PATH, &conf)?;
            }
            let (path, crc) = (recovery::CONF_PATH.as_bytes(), crc_fast::crc32_iscsi(&conf));
            self.manifest.add(path, conf.len() as u64, mtime_seconds, crc).map_err(failed)?;
        }
        let finished = self.manifest.finish(self.online.map_or(&[], |online| &online.wal_ranges));
        finished.and_then(|()| hand_over(self.file, tree)).map_err(failed)?;

        let auto_conf = read(tree, recovery::AUTO_CONF_PATH)?;
        // A stopped cluster that is seen neither to archive nor to follow a primary comes back byte for byte.
        let is_loose = self.conf_mtime_seconds.is_some()
            && ![conf, auto_conf.clone()].iter().any(|it| recovery::may_have_ties(it));
        if !is_bare && (self.online.is_some() || !is_loose) {
            replace(tree, recovery::AUTO_CONF_PATH, &recovery::auto_conf(&auto_conf))?;
        }
        Ok(())
    }
}
