//! Measures directories, and clears them from the disk or from the page cache between measurements.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{beneath, cached_bytes, evict};

use super::MIB;

/// Adds up the lengths of all the files beneath `dir`.
pub fn bytes_in(dir: &Path) -> f64 {
    total_bytes(&beneath(dir)) as f64
}

/// Adds up the lengths of these files. One that has vanished counts as empty.
pub fn total_bytes(files: &[PathBuf]) -> u64 {
    files.iter().map(|file| file.metadata().map_or(0, |metadata| metadata.len())).sum()
}

/// Returns how much of these files is in the page cache.
pub fn cached_mib(files: &[PathBuf]) -> f64 {
    cached_bytes(files) as f64 / MIB
}

/// Writes out all that is waiting to be written to the file system that holds `path`.
pub fn sync_file_system(path: &Path) {
    Command::new("sync").arg("-f").arg(path).text();
}

/// Leaves nothing of `dir` in the page cache, and nothing on its file system waiting to be written.
pub fn sync_and_evict(dir: &Path) {
    sync_file_system(dir);
    evict(&beneath(dir));
}

/// Removes `dir` with all that it holds, if it exists.
pub fn remove_dir(dir: &Path) {
    if dir.exists() {
        fs::remove_dir_all(dir).expect("our own directory");
    }
}
