//! Making the directories and links of a restore, and saying where on disk each file of the backup goes.
//!
//! The entries come from the backup's index, which lists parents before their children. An index is not trusted: a
//! file may go only into a directory that this restore made, so no link that the index holds can lead a write outside.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use super::attributes;
use super::leftovers::{Leftovers, remove_if_present};
use super::tablespaces::PlacedTablespace;
use crate::host::io::writer::sync_dir;
use crate::reporting::error::{Result, damaged, unwritable};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Attributes, Entry, EntryKind};
use crate::restore::request::RestoreMode;

/// The modes that let this process, and no other user, write while the restore runs.
const WORKING_FILE_MODE: u32 = 0o600;
const WORKING_DIRECTORY_MODE: u32 = 0o700;

/// What a tree finds on disk, and what it does about it.
pub enum TreeMode {
    /// The destination is empty.
    Fill,
    /// The destination holds an earlier state of the same files, and what the backup lacks is deleted.
    Update(Leftovers),
    /// Nothing is changed, but files that a restore in that mode would build on are noticed.
    DryRun(RestoreMode),
}

/// The directories and links that a restore has made so far.
pub struct DestinationTree {
    mode: TreeMode,
    /// By the path of the link, such as `pg_tblspc/16384`.
    tablespaces: HashMap<RelPath, PlacedTablespace>,
    /// Where each directory lies on disk, by its path in the backup.
    real_directories: HashMap<Vec<u8>, PathBuf>,
    /// Parents come before their children.
    unfinished_directories: Vec<UnfinishedDirectory>,
}

/// A directory that has yet to get its own owner, mode and time.
struct UnfinishedDirectory {
    path: PathBuf,
    attributes: Attributes,
}

/// Where on disk one file of the backup goes.
pub struct FileLocation {
    pub path: PathBuf,
    /// Whether a file is there already that a delta restore can update in place.
    pub has_reusable_file: bool,
}

/// The kind of thing that the backup has at a path.
#[derive(Clone, Copy)]
enum WantedKind {
    File,
    Directory,
    Link,
}

/// What is at a path once the way has been cleared for the backup's entry.
#[derive(PartialEq, Eq)]
enum ExistingEntry {
    Reusable,
    Absent,
}

impl DestinationTree {
    pub fn new(top: &Path, tablespaces: &[PlacedTablespace], mode: TreeMode) -> Self {
        let by_link = |tablespace: &PlacedTablespace| (RelPath::known(&tablespace.link_path()), tablespace.clone());
        Self {
            mode,
            tablespaces: tablespaces.iter().map(by_link).collect(),
            real_directories: HashMap::from([(Vec::new(), top.to_owned())]),
            unfinished_directories: Vec::new(),
        }
    }

    /// Where `path` of the backup lies on disk. Fails unless its parent is a directory of this tree.
    pub fn real_path(&self, path: &RelPath) -> Result<PathBuf> {
        match self.real_directories.get(path.parent()) {
            Some(parent) => Ok(parent.join(path.name())),
            None => Err(damaged(format_args!("{path} lies in no directory of the backup"))),
        }
    }

    pub fn has_directory(&self, path: &[u8]) -> bool {
        self.real_directories.contains_key(path)
    }

    /// The attributes for a file that the restore itself adds, which follow from those of the top directory.
    pub fn new_file_attributes(&self) -> Attributes {
        self.unfinished_directories.first().map(|top| top.attributes.for_file_inside()).unwrap_or_default()
    }

    /// Says where a file goes, and removes whatever is in its way there. The caller writes the file.
    pub fn prepare_file(&mut self, path: &RelPath) -> Result<FileLocation> {
        let path = self.real_path(path)?;
        let has_reusable_file = match self.mode {
            TreeMode::DryRun(RestoreMode::Fresh) => false,
            TreeMode::DryRun(RestoreMode::Delta) => find_reusable(&path, WantedKind::File).is_some(),
            TreeMode::Fill | TreeMode::Update(_) => self.clear_way(&path, WantedKind::File)? == ExistingEntry::Reusable,
        };
        Ok(FileLocation { path, has_reusable_file })
    }

