//! Resolving a chain of backups: finding, for each page of each file, the one frame that holds it.
//!
//! A *frame* is some pages of one file that were compressed together. A *layer* is the index of one backup of the
//! chain. The newest layer lists the files and their lengths. A page comes from the newest layer that holds it, since a
//! backup stores every page that its parent lacks or has otherwise. All layers are read once, side by side, so a
//! resolver only moves forward.

use std::ops::Range;
use std::sync::Arc;

use super::index_reader::IndexReader;
use super::stored_files::StoredFiles;
use super::wanted_frame::WantedFrame;
use crate::concurrency::pipeline;
use crate::reporting::error::{Result, damaged};
use crate::repository::REQUESTS_AT_ONCE;
use crate::repository::format::encoding::fingerprint::PAGE_BYTES;
use crate::repository::format::frame::{Frame, PageMask};
use crate::repository::format::index::IndexRef;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, Record};

/// Walks through the entries (files, directories and links) of a backup, and resolves ranges of the current one.
pub struct Resolver<'a> {
    /// The newest layer comes first.
    layers: Vec<LayerCursor<'a>>,
    current: Option<Entry>,
    /// How many layers, counted from the newest, may hold pages of the current file.
    layers_with_file: usize,
}

impl<'a> Resolver<'a> {
    pub fn open(files: &'a StoredFiles<'a>) -> Result<Self> {
        Self::open_towards(files, &RelPath::default())
    }

    /// Opens a resolver that will be asked for nothing before `path`, and so need not read that far.
    pub fn open_towards(files: &'a StoredFiles<'a>, path: &RelPath) -> Result<Self> {
        let open_layer = |index| LayerCursor::open(files, index, path);
        let oldest_first = pipeline::map(&files.set.layers, REQUESTS_AT_ONCE, open_layer);
        let layers = oldest_first.into_iter().rev().collect::<Result<_>>()?;
        Ok(Self { layers, current: None, layers_with_file: 0 })
    }

    /// Moves to the next entry and returns it, or `None` at the end.
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        let entry = self.layers[0].next_entry()?;
        self.make_current(entry)?;
        Ok(self.current.clone())
    }

    /// Moves to the entry at `path` and returns it, or `None` if there is none. Paths must not descend.
    pub fn seek_entry(&mut self, path: &RelPath) -> Result<Option<&Entry>> {
        let is_current = self.current.as_ref().is_some_and(|entry| entry.path == *path);
        if !is_current {
            let entry = self.layers[0].seek_entry(path)?;
            self.make_current(entry)?;
        }
        Ok(self.current.as_ref())
    }

    /// Takes `entry` from the newest layer as the current one, and moves the older layers to the same file.
    fn make_current(&mut self, entry: Option<Entry>) -> Result<()> {
        self.current = entry;
        self.layers_with_file = 1;
        let Some(file) = self.current.as_ref().filter(|entry| entry.bytes() > 0) else {
            return Ok(());
        };
        for layer in &mut self.layers[1..] {
            let has_file = layer.seek_entry(&file.path)?.is_some_and(|older| older.is_file());
            if !has_file {
                // Below a layer that lacks the file lies another file of the same name, if any.
                break;
            }
            self.layers_with_file += 1;
        }
        Ok(())
    }

    /// Returns frames whose wanted pages cover `range` of the current file exactly, oldest layer first. Ranges must
    /// ascend, and start and end at a page's edge or at the file's end.
    pub fn resolve_range(&mut self, range: Range<u64>) -> Result<Vec<WantedFrame>> {
        let Some(file) = &self.current else {
            return Ok(Vec::new());
        };
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let mut coverage = PageCoverage::new(file, range.clone());
        let mut newest_first = Vec::new();
        for layer in &mut self.layers[..self.layers_with_file] {
            layer.read_frames_starting_before(range.end)?;
            for frame in layer.pending_frames.iter().rev() {
                let wanted = coverage.claim_pages(frame)?;
                if wanted != 0 {
                    newest_first.push(WantedFrame { frame: frame.clone(), wanted });
                }
            }
            layer.pending_frames.retain(|frame| frame.end_offset() > range.end);
        }
        if !coverage.is_complete() {
            return Err(damaged(format_args!("the index lacks a part of {}", file.path)));
        }
        newest_first.reverse();
        Ok(newest_first)
    }
}

