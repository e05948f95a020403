//! The archived WAL that a restore replays after the backup's own, and reading it in order.
//!
//! It is read in blocks, each of at most 16 MiB and within one segment. Several are fetched at once, and memory does
//! not grow with the amount of WAL.

use std::ops::Range;

use crate::concurrency::pipeline::{self, Abort, Submitter, Worker};
use crate::host::io::buffer::AlignedBuf;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::{History, TimelineSpan};
use crate::recovery::plan::PlannedReplay;
use crate::recovery::plan::Recovery;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::piece::split_into_blocks;
use crate::repository::archive::reader::WalReader;

/// The stretch of the WAL archive that leads from a backup to its recovery target.
pub struct ArchivedWal<'a> {
    pub(super) reader: WalReader<'a>,
    /// From the start of the segment in which the backup's own WAL ends, to the end of the last record.
    pub(super) range: Range<Lsn>,
    /// Where the backup's own WAL ends.
    pub(super) backup_end: Lsn,
    /// The timeline that the last record is on, with its ancestors.
    pub(super) history: History,
    /// Where the last record to replay starts.
    pub(super) last_record: Lsn,
}

/// One block of WAL, as fetched from the archive.
pub(super) struct FetchedWalBlock {
    pub range: Range<Lsn>,
    buffer: AlignedBuf,
    /// How much was downloaded for it.
    pub stored_bytes: u64,
}

/// What one timeline's segment file gets of a block. It starts where the block does.
pub(super) struct SegmentPart<'a> {
    pub file_name: String,
    pub wal: &'a [u8],
}

impl FetchedWalBlock {
    pub fn wal(&self) -> &[u8] {
        &self.buffer[..length_of(&self.range)]
    }

    pub fn wal_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..length_of(&self.range)]
    }
}

fn length_of(range: &Range<Lsn>) -> usize {
    range.end.since(range.start) as usize
}

impl<'a> ArchivedWal<'a> {
    /// `None` if the backup's own WAL is all that `recovery` needs.
    pub fn needed_by(repository: &'a Repository, recovery: &'a Recovery<'a>) -> Option<Self> {
        let manifest = recovery.manifest;
        let PlannedReplay { route, stop } = recovery.replay.as_ref()?;
        let history = route.history.span_at(stop.last_record).history;
        Some(Self {
            reader: route.reader(repository, manifest.wal_segment_bytes()),
            range: manifest.archive_needed_from()?..stop.end,
            backup_end: manifest.online()?.end(),
            history,
            last_record: stop.last_record,
        })
    }

    /// The room that it takes in `pg_wal`, where every segment has its full size.
    pub fn bytes_on_disk(&self) -> u64 {
        self.range.end.since(self.range.start).next_multiple_of(self.segment_bytes())
    }

    pub(super) fn segment_bytes(&self) -> u64 {
        self.reader.segment_bytes
    }

    /// Divides `block` among the files of each timeline that has WAL in its segment, and is not left before it starts.
    /// Recovery reads only the newest, but the WAL summarizer reads each up to its fork.
    pub(super) fn parts_of<'b>(&self, block: &'b FetchedWalBlock) -> Vec<SegmentPart<'b>> {
        let start = block.range.start;
        let segment_bytes = self.segment_bytes();
        let segment_end = start.segment_start(segment_bytes).plus(segment_bytes);
        let mut parts = Vec::new();
        let mut timeline_start = Lsn(0);
        for TimelineSpan { history, end: timeline_end } in self.history.spans() {
            let has_own_wal = timeline_start < timeline_end;
            if has_own_wal && timeline_start < segment_end && start < timeline_end {
                let len = timeline_end.min(block.range.end).since(start) as usize;
                let file_name = start.segment_name(history.timeline, segment_bytes);
                parts.push(SegmentPart { file_name, wal: &block.wal()[..len] });
            }
            timeline_start = timeline_end;
        }
        parts
    }

    /// Fetches every block, on `threads` threads, and gives them to `consume` in order.
    pub(super) fn for_each_block(
        &self,
        threads: usize,
        mut consume: impl FnMut(FetchedWalBlock) -> Result<()>,
    ) -> Result<()> {
        let mut ranges = split_into_blocks(self.range.clone(), self.segment_bytes()).peekable();
        // A few blocks are fetched at a time, since each that waits to be consumed takes up to 16 MiB.
        while ranges.peek().is_some() {
            let next_ranges: Vec<_> = ranges.by_ref().take(2 * threads).collect();
            let fetchers = (0..threads).map(|_| WalBlockFetcher { reader: self.reader }).collect();
            let submit_all =
                |queue: &Submitter<WalBlockFetcher>| next_ranges.into_iter().try_for_each(|range| queue.submit(range));
            pipeline::run("wal", &Abort::default(), fetchers, submit_all, &mut consume)?;
        }
        Ok(())
    }
}

struct WalBlockFetcher<'a> {
    reader: WalReader<'a>,
}

impl Worker for WalBlockFetcher<'_> {
    type Task = Range<Lsn>;
    type Output = FetchedWalBlock;

    fn process(&mut self, range: Range<Lsn>) -> Result<FetchedWalBlock> {
        let len = length_of(&range);
        let mut buffer = AlignedBuf::new(len);
        let stored_bytes = self.reader.read(range.start, &mut buffer[..len])?;
        Ok(FetchedWalBlock { range, buffer, stored_bytes })
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}
