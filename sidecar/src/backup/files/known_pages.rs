//! Looking up what the repository already holds of each slice of a file, before the slice is read.
//!
//! There are two places to look. The parent is the backup that an incremental builds on, and its index has a
//! fingerprint (a keyed hash) of every page. A dead run is what an attempt that never finished has uploaded, in frames
//! of a few pages each.

use std::ops::Range;

use crate::backup::context::BackupContext;
use crate::postgres::on_disk::relation::MainForkFile;
use crate::postgres::on_disk::wal::summaries::SummarizedChanges;
use crate::reporting::error::Result;
use crate::repository::backups::reading::resolver::Resolver;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::backups::resuming::dead_run::DeadRunReader;
use crate::repository::format::encoding::fingerprint::PAGE_BYTES;
use crate::repository::format::frame::Frame;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::Entry;

const PAGE_BYTES_U64: u64 = PAGE_BYTES as u64;

/// What the repository holds of one slice of a file. Pages count from the slice's first.
#[derive(Default)]
pub struct KnownPages {
    /// The fingerprint of each page in the parent, as far as the parent's file goes.
    pub parent_fingerprints: Vec<u64>,
    /// For each page, whether WAL summaries show that it is still the parent's. This is empty without summaries.
    pub is_untouched: Vec<bool>,
    /// The frames that dead runs have stored of the slice.
    pub dead_run_frames: Vec<Frame>,
}

impl KnownPages {
    /// Whether any page of the slice may have changed. `slice` is its range in the file.
    pub fn has_pages_to_read(&self, slice: Range<u64>) -> bool {
        self.ranges_to_read(slice, PAGE_BYTES_U64).next().is_some()
    }

    /// The ranges of the file, each of `max_bytes` at most, that cover every page of the slice that may have changed.
    pub fn ranges_to_read(&self, slice: Range<u64>, max_bytes: u64) -> RangesToRead<'_> {
        RangesToRead { is_untouched: &self.is_untouched, position: slice.start, slice, max_bytes }
    }
}

/// Steps through a slice of a file, and gives the stretches between its untouched pages.
pub struct RangesToRead<'a> {
    is_untouched: &'a [bool],
    slice: Range<u64>,
    max_bytes: u64,
    /// Where the previous range ended.
    position: u64,
}

impl RangesToRead<'_> {
    fn is_untouched_at(&self, offset: u64) -> bool {
        let page = (offset - self.slice.start) / PAGE_BYTES_U64;
        self.is_untouched.get(page as usize) == Some(&true)
    }
}

impl Iterator for RangesToRead<'_> {
    type Item = Range<u64>;

    fn next(&mut self) -> Option<Range<u64>> {
        let start = page_offsets(self.position..self.slice.end).find(|offset| !self.is_untouched_at(*offset))?;
        let furthest_end = self.slice.end.min(start + self.max_bytes);
        let next_untouched = page_offsets(start..furthest_end).find(|offset| self.is_untouched_at(*offset));
        let end = next_untouched.unwrap_or(furthest_end);
        self.position = end;
        Some(start..end)
    }
}

fn page_offsets(range: Range<u64>) -> impl Iterator<Item = u64> {
    range.step_by(PAGE_BYTES)
}

/// Reads the parent's index and the dead runs' lists of frames once, front to back, in step with the walk.
pub struct KnownPageFinder<'a> {
    parent: Option<Resolver<'a>>,
    /// What WAL summaries say has changed since the parent.
    changes: Option<&'a SummarizedChanges>,
    /// How many blocks each file of a relation holds.
    blocks_per_segment: u64,
    dead_runs: Vec<DeadRunFrames<'a>>,
}

struct DeadRunFrames<'a> {
    /// The run's position among the new backup's runs, by which a frame names it.
    position: u16,
    frames: DeadRunReader<'a>,
}