/// Tracks which pages of a range of a file a frame has been found for.
struct PageCoverage<'a> {
    file: &'a Entry,
    range: Range<u64>,
    /// This has one element for each page of the range.
    is_covered: Vec<bool>,
}

impl<'a> PageCoverage<'a> {
    fn new(file: &'a Entry, range: Range<u64>) -> Self {
        let page_count = (range.end - range.start).div_ceil(PAGE_BYTES as u64) as usize;
        Self { file, range, is_covered: vec![false; page_count] }
    }

    /// Returns the pages of `frame` that the range still lacks, and counts them as covered.
    fn claim_pages(&mut self, frame: &Frame) -> Result<PageMask> {
        let mut claimed = 0;
        for (position, page) in frame.pages_in(!frame.outdated) {
            if !self.range.contains(&page.offset()) {
                continue;
            }
            let is_covered = &mut self.is_covered[(page.offset() - self.range.start) as usize / PAGE_BYTES];
            if *is_covered {
                continue;
            }
            *is_covered = true;
            let expected_bytes = (self.file.bytes() - page.offset()).min(PAGE_BYTES as u64);
            if frame.page_range(position).len() as u64 != expected_bytes {
                return Err(damaged(format_args!("the frames of {} do not fit together", self.file.path)));
            }
            claimed |= 1 << position;
        }
        Ok(claimed)
    }

    fn is_complete(&self) -> bool {
        !self.is_covered.contains(&false)
    }
}

/// A position in one layer's index, which can look one record ahead.
struct LayerCursor<'a> {
    reader: IndexReader<'a>,
    next_record: Option<Record>,
    /// The frames of the current file that have been read, and reach past the ranges that were resolved so far.
    pending_frames: Vec<Arc<Frame>>,
}

impl<'a> LayerCursor<'a> {
    fn open(files: &'a StoredFiles<'a>, index: &IndexRef, first_path: &RelPath) -> Result<Self> {
        let mut reader = IndexReader::open(files, index)?;
        reader.skip_towards(first_path);
        let next_record = reader.next_record()?;
        Ok(Self { reader, next_record, pending_frames: Vec::new() })
    }

    /// Skips what is left of the current file, and takes the entry after it.
    fn next_entry(&mut self) -> Result<Option<Entry>> {
        self.pending_frames.clear();
        self.skip_while(|record| matches!(record, Record::Frame(_)))?;
        self.take_entry_if(|_| true)
    }

    /// Skips all that comes before `path`, and takes the entry of that path if the layer has one.
    fn seek_entry(&mut self, path: &RelPath) -> Result<Option<Entry>> {
        self.pending_frames.clear();
        self.reader.skip_towards(path);
        self.skip_while(|record| match record {
            Record::Frame(_) => true,
            Record::Entry(entry) => entry.path < *path,
        })?;
        self.take_entry_if(|entry| entry.path == *path)
    }

    /// Adds the current file's frames that start before the offset `end` to the pending ones.
    fn read_frames_starting_before(&mut self, end: u64) -> Result<()> {
        let starts_before = |record: &Record| matches!(record, Record::Frame(frame) if frame.first_offset() < end);
        while let Some(Record::Frame(frame)) = self.take_if(starts_before)? {
            self.pending_frames.push(Arc::new(frame));
        }
        Ok(())
    }

    fn skip_while(&mut self, is_skipped: impl Fn(&Record) -> bool) -> Result<()> {
        while self.take_if(&is_skipped)?.is_some() {}
        Ok(())
    }

    fn take_entry_if(&mut self, is_wanted: impl Fn(&Entry) -> bool) -> Result<Option<Entry>> {
        match self.take_if(|record| matches!(record, Record::Entry(entry) if is_wanted(entry)))? {
            Some(Record::Entry(entry)) => Ok(Some(entry)),
            _ => Ok(None),
        }
    }

    /// Takes the next record if there is one and it is wanted, and otherwise stays where it is.
    fn take_if(&mut self, is_wanted: impl Fn(&Record) -> bool) -> Result<Option<Record>> {
        if !self.next_record.as_ref().is_some_and(is_wanted) {
            return Ok(None);
        }
        let following = self.reader.next_record()?;
        Ok(std::mem::replace(&mut self.next_record, following))
    }
}
