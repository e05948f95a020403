//! A directory as a store. Objects are files, written under a temporary name and then renamed.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::{Advice, Mode, OFlags};

use super::{Class, Location, Object, PARTIAL_PREFIX, Store, missing, too_long, too_short};
use crate::disk::ALIGN_BYTES;
use crate::disk::buffer::AlignedBuf;
use crate::disk::reader::{FileReader, ReadMethod};
use crate::disk::writer::{FileWriter, create_dirs_durably, sync_dir};
use crate::error::{Result, unreadable, unwritable};
use crate::random;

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

    fn collect(&self, prefix: &str, objects: &mut Vec<Object>) -> io::Result<()> {
        let Some(entries) = if_present(fs::read_dir(self.root.join(prefix)))? else { return Ok(()) };
        for entry in entries {
            let entry = entry?;
            let key = format!("{prefix}{}", entry.file_name().to_string_lossy());
            match if_present(fs::metadata(entry.path()))? {
                Some(metadata) if metadata.is_dir() => self.collect(&format!("{key}/"), objects)?,
                Some(metadata) => {
                    let modified = metadata.modified()?.try_into().map_err(io::Error::other)?;
                    objects.push(Object { key, bytes: metadata.len(), modified });
                }
                None => {}
            }
        }
        Ok(())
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

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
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

    fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        self.collect(prefix, &mut objects).map_err(|error| unreadable(&self.root.join(prefix), error))?;
        objects.sort();
        Ok(objects)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.root.join(key);
        let removed = if_present(fs::remove_file(&path).and_then(|()| sync_dir(parent_of(&path))));
        // A run's directory goes with its last object.
        if key.matches('/').count() > 2 {
            fs::remove_dir(parent_of(&path)).ok();
        }
        removed.map(drop).map_err(|error| unwritable(&path, error))
    }
}
