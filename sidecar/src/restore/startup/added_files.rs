//! Reading and writing the files that a restore adds to a cluster, or rewrites.
//!
//! Paths are from the top of the data directory. What is written is synced, and belongs to the cluster's owner.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::host::io::writer::FileWriter;
use crate::reporting::error::{Result, unwritable};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::Attributes;
use crate::restore::destination::attributes;
use crate::restore::destination::tree::{DestinationTree, finish_directory};

/// Reads a restored file, and gives nothing if there is no such file. A link of that name is never followed.
pub fn read_file(tree: &DestinationTree, path: &str) -> Result<Vec<u8>> {
    let path = tree.real_path(&RelPath::known(path))?;
    match read_without_following(&path) {
        Ok(contents) => Ok(contents),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(unwritable(&path, error)),
    }
}

fn read_without_following(path: &Path) -> io::Result<Vec<u8>> {
    let descriptor = rustix::fs::open(path, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    let mut contents = Vec::new();
    File::from(descriptor).read_to_end(&mut contents)?;
    Ok(contents)
}

/// Writes a new file in the place of any that has that path.
pub fn replace_file(tree: &DestinationTree, path: &str, contents: &[u8]) -> Result<()> {
    let path = tree.real_path(&RelPath::known(path))?;
    let cannot_write = |error| unwritable(&path, error);
    // If the old file cannot be removed, creating the new one says so.
    std::fs::remove_file(&path).ok();
    let file = FileWriter::create(&path, 0o600).map_err(cannot_write)?;
    file.write_at(contents, 0).map_err(cannot_write)?;
    finish_added_file(tree, file).map_err(cannot_write)
}

/// Gives the file to the cluster's owner, and makes it durable.
pub fn finish_added_file(tree: &DestinationTree, file: FileWriter) -> io::Result<()> {
    give_to_owner(tree, file.file())?;
    file.finish()
}

pub fn give_to_owner(tree: &DestinationTree, file: &File) -> io::Result<()> {
    let mtime_seconds = jiff::Timestamp::now().as_second();
    attributes::apply_to_file(file, &Attributes { mtime_seconds, ..tree.new_file_attributes() })
}

/// Gives the directory at the real path `dir` to the cluster's owner, and makes it private and durable.
pub fn finish_added_directory(tree: &DestinationTree, dir: &Path) -> io::Result<()> {
    finish_directory(dir, &Attributes { mode: 0o700, ..tree.new_file_attributes() })
}
