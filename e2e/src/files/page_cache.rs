//! Measures and empties the kernel's page cache, file by file.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::{Advice, fadvise};

use crate::command::Run;

/// Returns how many bytes of these files are in the page cache.
pub fn cached_bytes(files: &[PathBuf]) -> u64 {
    let sizes = Command::new("fincore").args(["--bytes", "--noheadings", "--output=RES"]).args(files).text();
    sizes.split_whitespace().map(|size| size.parse::<u64>().expect("a number")).sum()
}

/// Drops these files, and no others, from the page cache. A file that cannot be opened is skipped.
pub fn evict(files: &[PathBuf]) {
    for path in files {
        let Ok(file) = File::open(path) else { continue };
        // The kernel drops only clean pages.
        file.sync_all().expect("a local file");
        fadvise(&file, 0, None, Advice::DontNeed).expect("a local file");
    }
}
