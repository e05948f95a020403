//! Writing an object into a directory store so that it appears whole or not at all, and survives a crash.
//!
//! The file is written and synced under a temporary name. It is then *published*, which gives it its real name, and
//! last its folder is synced.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use super::not_found::if_present;
use crate::host::io::writer::{FileWriter, create_dirs_durably, sync_dir};
use crate::host::random;
use crate::reporting::error::{Result, unwritable};
use crate::store::object::WriteOutcome;

/// Where a directory keeps the objects that are still being written, and where a killed process leaves them.
pub const PARTIAL_PREFIX: &str = "partial/";

// A backup is the whole database, so others get no access.
const DIR_MODE: u32 = 0o750;
const FILE_MODE: u32 = 0o640;

/// What to do about an object that has the key already.
#[derive(Clone, Copy)]
pub enum IfKeyTaken {
    Replace,
    KeepExisting,
}

/// Writes one object into the store whose directory is `root`.
pub fn write_object(root: &Path, key: &str, body: &[u8], if_taken: IfKeyTaken) -> Result<WriteOutcome> {
    let path = root.join(key);
    let partial_path = root.join(format!("{PARTIAL_PREFIX}{}", random::hex::<8>()));
    let write = ObjectWrite { root, path: &path, partial_path: &partial_path, if_taken };
    let outcome = write.write_and_publish(body);
    if outcome.is_err() {
        fs::remove_file(&partial_path).ok();
    }
    outcome.map_err(|error| unwritable(&path, error))
}

/// The paths of one object that is being written.
struct ObjectWrite<'a> {
    root: &'a Path,
    path: &'a Path,
    partial_path: &'a Path,
    if_taken: IfKeyTaken,
}

impl ObjectWrite<'_> {
    fn write_and_publish(&self, body: &[u8]) -> io::Result<WriteOutcome> {
        create_dirs_durably(folder_of(self.partial_path), DIR_MODE)?;
        let writer = FileWriter::create(self.partial_path, FILE_MODE)?;
        self.give_to_repository_owner(self.partial_path);
        writer.write_at(body, 0)?;
        writer.finish()?;

        let outcome = match if_present(self.publish())? {
            Some(outcome) => outcome,
            // A deletion elsewhere may remove the folder just after it was found, so there is a second try.
            None => self.publish()?,
        };
        self.give_to_repository_owner(folder_of(self.path));
        sync_dir(folder_of(self.path))?;
        Ok(outcome)
    }

    fn publish(&self) -> io::Result<WriteOutcome> {
        create_dirs_durably(folder_of(self.path), DIR_MODE)?;
        match self.if_taken {
            IfKeyTaken::Replace => self.rename(),
            IfKeyTaken::KeepExisting => self.rename_unless_taken(),
        }
    }

    fn rename(&self) -> io::Result<WriteOutcome> {
        fs::rename(self.partial_path, self.path)?;
        Ok(WriteOutcome::Written)
    }

    /// This goes by way of a link, since NFS has no `RENAME_NOREPLACE`.
    fn rename_unless_taken(&self) -> io::Result<WriteOutcome> {
        let outcome = match fs::hard_link(self.partial_path, self.path) {
            Ok(()) => WriteOutcome::Written,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => WriteOutcome::KeyTaken,
            // A file system with no links gets a plain rename.
            Err(_) => return self.rename(),
        };
        // If the temporary name stays, a prune removes it.
        fs::remove_file(self.partial_path).ok();
        Ok(outcome)
    }

    /// In a process that runs as root, gives `path` and the folders above it to the owner of the store's directory.
    ///
    /// Even a restore writes an object, its lease, and one run as root must not shut the repository's owner out.
    fn give_to_repository_owner(&self, path: &Path) {
        if !rustix::process::geteuid().is_root() {
            return;
        }
        let Ok(root_metadata) = fs::metadata(self.root) else {
            return;
        };
        if root_metadata.uid() == 0 {
            return;
        }
        for ancestor in path.ancestors().take_while(|ancestor| *ancestor != self.root) {
            lchown(ancestor, Some(root_metadata.uid()), Some(root_metadata.gid())).ok();
        }
    }
}

/// Returns the folder that holds an object's file.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().expect("a key lies under the root")
}
