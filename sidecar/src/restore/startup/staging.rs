//! Staging archived WAL: writing it into the restored `pg_wal`, so that a stock PostgreSQL needs nothing else to
//! recover.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::added_files::finish_added_file;
use super::archived_wal::{ArchivedWal, FetchedWalBlock, SegmentPart};
use crate::host::io::writer::FileWriter;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::patch::WalPatches;
use crate::reporting::error::{Result, unwritable};
use crate::reporting::observer::Observer;
use crate::restore::destination::tree::DestinationTree;

/// Writes the archived WAL of one restore into segment files.
pub(super) struct WalStager<'a> {
    pub archived_wal: &'a ArchivedWal<'a>,
    pub tree: &'a DestinationTree,
    /// The real path of `pg_wal`.
    pub wal_dir: &'a Path,
    /// Changes to the records that create tablespaces, for those that go elsewhere than on the source.
    pub patches: &'a WalPatches,
    pub observer: &'a dyn Observer,
}

impl WalStager<'_> {
    /// Fetches on `threads` threads. Every file is durable when this returns.
    pub fn stage(&self, threads: usize) -> Result<()> {
        self.archived_wal.for_each_block(threads, |block| self.stage_block(block))
    }

    fn stage_block(&self, mut block: FetchedWalBlock) -> Result<()> {
        let start = block.range.start;
        self.patches.apply(start, block.wal_mut());
        for SegmentPart { file_name, wal } in self.archived_wal.parts_of(&block) {
            let path = self.wal_dir.join(file_name);
            self.write(&path, start, wal).map_err(|error| unwritable(&path, error))?;
        }
        self.observer.advance(block.range.end.since(start));
        Ok(())
    }

    /// Writes `wal`, which begins at `start`, to its place in the segment file at `path`.
    fn write(&self, path: &Path, start: Lsn, wal: &[u8]) -> io::Result<()> {
        let segment_bytes = self.archived_wal.segment_bytes();
        let file = open_segment(path, segment_bytes)?;
        file.write_at(wal, start.0 % segment_bytes)?;
        finish_added_file(self.tree, file)
    }
}

/// Creates the file at its full size, unless the backup or an earlier block has put it there.
fn open_segment(path: &Path, segment_bytes: u64) -> io::Result<FileWriter> {
    match FileWriter::create(path, 0o600) {
        Ok(file) => {
            file.file().set_len(segment_bytes)?;
            Ok(file)
        }
        Err(error) if error.kind() == ErrorKind::AlreadyExists => FileWriter::reopen(path, segment_bytes),
        Err(error) => Err(error),
    }
}
