//! What a restored cluster needs beyond its files: `backup_manifest` and the recovery settings.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read};
use std::path::{Path, PathBuf};

use crc_fast::{CrcAlgorithm, checksum_combine};
use rustix::fs::{Mode, OFlags};

use super::attributes;
use super::download::WrittenPiece;
use super::tree::Tree;
use crate::disk::writer::FileWriter;
use crate::error::{Result, damaged, unwritable};
use crate::postgres::backup_manifest::{self, BackupManifest};
use crate::postgres::recovery;
use crate::repository::manifest::{Manifest, Online, Postgres};
use crate::repository::path::RelPath;

pub struct ClusterFiles<'a> {
    online: Option<&'a Online>,
    path: PathBuf,
    file: FileWriter,
    manifest: BackupManifest<BufWriter<File>>,
    /// The length and CRC of the current file so far.
    partial: (u64, u32),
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
        Ok(Self { online: postgres.online.as_ref(), path, file, manifest, partial: (0, 0) })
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
        self.manifest
            .add(path, bytes, entry.attributes.mtime_seconds, crc)
            .map_err(|error| unwritable(&self.path, error))
    }

    pub fn finish(self, tree: &Tree) -> Result<()> {
        let finished = self.manifest.finish(self.online.map_or(&[], |online| &online.wal_ranges));
        finished.and_then(|()| hand_over(self.file, tree)).map_err(|error| unwritable(&self.path, error))?;

        let Some(online) = self.online else { return Ok(()) };
        let settings = recovery::settings(&online.wal_ranges, online.last_record);
        rewrite(tree, recovery::SETTINGS_PATH, |_| settings.into_bytes())?;
        rewrite(tree, recovery::AUTO_CONF_PATH, recovery::auto_conf)?;
        rewrite(tree, recovery::SIGNAL_PATH, |_| Vec::new())
    }
}

fn hand_over(file: FileWriter, tree: &Tree) -> io::Result<()> {
    let mtime_seconds = jiff::Timestamp::now().as_second();
    let wanted = crate::repository::record::Attributes { mtime_seconds, ..tree.new_file_attributes() };
    attributes::apply(file.file(), &wanted, false).and_then(|()| file.finish())
}

/// Replaces a file, or makes it from nothing, without ever following a link of that name.
fn rewrite(tree: &Tree, path: &str, change: impl FnOnce(&[u8]) -> Vec<u8>) -> Result<()> {
    let path = tree.real_path(&RelPath::known(path))?;
    let replace = || {
        let mut old = Vec::new();
        match rustix::fs::open(&path, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).map_err(io::Error::from) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => File::from(file?).read_to_end(&mut old).and_then(|_| std::fs::remove_file(&path))?,
        }
        let file = FileWriter::create(&path, 0o600)?;
        file.write_at(&change(&old), 0)?;
        hand_over(file, tree)
    };
    replace().map_err(|error| unwritable(&path, error))
}
