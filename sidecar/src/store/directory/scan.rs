//! Listing a directory store in the order of its keys, without holding all the names of a large folder.
//!
//! A file system gives names in no order. So a folder is read through to find its first names, a *batch*, and is read
//! again once those have been used. A folder's name gets a slash at its end here, so that names sort as keys do.

use std::collections::BinaryHeap;
use std::fs::{self, DirEntry};
use std::io;
use std::path::Path;

use super::not_found::if_present;
use crate::reporting::error::{Result, unreadable};
use crate::store::object::{Object, ScanRequest};

/// A folder with more names than this is read again for each batch. Unit tests use tiny batches, so that a few files
/// are enough to need several.
const BATCH_NAMES: usize = if cfg!(test) { 3 } else { 20_000 };

/// An iterator over the objects under a prefix. It passes over files and folders that vanish meanwhile.
pub struct DirectoryScan<'a> {
    root: &'a Path,
    /// Only keys that sort after this are listed.
    after_key: String,
    /// The folders from the prefix down to the one that is being listed.
    open_folders: Vec<FolderCursor>,
}

impl<'a> DirectoryScan<'a> {
    pub fn new(root: &'a Path, request: ScanRequest) -> Self {
        Self {
            root,
            after_key: request.after.unwrap_or_default(),
            open_folders: vec![FolderCursor::new(request.prefix)],
        }
    }

    /// Walks depth first to the next file.
    fn next_object(&mut self) -> io::Result<Option<Object>> {
        while let Some(folder) = self.open_folders.last_mut() {
            let Some(name) = folder.next_name(self.root, &self.after_key)? else {
                self.open_folders.pop();
                continue;
            };
            let key = format!("{}{name}", folder.prefix);
            if key.ends_with('/') {
                self.open_folders.push(FolderCursor::new(key));
                continue;
            }
            if key <= self.after_key {
                continue;
            }
            if let Some(metadata) = if_present(fs::metadata(self.root.join(&key)))? {
                let modified = metadata.modified()?.try_into().map_err(io::Error::other)?;
                return Ok(Some(Object::new(key, metadata.len(), modified)));
            }
        }
        Ok(None)
    }
}

impl Iterator for DirectoryScan<'_> {
    type Item = Result<Object>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.next_object() {
            Ok(object) => object.map(Ok),
            Err(error) => {
                let failed_prefix = self.open_folders.pop().map(|folder| folder.prefix).unwrap_or_default();
                // A listing ends after its first error.
                self.open_folders.clear();
                Some(Err(unreadable(&self.root.join(failed_prefix), error)))
            }
        }
    }
}

/// How far the listing of one folder has got.
struct FolderCursor {
    /// The start of the keys in this folder. It ends in a slash.
    prefix: String,
    /// What is left of the batch, in descending order, so that the next name is the last.
    batch: Vec<String>,
    last_taken_name: String,
    has_more_batches: bool,
}

impl FolderCursor {
    fn new(prefix: String) -> Self {
        Self { prefix, batch: Vec::new(), last_taken_name: String::new(), has_more_batches: true }
    }

    fn next_name(&mut self, root: &Path, after_key: &str) -> io::Result<Option<String>> {
        if self.batch.is_empty() && self.has_more_batches {
            self.read_batch(root, after_key)?;
        }
        let next_name = self.batch.pop();
        if let Some(name) = &next_name {
            self.last_taken_name.clone_from(name);
        }
        Ok(next_name)
    }

    /// Reads the whole folder, and keeps the first of the names that are still to be listed.
    fn read_batch(&mut self, root: &Path, after_key: &str) -> io::Result<()> {
        self.has_more_batches = false;
        let Some(entries) = if_present(fs::read_dir(root.join(&self.prefix)))? else {
            return Ok(());
        };
        // A key outside this folder rules out none of its names here. The caller compares each whole key.
        let after_in_folder = after_key.strip_prefix(&self.prefix).unwrap_or_default();
        let mut first_names = BinaryHeap::new();
        for entry in entries {
            let Some(name) = sortable_name(&entry?)? else {
                continue;
            };
            if may_hold_keys_after(&name, after_in_folder) && name > self.last_taken_name {
                first_names.push(name);
            }
            if first_names.len() > BATCH_NAMES {
                // The heap gives up its greatest name, which a later batch finds again.
                first_names.pop();
                self.has_more_batches = true;
            }
        }
        self.batch = first_names.into_sorted_vec();
        self.batch.reverse();
        Ok(())
    }
}

/// Returns an entry's name, with a slash after it if it is a folder or a link to one, or `None` if it has vanished.
fn sortable_name(entry: &DirEntry) -> io::Result<Option<String>> {
    let Some(file_type) = if_present(entry.file_type())? else {
        return Ok(None);
    };
    let mut name = entry.file_name().to_string_lossy().into_owned();
    let is_link_to_folder = file_type.is_symlink() && entry.path().is_dir();
    if file_type.is_dir() || is_link_to_folder {
        name.push('/');
    }
    Ok(Some(name))
}

/// Whether the entry sorts after `after`, or is the folder that `after` lies in. Both are relative to one folder.
fn may_hold_keys_after(name: &str, after: &str) -> bool {
    let is_folder_of_after = name.ends_with('/') && after.starts_with(name);
    name > after || is_folder_of_after
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_in_order_from_any_key_on_however_many_batches_it_takes() {
        let root = tempfile::tempdir().unwrap();
        let keys = ["p/a-b", "p/a.x", "p/a/1", "p/a/2/x", "p/a/3", "p/a/4", "p/a/5", "p/a0", "p/b/1", "p/c"];
        for key in keys {
            let path = root.path().join(key);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let keys_of_no_object = ["", "p/a/", "p/a/2", "p/a/~", "q"];
        for after in keys.into_iter().chain(keys_of_no_object) {
            let scan = DirectoryScan::new(root.path(), ScanRequest::under("p/").after(after));
            let listed: Vec<String> = scan.map(|object| object.unwrap().key).collect();
            let expected: Vec<&str> = keys.into_iter().filter(|key| *key > after).collect();
            assert_eq!(listed, expected, "after {after}");
        }
    }
}
