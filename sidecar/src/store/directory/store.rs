//! A directory as a store. Objects are files, written under a temporary name and then renamed.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::{Advice, Mode, OFlags};

use super::directory_scan::DirectoryScan;
use super::{Class, Location, Objects, PARTIAL_PREFIX, Scan, Store, missing, too_long, too_short};
use crate::host::io::ALIGN_BYTES;
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::host::io::writer::{FileWriter, create_dirs_durably, sync_dir};
use crate::host::random;
use crate::reporting::error::{Result, unreadable, unwritable};

/// A backup is the whole database, so others get no access.
const DIR_MODE: u32 = 0o750;
const FILE_MODE: u32 = 0o640;

pub struct Directory {
    root: PathBuf,
    location: Location,
}

impl Directory {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), location: Location::Directory(root.to_owned()) }
    }

    /// A restore run as root writes a lease, which must not shut the repository's owner out.
    fn hand_over(&self, path: &Path) {
        if rustix::process::geteuid().is_root()
            && let Some(owner) = fs::metadata(&self.root).ok().filter(|owner| owner.uid() != 0)
        {
            for path in path.ancestors().take_while(|path| *path != self.root) {
                lchown(path, Some(owner.uid()), Some(owner.gid())).ok();
            }
        }
    }

    /// Writes under a temporary name, which `publish` turns into the real one.
    fn write<T>(&self, key: &str, body: &[u8], publish: impl Fn(&Path, &Path) -> io::Result<T>) -> Result<T> {
        let (path, partial) = (self.root.join(key), self.root.join(format!("{PARTIAL_PREFIX}{}", random::hex::<8>())));
        let write = || {
            create_dirs_durably(parent_of(&partial), DIR_MODE)?;
            let writer = FileWriter::create(&partial, FILE_MODE)?;
            self.hand_over(&partial);
            writer.write_at(body, 0)?;
            writer.finish()?;
            let publish = || create_dirs_durably(parent_of(&path), DIR_MODE).and_then(|()| publish(&partial, &path));
            // A deletion elsewhere may remove the directory just after it was found.
            let published = if_present(publish())?.map_or_else(publish, Ok)?;
            self.hand_over(parent_of(&path));
            sync_dir(parent_of(&path)).map(|()| published)
        };
        write().map_err(|error| {
            fs::remove_file(&partial).ok();
            unwritable(&path, error)
        })
    }
}

/// By way of a link, since NFS has no `RENAME_NOREPLACE`. A file system with no links gets a plain rename.
fn rename_if_absent(from: &Path, to: &Path) -> io::Result<bool> {
    let is_linked = match fs::hard_link(from, to) {
        Ok(()) => true,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
        Err(_) => return fs::rename(from, to).map(|()| true),
    };
    // If it stays, a prune removes it.
    fs::remove_file(from).ok();
    Ok(is_linked)
}

fn parent_of(path: &Path) -> &Path {
    path.parent().expect("a key lies under the root")
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Store for Directory {
    fn location(&self) -> &Location {
        &self.location
    }

    fn put(&self, key: &str, body: Bytes, _: Class) -> Result<()> {
        self.write(key, &body, |from, to| fs::rename(from, to))
    }

    fn put_if_absent(&self, key: &str, body: Bytes) -> Result<bool> {
        self.write(key, &body, rename_if_absent)
    }

    fn get(&self, key: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let path = self.root.join(key);
        let mut body = Vec::new();
        let read = File::open(&path).and_then(|file| {
            let count = (&file).take(max_bytes + 1).read_to_end(&mut body);
            rustix::fs::fadvise(&file, 0, None, Advice::DontNeed).ok();
            count
        });
        match if_present(read).map_err(|error| unreadable(&path, error))? {
            Some(count) if count as u64 > max_bytes => Err(too_long(&self.location, key, max_bytes)),
            found => Ok(found.map(|_| body)),
        }
    }

    fn get_range<'b>(&self, key: &str, offset: u64, len: usize, buffer: &'b mut AlignedBuf) -> Result<&'b [u8]> {
        let path = self.root.join(key);
        let skip = (offset % ALIGN_BYTES as u64) as usize;
        let open = |flags| Ok(rustix::fs::open(&path, flags | OFlags::CLOEXEC, Mode::empty())?.into());
        let read = FileReader::open_with(ReadMethod::Direct, open)
            .and_then(|reader| reader.read_at(buffer, offset - skip as u64, skip + len));
        match if_present(read).map_err(|error| unreadable(&path, error))? {
            None => Err(missing(&self.location, key)),
            Some(count) if count < skip + len => Err(too_short(&self.location, key)),
            Some(count) => Ok(&buffer[skip..count]),
        }
    }

    fn scan(&self, scan: Scan) -> Objects<'_> {
        Box::new(DirectoryScan::new(&self.root, scan))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.delete_all(&[key.to_owned()])
    }

    fn delete_all(&self, keys: &[String]) -> Result<()> {
        let folder_of = |key: &str| parent_of(&self.root.join(key)).to_owned();
        for siblings in keys.chunk_by(|a, b| folder_of(a) == folder_of(b)) {
            for path in siblings.iter().map(|key| self.root.join(key)) {
                if_present(fs::remove_file(&path)).map_err(|error| unwritable(&path, error))?;
            }
            let folder = folder_of(&siblings[0]);
            if_present(sync_dir(&folder)).map_err(|error| unwritable(&folder, error))?;
            // The directory of a run or of a segment goes with its last object.
            if siblings[0].matches('/').count() > 2 {
                fs::remove_dir(&folder).ok();
            }
        }
        Ok(())
    }
}
