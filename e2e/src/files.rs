//! Scratch directories, test data, and what the page cache holds.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::Run;

/// On a real disk, open to PostgreSQL's user, and removed when dropped.
pub struct Scratch(tempfile::TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self::inside(&crate::setting("TIPTOE_SCRATCH"))
    }
}

impl Scratch {
    pub fn inside(parent: &Path) -> Self {
        let dir = tempfile::tempdir_in(parent).expect("a scratch directory");
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777)).expect("our own directory");
        Self(dir)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A new directory that holds one file, `noise`.
    pub fn dir_with_noise(&self, name: &str, bytes: usize) -> PathBuf {
        let dir = self.path(name);
        fs::create_dir(&dir).and_then(|()| fs::write(dir.join("noise"), noise(1, bytes))).expect("room in scratch");
        dir
    }
}

/// Incompressible, and the same for the same seed.
pub fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let step =
        |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
    std::iter::successors(Some(seed), step)
        .skip(1)
        .flat_map(|state| ((state >> 32) as u32).to_le_bytes())
        .take(bytes)
        .collect()
}

pub fn overwrite(file: &Path, offset: u64, bytes: &[u8]) {
    fs::File::options().write(true).open(file).and_then(|file| file.write_all_at(bytes, offset)).expect("our own file");
}

/// Every regular file beneath `dir`, sorted.
pub fn beneath(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).expect("a directory").flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files.extend(beneath(&entry.path())),
            Ok(kind) if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    files
}

/// Contents, link targets, modes, owners and files' times all agree.
#[track_caller]
pub fn assert_same_tree(expected: &Path, actual: &Path) {
    Command::new("diff").args(["-r", "--no-dereference"]).args([expected, actual]).text();
    let listing = |dir: &Path| {
        let script = "find . -printf '%p %y %m %U:%G' '(' -type f -printf ' %T@' -o -true ')' -printf '\\n' | sort";
        Command::new("sh").args(["-c", script]).current_dir(dir).text()
    };
    assert_eq!(listing(expected), listing(actual));
}

pub fn cached_bytes(files: &[PathBuf]) -> u64 {
    let sizes = Command::new("fincore").args(["--bytes", "--noheadings", "--output=RES"]).args(files).text();
    sizes.split_whitespace().map(|size| size.parse::<u64>().expect("a number")).sum()
}

/// Drops these files alone from the page cache.
pub fn evict(files: &[PathBuf]) {
    for file in files.iter().flat_map(fs::File::open) {
        file.sync_all().expect("a local file");
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).expect("a local file");
    }
}

/// As the kubelet replaces the files of a Secret: in one step.
pub fn replace(file: &Path, contents: &str) {
    let staged = file.with_extension("staged");
    fs::write(&staged, contents).and_then(|()| fs::rename(&staged, file)).expect("our own file");
}

/// A small file system of its own. It takes root.
pub struct SmallVolume(PathBuf);

impl SmallVolume {
    pub fn mount(dir: &Path, mebibytes: u64) -> Self {
        let size = format!("size={mebibytes}m");
        Command::new("mount").args(["--mkdir", "-t", "tmpfs", "-o", &size, "tiptoe"]).arg(dir).text();
        Self(dir.to_owned())
    }

    pub fn enlarge(&self) {
        Command::new("mount").args(["-o", "remount,size=1g"]).arg(&self.0).text();
    }
}

impl Drop for SmallVolume {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).outcome();
    }
}
