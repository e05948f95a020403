//! Listing a directory store in the order of its keys, without holding all the names of a large folder.

use std::collections::BinaryHeap;
use std::fs;
use std::io;
use std::path::Path;

use super::directory::if_present;
use super::{Object, Scan};
use crate::reporting::error::{Result, unreadable};

/// A folder with more names than this is read again for each batch.
const BATCH_NAMES: usize = if cfg!(test) { 3 } else { 20_000 };

pub struct DirectoryScan<'a> {
    root: &'a Path,
    after: String,
    /// The folders from the prefix down to the one that is being listed.
    open: Vec<Folder>,
}

struct Folder {
    /// It ends in a slash.
    prefix: String,
    /// The next names, the first of them last. A folder's name ends in a slash, so that names sort as keys do.
    names: Vec<String>,
    last_taken: String,
    has_more_batches: bool,
}

impl Folder {
    fn new(prefix: String) -> Self {
        Self { prefix, names: Vec::new(), last_taken: String::new(), has_more_batches: true }
    }

    fn next_name(&mut self, root: &Path, after: &str) -> io::Result<Option<String>> {
        if self.names.is_empty() && self.has_more_batches {
            self.read_batch(root, after)?;
        }
        Ok(self.names.pop().inspect(|name| self.last_taken.clone_from(name)))
    }

    fn read_batch(&mut self, root: &Path, after: &str) -> io::Result<()> {
        let after = after.strip_prefix(&self.prefix).unwrap_or_default();
        let mut smallest = BinaryHeap::new();
        self.has_more_batches = false;
        for entry in if_present(fs::read_dir(root.join(&self.prefix)))?.into_iter().flatten() {
            let entry = entry?;
            let mut name = entry.file_name().to_string_lossy().into_owned();
            let Some(kind) = if_present(entry.file_type())? else { continue };
            let is_folder = kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
            if is_folder {
                name.push('/');
            }
            let holds_later_keys = name.as_str() > after || is_folder && after.starts_with(&name);
            if holds_later_keys && name > self.last_taken {
                smallest.push(name);
            }
            if smallest.len() > BATCH_NAMES {
                smallest.pop();
                self.has_more_batches = true;
            }
        }
        self.names = smallest.into_sorted_vec();
        self.names.reverse();
        Ok(())
    }
}

impl<'a> DirectoryScan<'a> {
    pub fn new(root: &'a Path, scan: Scan) -> Self {
        Self { root, after: scan.after.unwrap_or_default(), open: vec![Folder::new(scan.prefix)] }
    }

    fn next_object(&mut self) -> io::Result<Option<Object>> {
        while let Some(folder) = self.open.last_mut() {
            let Some(name) = folder.next_name(self.root, &self.after)? else {
                self.open.pop();
                continue;
            };
            let key = format!("{}{name}", folder.prefix);
            if key.ends_with('/') {
                self.open.push(Folder::new(key));
            } else if key > self.after
                && let Some(metadata) = if_present(fs::metadata(self.root.join(&key)))?
            {
                let modified = metadata.modified()?.try_into().map_err(io::Error::other)?;
                return Ok(Some(Object { key, bytes: metadata.len(), modified }));
            }
        }
        Ok(None)
    }
}

impl Iterator for DirectoryScan<'_> {
    type Item = Result<Object>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next_object().map_err(|error| {
            let prefix = std::mem::take(&mut self.open).pop().map(|folder| folder.prefix);
            unreadable(&self.root.join(prefix.unwrap_or_default()), error)
        });
        next.transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_in_order_from_any_key_on_however_many_batches_it_takes() {
        let root = tempfile::tempdir().unwrap();
        let keys = ["p/a-b", "p/a.x", "p/a/1", "p/a/2/x", "p/a/3", "p/a/4", "p/a/5", "p/a0", "p/b/1", "p/c"];
        for path in keys.map(|key| root.path().join(key)) {
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, "")).unwrap();
        }
        for after in keys.into_iter().chain(["", "p/a/", "p/a/2", "p/a/~", "q"]) {
            let scan = DirectoryScan::new(root.path(), Scan::of("p/").after(after));
            let listed: Vec<_> = scan.map(|object| object.unwrap().key).collect();
            assert_eq!(listed, keys.into_iter().filter(|key| *key > after).collect::<Vec<_>>(), "after {after}");
        }
    }
}
