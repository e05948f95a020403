//! The files that one of wal-g's backups says it holds, and which of them are to be unpacked.
//!
//! A delta is wal-g's incremental backup. It skips a file that has not changed, and stores an increment, which is the
//! changed pages, of one that has. Either way the file must come from the backups before it in its chain.

use std::collections::{BTreeMap, BTreeSet};

use crate::postgres::on_disk::{control, recovery_settings};
use crate::repository::format::path::RelPath;
use crate::restore::destination::claim::MARKER;
use crate::walg::repository::backup::{WalgFileNote, WalgFilesMetadata};

/// No cluster can start from a backup that lacks one of these.
const REQUIRED_FILES: [&str; 2] = [control::PATH, "backup_label"];

pub struct WalgFileList {
    /// This is empty for a full backup that was taken without a list of files.
    notes: BTreeMap<RelPath, WalgFileNote>,
    wanted: WantedFiles,
}

enum WantedFiles {
    /// The backup is the last of its chain.
    All,
    /// Later backups of the chain build on these files, and have replaced or dropped the others.
    Only(BTreeSet<RelPath>),
}

impl WalgFileList {
    /// Makes a list in which every file is wanted.
    pub fn new(files_metadata: WalgFilesMetadata) -> Self {
        let mut notes = BTreeMap::new();
        for (name, note) in files_metadata.files.into_iter().flatten() {
            if let Some(path) = parse_path(name.as_bytes()) {
                notes.insert(path, note);
            }
        }
        Self { notes, wanted: WantedFiles::All }
    }

    pub fn want_only(&mut self, paths: BTreeSet<RelPath>) {
        self.wanted = WantedFiles::Only(paths);
    }

    pub fn is_empty(&self) -> bool {
        self.notes.is_empty()
    }

    pub fn is_wanted(&self, path: &RelPath) -> bool {
        match &self.wanted {
            WantedFiles::All => true,
            WantedFiles::Only(paths) => paths.contains(path),
        }
    }

    /// Whether the tar entry of this file holds only its changed pages.
    pub fn is_increment(&self, path: &RelPath) -> bool {
        self.notes.get(path).is_some_and(|note| note.is_incremented)
    }

    /// The wanted files that need something of the backup before this one.
    pub fn needed_from_parent(&self) -> BTreeSet<RelPath> {
        self.wanted_notes().filter(|(_, note)| note.needs_parent()).map(|(path, _)| path.clone()).collect()
    }

    /// The wanted files that are the same as in the backup before this one.
    pub fn unchanged(&self) -> impl Iterator<Item = &RelPath> {
        self.wanted_notes().filter(|(_, note)| note.is_skipped).map(|(path, _)| path)
    }

    /// Returns a wanted file that cannot be restored. `parent_files` are the files that the earlier backups have given,
    /// and `entries` are the paths that this backup's tar archives hold.
    pub fn first_missing(&self, parent_files: &BTreeSet<RelPath>, entries: &BTreeSet<RelPath>) -> Option<RelPath> {
        for (path, note) in self.wanted_notes() {
            let is_missing_from_parent = note.needs_parent() && !parent_files.contains(path) && !is_left_out(path);
            let is_missing_from_archives = !note.is_skipped && !entries.contains(path);
            if is_missing_from_parent || is_missing_from_archives {
                return Some(path.clone());
            }
        }
        match self.wanted {
            WantedFiles::All => REQUIRED_FILES.map(RelPath::known).into_iter().find(|path| !entries.contains(path)),
            WantedFiles::Only(_) => None,
        }
    }

    fn wanted_notes(&self) -> impl Iterator<Item = (&RelPath, &WalgFileNote)> {
        self.notes.iter().filter(|(path, _)| self.is_wanted(path))
    }
}

/// Turns a name as wal-g writes it, which may start with `/` or `./`, into a path inside the data directory. Returns
/// `None` if it leads outside.
pub fn parse_path(name: &[u8]) -> Option<RelPath> {
    let parts: Vec<&[u8]> = name.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
    RelPath::new(parts.join(&b'/'))
}

/// Whether a file is never restored, because it would steer the recovery, undo the links to the tablespaces, or mark
/// the restore as unfinished.
pub fn is_left_out(path: &RelPath) -> bool {
    let mut names = recovery_settings::NOT_RESTORED.iter().chain(&[MARKER]);
    names.any(|name| path.as_bytes() == name.as_bytes())
}
