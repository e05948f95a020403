//! Writing a fetched file so that nothing appears under its name until it is whole and synced.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::reporting::error::{Result, unwritable};

pub fn deliver_bytes(bytes: &[u8], destination: &Path) -> Result<()> {
    write_atomically(destination, |file| file.write_all_at(bytes, 0).map_err(|error| unwritable(destination, error)))
}

/// Lets `write` fill a temporary file, which then takes the name `path`. After a failure nothing is left.
pub(super) fn write_atomically(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let write_failed = |error| unwritable(path, error);
    let temporary_path = path.with_added_extension("tiptoe");
    // A call that was killed may have left one.
    fs::remove_file(&temporary_path).ok();
    let file = File::create_new(&temporary_path).map_err(write_failed)?;
    let outcome = write(&file).and_then(|()| sync_and_rename(&file, &temporary_path, path).map_err(write_failed));
    if outcome.is_err() {
        fs::remove_file(&temporary_path).ok();
    }
    outcome
}

fn sync_and_rename(file: &File, from: &Path, to: &Path) -> io::Result<()> {
    file.sync_all()?;
    fs::rename(from, to)
}
