//! The file in a scratch directory that says which backup its holes are filled from.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tiptoe_api::event::RestoreSummary;

use crate::host::io::writer::sync_dir;
use crate::host::random;
use crate::reporting::error::{Result, unreadable, unwritable};
use crate::repository::format::index::IndexRef;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, ClusterId};
use crate::restore::files::deferred::FILL_RECORD_PATH;

/// This stands for the layout of the page map, and for the rule of which files are deferred.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FillRecord {
    version: u32,
    pub cluster: ClusterId,
    pub backup: BackupId,
    /// The backup's indexes, which tell it from any other that has the same ID.
    layers: Vec<IndexRef>,
    /// This names the fill's own pin on the backup.
    pub fill_id: String,
    /// The directory's real path when it was restored. The links to its tablespaces start with that.
    pub path: PathBuf,
    pub restore: RestoreSummary,
}

impl FillRecord {
    pub fn new(manifest: &Manifest, restore: &RestoreSummary, path: &Path) -> Self {
        Self {
            version: VERSION,
            cluster: manifest.cluster.clone(),
            backup: manifest.id.clone(),
            layers: manifest.data.layers.clone(),
            fill_id: random::hex::<6>(),
            path: path.to_owned(),
            restore: restore.clone(),
        }
    }

    pub fn is_of(&self, manifest: &Manifest) -> bool {
        self.layers == manifest.data.layers
    }

    /// Returns `None` if the directory has no record.
    pub fn read(scratch: &Path) -> Result<Option<Self>> {
        let path = scratch.join(FILL_RECORD_PATH);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            outcome => outcome.map_err(|error| unreadable(&path, error))?,
        };
        let record: Self = serde_json::from_slice(&text).map_err(|error| unreadable(&path, error))?;
        if record.version != VERSION {
            return Err(unreadable(&path, io::Error::other("a later release of tiptoe wrote it")));
        }
        Ok(Some(record))
    }

    /// Replaces the record in one step, durably.
    pub fn write(&self, scratch: &Path) -> Result<()> {
        let path = scratch.join(FILL_RECORD_PATH);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(scratch)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.as_file().sync_all()?;
            // The server syncs every file of its directory, and so must be able to open this one.
            file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
            file.persist(&path)?;
            sync_dir(scratch)
        };
        write().map_err(|error: io::Error| unwritable(&path, error))
    }
}