    /// Makes the directory, link or tablespace that `entry` describes. A file goes to [`Self::prepare_file`] instead.
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let path = self.real_path(&entry.path)?;
        match &entry.kind {
            EntryKind::Symlink { target } => {
                self.add_link(Path::new(OsStr::from_bytes(target)), &path, &entry.attributes)
            }
            EntryKind::Tablespace => {
                let Some(tablespace) = self.tablespaces.get(&entry.path).cloned() else {
                    return Err(damaged(format_args!("tablespace {} is not in the manifest", entry.path)));
                };
                self.add_link(&tablespace.link_target, &path, &entry.attributes)?;
                self.enter_directory(entry, tablespace.dir)
            }
            _ => {
                self.add_directory(&path)?;
                self.enter_directory(entry, path)
            }
        }
    }

    fn add_link(&mut self, link_target: &Path, path: &Path, owner: &Attributes) -> Result<()> {
        if let TreeMode::DryRun(_) = self.mode {
            return Ok(());
        }
        self.clear_way(path, WantedKind::Link)?;
        make_link(link_target, path, owner).map_err(|error| unwritable(path, error))
    }

    fn add_directory(&mut self, path: &Path) -> Result<()> {
        if let TreeMode::DryRun(_) = self.mode {
            return Ok(());
        }
        self.clear_way(path, WantedKind::Directory)?;
        make_directory(path).map_err(|error| unwritable(path, error))
    }

    /// Notes that the children of `entry` go into `dir`.
    fn enter_directory(&mut self, entry: &Entry, dir: PathBuf) -> Result<()> {
        if let TreeMode::Update(leftovers) = &mut self.mode {
            leftovers.enter_directory(&dir)?;
        }
        self.real_directories.insert(entry.path.as_bytes().to_vec(), dir.clone());
        self.unfinished_directories.push(UnfinishedDirectory { path: dir, attributes: entry.attributes });
        Ok(())
    }

    /// In a delta restore, deletes the leftovers before `path`, and then what is at `path` unless it can be reused.
    fn clear_way(&mut self, path: &Path, wanted: WantedKind) -> Result<ExistingEntry> {
        let TreeMode::Update(leftovers) = &mut self.mode else { return Ok(ExistingEntry::Absent) };
        leftovers.remove_before(path)?;
        reuse_or_remove(path, wanted).map_err(|error| unwritable(path, error))
    }

    /// Call this at the end of an index. In a delta restore, it deletes what the index has not come to.
    pub fn remove_leftovers(&mut self) -> Result<()> {
        match &mut self.mode {
            TreeMode::Update(leftovers) => leftovers.remove_remaining(),
            TreeMode::Fill | TreeMode::DryRun(_) => Ok(()),
        }
    }

    /// Gives each directory its own attributes and syncs it, children first. Until then they are all private and
    /// writable, whatever their own mode is.
    pub fn finish(&self) -> Result<()> {
        for directory in self.unfinished_directories.iter().rev() {
            finish_directory(&directory.path, &directory.attributes)
                .map_err(|error| unwritable(&directory.path, error))?;
        }
        Ok(())
    }
}

/// The metadata of what is at `path`, if that can serve as a `wanted`.
fn find_reusable(path: &Path, wanted: WantedKind) -> Option<fs::Metadata> {
    let metadata = path.symlink_metadata().ok()?;
    let is_reusable = match wanted {
        // A file with a second name is someone else's too.
        WantedKind::File => metadata.is_file() && metadata.nlink() == 1,
        WantedKind::Directory => metadata.is_dir(),
        WantedKind::Link => false,
    };
    is_reusable.then_some(metadata)
}

/// Makes what is at `path` writable if it can serve as a `wanted`, and deletes it if not.
fn reuse_or_remove(path: &Path, wanted: WantedKind) -> io::Result<ExistingEntry> {
    let Some(metadata) = find_reusable(path, wanted) else {
        remove_if_present(path)?;
        return Ok(ExistingEntry::Absent);
    };
    let working_mode = if metadata.is_dir() { WORKING_DIRECTORY_MODE } else { WORKING_FILE_MODE };
    if metadata.mode() & working_mode != working_mode {
        fs::set_permissions(path, fs::Permissions::from_mode(working_mode))?;
    }
    Ok(ExistingEntry::Reusable)
}

fn make_directory(path: &Path) -> io::Result<()> {
    match fs::DirBuilder::new().mode(WORKING_DIRECTORY_MODE).create(path) {
        // The top is there already, and so is the way to a tablespace inside it.
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.symlink_metadata()?.is_dir() => Ok(()),
        other => other,
    }
}

/// Gives the directory at `path` its attributes, and makes it durable.
pub fn finish_directory(path: &Path, attributes: &Attributes) -> io::Result<()> {
    attributes::apply_to_directory(&File::open(path)?, attributes)?;
    sync_dir(path)
}

/// Makes a symbolic link at `path` that leads to `link_target`.
pub fn make_link(link_target: &Path, path: &Path, owner: &Attributes) -> io::Result<()> {
    symlink(link_target, path)?;
    if attributes::restores_owners() {
        lchown(path, Some(owner.uid), Some(owner.gid))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(path: &str, kind: EntryKind) -> Entry {
        Entry { path: RelPath::known(path), kind, attributes: Attributes::default() }
    }

    #[test]
    fn a_crafted_index_cannot_write_through_its_own_link() {
        let destination = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        let mut tree = DestinationTree::new(destination.path(), &[], TreeMode::Fill);
        tree.add(&entry("way", EntryKind::Symlink { target: outside.path().as_os_str().as_bytes().into() })).unwrap();

        let mut refusal_of = |path, kind| tree.add(&entry(path, kind)).unwrap_err().message;
        assert!(refusal_of("way", EntryKind::Directory).contains("exists"));
        assert!(refusal_of("way/out", EntryKind::Directory).contains("lies in no directory"));
        assert!(refusal_of("space", EntryKind::Tablespace).contains("not in the manifest"));
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}
