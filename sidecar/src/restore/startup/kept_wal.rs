//! Keeping archived WAL while it is inspected, so that a throwaway copy need not download it a second time.
//!
//! A restore changes nothing in its destination until the inspection has passed, so the segments wait in a directory of
//! their own. They are never synced, and stay in the page cache for the recovery that follows at once.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use super::added_files::give_to_owner;
use super::archived_wal::{ArchivedWal, FetchedWalBlock, SegmentPart};
use crate::reporting::error::{Result, unwritable};
use crate::restore::destination::tree::DestinationTree;

#[derive(Clone, Copy)]
pub struct KeptWal<'a> {
    /// This directory exists, is empty at first, and is on the destination's file system.
    pub dir: &'a Path,
}

impl KeptWal<'_> {
    pub(super) fn add(self, archived_wal: &ArchivedWal, block: &FetchedWalBlock) -> Result<()> {
        let segment_bytes = archived_wal.segment_bytes();
        for SegmentPart { file_name, wal } in archived_wal.parts_of(block) {
            let path = self.dir.join(file_name);
            let write = || {
                let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path)?;
                file.set_len(segment_bytes)?;
                file.write_all_at(wal, block.range.start.0 % segment_bytes)
            };
            write().map_err(|error| unwritable(&path, error))?;
        }
        Ok(())
    }

    /// Moves the segments into `wal_dir`. They replace the backup's last one, of which they hold all that recovery reads.
    pub(super) fn move_into(self, wal_dir: &Path, tree: &DestinationTree) -> io::Result<()> {
        for entry in fs::read_dir(self.dir)? {
            let entry = entry?;
            give_to_owner(tree, &File::open(entry.path())?)?;
            fs::rename(entry.path(), wal_dir.join(entry.file_name()))?;
        }
        Ok(())
    }
}
