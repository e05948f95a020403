//! The directories and links of a restore.
//!
//! An index is not trusted: a file may go only into a directory that this restore made, so no
//! link that the index holds can lead a write outside.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, lchown, symlink};
use std::path::{Path, PathBuf};

use super::attributes;
use crate::disk::writer::sync_dir;
use crate::error::{Result, damaged, unwritable};
use crate::repository::path::RelPath;
use crate::repository::record::{Attributes, Entry, Kind};

pub struct Tree {
    /// By the path of the link, such as `pg_tblspc/16384`.
    tablespaces: HashMap<RelPath, PathBuf>,
    real_paths: HashMap<Vec<u8>, PathBuf>,
    /// Parents before their children.
    made: Vec<(PathBuf, Attributes)>,
}

impl Tree {
    pub fn new(top: &Path, tablespaces: &[(u32, PathBuf)]) -> Self {
        let link = |(oid, dir): &(u32, PathBuf)| (RelPath::known(&format!("pg_tblspc/{oid}")), dir.clone());
        Self {
            tablespaces: tablespaces.iter().map(link).collect(),
            real_paths: HashMap::from([(Vec::new(), top.to_owned())]),
            made: Vec::new(),
        }
    }

    pub fn real_path(&self, path: &RelPath) -> Result<PathBuf> {
        let parent = self.real_paths.get(path.parent());
        Ok(parent.ok_or_else(|| damaged(format_args!("{path} lies in no directory of the backup")))?.join(path.name()))
    }

    /// For a file that the restore itself adds.
    pub fn new_file_attributes(&self) -> Attributes {
        self.made.first().map(|(_, top)| top.for_file_inside()).unwrap_or_default()
    }

    /// Makes anything but a file.
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let path = self.real_path(&entry.path)?;
        let failed = |error| unwritable(&path, error);
        let dir = match &entry.kind {
            Kind::Symlink { target } => return make_link(OsStr::from_bytes(target), &path, entry).map_err(failed),
            Kind::Tablespace => {
                let unlisted = || damaged(format_args!("tablespace {} is not in the manifest", entry.path));
                let location = self.tablespaces.get(&entry.path).ok_or_else(unlisted)?;
                make_link(location.as_os_str(), &path, entry).map_err(failed)?;
                location.clone()
            }
            _ => make_directory(&path).map(|()| path.clone()).map_err(failed)?,
        };
        self.real_paths.insert(entry.path.as_bytes().to_vec(), dir.clone());
        self.made.push((dir, entry.attributes));
        Ok(())
    }

    /// Directories stay private and writable until now, whatever their own mode is.
    pub fn finish(&self) -> Result<()> {
        self.made.iter().rev().try_for_each(|(path, wanted)| {
            let applied = File::open(path).and_then(|dir| attributes::apply(&dir, wanted, true));
            applied.and_then(|()| sync_dir(path)).map_err(|error| unwritable(path, error))
        })
    }
}

fn make_directory(path: &Path) -> io::Result<()> {
    match fs::DirBuilder::new().mode(0o700).create(path) {
        // The top, or the way to a tablespace inside it.
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.symlink_metadata()?.is_dir() => Ok(()),
        other => other,
    }
}

fn make_link(target: &OsStr, path: &Path, entry: &Entry) -> io::Result<()> {
    symlink(target, path)?;
    if attributes::restores_owners() {
        lchown(path, Some(entry.attributes.uid), Some(entry.attributes.gid))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crafted_index_cannot_write_through_its_own_link() {
        let (target, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let entry = |path, kind| Entry { path: RelPath::known(path), kind, attributes: Attributes::default() };
        let mut tree = Tree::new(target.path(), &[]);
        tree.add(&entry("way", Kind::Symlink { target: outside.path().as_os_str().as_bytes().into() })).unwrap();

        assert!(tree.add(&entry("way", Kind::Directory)).unwrap_err().message.contains("exists"));
        assert!(tree.add(&entry("way/out", Kind::Directory)).unwrap_err().message.contains("lies in no directory"));
        assert!(tree.add(&entry("space", Kind::Tablespace)).unwrap_err().message.contains("not in the manifest"));
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}