impl<'a> KnownPageFinder<'a> {
    pub fn open(
        context: &BackupContext<'a>,
        parent_files: Option<&'a StoredFiles<'a>>,
        changes: Option<&'a SummarizedChanges>,
    ) -> Result<Self> {
        let basis = context.basis;
        let parent = parent_files.map(Resolver::open).transpose()?;
        let mut dead_runs = Vec::new();
        for resumable in basis.resumable_runs() {
            let objects = basis.inventory.objects(&resumable.run.id);
            let frames = DeadRunReader::open(context.repository, &basis.data_run.cluster, resumable.run, &objects)?;
            dead_runs.push(DeadRunFrames { position: resumable.position, frames });
        }
        let cluster = context.source.cluster.as_ref();
        let blocks_per_segment = cluster.map_or(0, |cluster| cluster.control.blocks_per_segment.into());
        Ok(Self { parent, changes, blocks_per_segment, dead_runs })
    }

    /// Finds what is stored of the range `slice` of a file. Calls must come in the index's order: by path, then offset.
    pub fn look_up(&mut self, entry: &Entry, slice: &Range<u64>) -> Result<KnownPages> {
        let mut known = KnownPages::default();
        if slice.is_empty() {
            return Ok(known);
        }
        known.dead_run_frames = self.find_dead_run_frames(&entry.path, slice)?;

        let Some(parent) = &mut self.parent else { return Ok(known) };
        let parent_file_bytes = parent.seek_entry(&entry.path)?.map_or(0, Entry::bytes);
        known.parent_fingerprints = read_parent_fingerprints(parent, parent_file_bytes, slice)?;

        // Summaries speak only of whole pages.
        if parent_file_bytes.is_multiple_of(PAGE_BYTES_U64) && entry.bytes().is_multiple_of(PAGE_BYTES_U64) {
            let page_count = known.parent_fingerprints.len();
            known.is_untouched = self.find_untouched_pages(&entry.path, slice.start, page_count).unwrap_or_default();
        }
        Ok(known)
    }

    /// The frames that lie wholly inside `slice`, each changed to name its run as the new backup does.
    fn find_dead_run_frames(&mut self, path: &RelPath, slice: &Range<u64>) -> Result<Vec<Frame>> {
        let mut found = Vec::new();
        for dead_run in &mut self.dead_runs {
            let mut frames = dead_run.frames.take_frames(path, slice)?;
            for frame in &mut frames {
                frame.pack.run = dead_run.position;
            }
            found.append(&mut frames);
        }
        Ok(found)
    }

    /// Tells for each of `page_count` pages from `offset` on whether the WAL since the parent has left it alone. This
    /// is `None` if there are no summaries, or the file is not of a relation's main fork.
    fn find_untouched_pages(&self, path: &RelPath, offset: u64, page_count: usize) -> Option<Vec<bool>> {
        let changes = self.changes?;
        let MainForkFile { relation, segment } = MainForkFile::identify(path.parent(), path.name().as_encoded_bytes())?;
        let first_block = u64::from(segment) * self.blocks_per_segment + offset / PAGE_BYTES_U64;
        let blocks = (first_block..).take(page_count);
        Some(blocks.map(changes.untouched(relation)).collect())
    }
}

/// The fingerprints of the pages of `slice` in the file that `parent` stands at, as far as that file goes.
fn read_parent_fingerprints(parent: &mut Resolver, parent_file_bytes: u64, slice: &Range<u64>) -> Result<Vec<u64>> {
    let shared_end = parent_file_bytes.clamp(slice.start, slice.end.next_multiple_of(PAGE_BYTES_U64));
    let page_count = (shared_end - slice.start).div_ceil(PAGE_BYTES_U64);
    let mut fingerprints = vec![0; page_count as usize];
    for part in parent.resolve_range(slice.start..shared_end)? {
        for (_, page) in part.frame.pages_in(part.wanted) {
            let page_in_slice = (page.offset() - slice.start) / PAGE_BYTES_U64;
            fingerprints[page_in_slice as usize] = page.fingerprint;
        }
    }
    Ok(fingerprints)
}
