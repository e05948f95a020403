//! The directories and links of a restore.
//!
//! An index is not trusted: a file may go only into a directory that this restore made, so no
//! link that the index holds can lead a write outside.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use super::attributes;
use super::leftovers::{self, Leftovers};
use crate::host::io::writer::sync_dir;
use crate::reporting::error::{Result, damaged, unwritable};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Attributes, Entry, Kind};

pub enum Treatment {
    /// The target is empty.
    Fill,
    /// It holds an earlier state of the same files.
    Update(Leftovers),
    /// Nothing is changed. With `delta`, files that are there count.
    Look { delta: bool },
}

pub struct Tree {
    treatment: Treatment,
    /// By the path of the link, such as `pg_tblspc/16384`: what it is to say, and where the files go.
    tablespaces: HashMap<RelPath, (PathBuf, PathBuf)>,
    real_paths: HashMap<Vec<u8>, PathBuf>,
    /// Parents before their children.
    made: Vec<(PathBuf, Attributes)>,
}

impl Tree {
    pub fn new(
        top: &Path,
        tablespaces: impl IntoIterator<Item = (u32, PathBuf, PathBuf)>,
        treatment: Treatment,
    ) -> Self {
        let link = |(oid, link, dir)| (RelPath::known(&format!("pg_tblspc/{oid}")), (link, dir));
        Self {
            treatment,
            tablespaces: tablespaces.into_iter().map(link).collect(),
            real_paths: HashMap::from([(Vec::new(), top.to_owned())]),
            made: Vec::new(),
        }
    }

    pub fn real_path(&self, path: &RelPath) -> Result<PathBuf> {
        let parent = self.real_paths.get(path.parent());
        Ok(parent.ok_or_else(|| damaged(format_args!("{path} lies in no directory of the backup")))?.join(path.name()))
    }

    pub fn has_directory(&self, path: &[u8]) -> bool {
        self.real_paths.contains_key(path)
    }

    /// For a file that the restore itself adds.
    pub fn new_file_attributes(&self) -> Attributes {
        self.made.first().map(|(_, top)| top.for_file_inside()).unwrap_or_default()
    }

    /// Where a file goes, and whether one is there that can be written in place.
    pub fn add_file(&mut self, path: &RelPath) -> Result<(PathBuf, bool)> {
        let path = self.real_path(path)?;
        // A file with a second name is someone else's too.
        let is_reusable = |found: &fs::Metadata| found.is_file() && found.nlink() == 1;
        let exists = match self.treatment {
            Treatment::Look { delta } => delta && path.symlink_metadata().is_ok_and(|found| is_reusable(&found)),
            _ => self.make_way(&path, is_reusable, 0o600)?,
        };
        Ok((path, exists))
    }

    /// In a delta restore, removes what is at `path` unless it is reusable, and then gives it at least `mode`.
    fn make_way(&mut self, path: &Path, is_reusable: impl Fn(&fs::Metadata) -> bool, mode: u32) -> Result<bool> {
        let Treatment::Update(leftovers) = &mut self.treatment else { return Ok(false) };
        leftovers.pass(path)?;
        let done = match path.symlink_metadata().ok().filter(is_reusable) {
            Some(found) if found.mode() & mode == mode => Ok(true),
            Some(_) => fs::set_permissions(path, fs::Permissions::from_mode(mode)).map(|()| true),
            None => leftovers::remove(path).map(|()| false),
        };
        done.map_err(|error| unwritable(path, error))
    }

    /// Makes anything but a file.
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let path = self.real_path(&entry.path)?;
        let unlisted = || damaged(format_args!("tablespace {} is not in the manifest", entry.path));
        let (link, dir) = match &entry.kind {
            Kind::Symlink { target } => (Some(PathBuf::from(OsStr::from_bytes(target))), None),
            Kind::Tablespace => {
                let (link, dir) = self.tablespaces.get(&entry.path).ok_or_else(unlisted)?;
                (Some(link.clone()), Some(dir.clone()))
            }
            _ => (None, Some(path.clone())),
        };
        if !matches!(self.treatment, Treatment::Look { .. }) {
            self.make_way(&path, |found| found.is_dir() && link.is_none(), 0o700)?;
            let made = link.map_or_else(
                || make_directory(&path),
                |target| make_link(target.as_os_str(), &path, &entry.attributes),
            );
            made.map_err(|error| unwritable(&path, error))?;
        }
        let Some(dir) = dir else { return Ok(()) };
        if let Treatment::Update(leftovers) = &mut self.treatment {
            leftovers.enter(&dir)?;
        }
        self.real_paths.insert(entry.path.as_bytes().to_vec(), dir.clone());
        self.made.push((dir, entry.attributes));
        Ok(())
    }

    /// Call at the end of an index.
    pub fn remove_leftovers(&mut self) -> Result<()> {
        if let Treatment::Update(leftovers) = &mut self.treatment { leftovers.close_from(0) } else { Ok(()) }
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

pub fn make_link(target: &OsStr, path: &Path, owner: &Attributes) -> io::Result<()> {
    symlink(target, path)?;
    if attributes::restores_owners() {
        lchown(path, Some(owner.uid), Some(owner.gid))?;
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
        let mut tree = Tree::new(target.path(), [], Treatment::Fill);
        tree.add(&entry("way", Kind::Symlink { target: outside.path().as_os_str().as_bytes().into() })).unwrap();

        assert!(tree.add(&entry("way", Kind::Directory)).unwrap_err().message.contains("exists"));
        assert!(tree.add(&entry("way/out", Kind::Directory)).unwrap_err().message.contains("lies in no directory"));
        assert!(tree.add(&entry("space", Kind::Tablespace)).unwrap_err().message.contains("not in the manifest"));
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}
