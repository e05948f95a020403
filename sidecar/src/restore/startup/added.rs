//! The files that a restore adds to a cluster, or rewrites.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use rustix::fs::{Mode, OFlags};

use crate::host::io::writer::FileWriter;
use crate::reporting::error::{Result, unwritable};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::Attributes;
use crate::restore::destination::attributes;
use crate::restore::destination::tree::Tree;

/// Gives it to the cluster's owner, and makes it durable.
pub fn hand_over(file: FileWriter, tree: &Tree) -> io::Result<()> {
    let mtime_seconds = jiff::Timestamp::now().as_second();
    let wanted = Attributes { mtime_seconds, ..tree.new_file_attributes() };
    attributes::apply(file.file(), &wanted, false).and_then(|()| file.finish())
}

/// Empty if there is no such file. A link of that name is never followed.
pub fn read(tree: &Tree, path: &str) -> Result<Vec<u8>> {
    let (path, mut contents) = (tree.real_path(&RelPath::known(path))?, Vec::new());
    let file = rustix::fs::open(&path, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).map_err(io::Error::from);
    match file.and_then(|file| File::from(file).read_to_end(&mut contents)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(unwritable(&path, error)),
        _ => Ok(contents),
    }
}

pub fn replace(tree: &Tree, path: &str, contents: &[u8]) -> Result<()> {
    let path = tree.real_path(&RelPath::known(path))?;
    // If it could not be removed, creating it says so.
    std::fs::remove_file(&path).ok();
    let file = FileWriter::create(&path, 0o600);
    file.and_then(|file| file.write_at(contents, 0).and_then(|()| hand_over(file, tree)))
        .map_err(|e| unwritable(&path, e))
}
