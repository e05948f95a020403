//! Makes test data, and changes, lists and compares files.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::Run;

/// Returns so many incompressible bytes, which are always the same for the same seed.
pub fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    // This is Knuth's linear congruential generator. Its low bits repeat soon, so only the high half is used.
    const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
    const INCREMENT: u64 = 1_442_695_040_888_963_407;

    let mut noise = Vec::with_capacity(bytes.next_multiple_of(4));
    let mut state = seed;
    while noise.len() < bytes {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT);
        let high_half = (state >> 32) as u32;
        noise.extend_from_slice(&high_half.to_le_bytes());
    }
    noise.truncate(bytes);
    noise
}

/// Writes `bytes` into an existing file at `offset`, and leaves the rest of it as it is.
pub fn overwrite(file: &Path, offset: u64, bytes: &[u8]) {
    let file = fs::File::options().write(true).open(file).expect("our own file");
    file.write_all_at(bytes, offset).expect("our own file");
}

/// Creates or replaces a file in one step, as the kubelet does with the files of a Secret.
pub fn replace(file: &Path, contents: &str) {
    let staged = file.with_extension("staged");
    fs::write(&staged, contents).expect("our own file");
    fs::rename(&staged, file).expect("our own file");
}

/// Lists every regular file at any depth beneath `dir`, sorted. Symbolic links are not followed.
pub fn beneath(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).expect("a directory").flatten() {
        let Ok(file_type) = entry.file_type() else { continue };
        if file_type.is_dir() {
            files.extend(beneath(&entry.path()));
        } else if file_type.is_file() {
            files.push(entry.path());
        }
    }
    files.sort();
    files
}

/// Asserts that two directories agree in contents, link targets, modes, owners and the times of regular files.
#[track_caller]
pub fn assert_same_tree(expected: &Path, actual: &Path) {
    Command::new("diff").args(["-r", "--no-dereference"]).args([expected, actual]).text();
    assert_eq!(list_metadata(expected), list_metadata(actual));
}

/// Returns a line for each entry beneath `dir`, with its path, type, mode and owner, and a regular file's time.
fn list_metadata(dir: &Path) -> String {
    let script = "find . -printf '%p %y %m %U:%G' '(' -type f -printf ' %T@' -o -true ')' -printf '\\n' | sort";
    Command::new("sh").args(["-c", script]).current_dir(dir).text()
}
