//! Staging archived WAL: writing it into the restored `pg_wal`, so that a stock PostgreSQL needs nothing else to
//! recover.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::added_files::finish_added_file;
use super::archived_wal::{ArchivedWal, FetchedWalBlock};
use crate::host::io::writer::FileWriter;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::TimelineSpan;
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

/// One timeline's file for a segment.
struct SegmentFile {
    path: PathBuf,
    /// Where the next timeline forks off. The file gets no WAL from there on.
    timeline_end: Lsn,
}

impl WalStager<'_> {
    /// Fetches on `threads` threads. Every file is durable when this returns.
    pub fn stage(&self, threads: usize) -> Result<()> {
        self.archived_wal.for_each_block(threads, |block| self.stage_block(block))
    }

    fn stage_block(&self, mut block: FetchedWalBlock) -> Result<()> {
        let start = block.range.start;
        self.patches.apply(start, block.wal_mut());
        for file in self.files_holding(start) {
            let len = file.timeline_end.min(block.range.end).since(start) as usize;
            self.write(&file.path, start, &block.wal()[..len]).map_err(|error| unwritable(&file.path, error))?;
        }
        self.observer.advance(block.range.end.since(start));
        Ok(())
    }

    /// The file of each timeline that has WAL in the segment of `position`, and is not left before `position`.
    /// Recovery reads only the newest, but the WAL summarizer reads each up to its fork.
    fn files_holding(&self, position: Lsn) -> Vec<SegmentFile> {
        let segment_bytes = self.archived_wal.segment_bytes();
        let segment_end = position.segment_start(segment_bytes).plus(segment_bytes);
        let mut files = Vec::new();
        let mut timeline_start = Lsn(0);
        for TimelineSpan { history, end: timeline_end } in self.archived_wal.history.spans() {
            let has_own_wal = timeline_start < timeline_end;
            if has_own_wal && timeline_start < segment_end && position < timeline_end {
                let path = self.wal_dir.join(position.segment_name(history.timeline, segment_bytes));
                files.push(SegmentFile { path, timeline_end });
            }
            timeline_start = timeline_end;
        }
        files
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
