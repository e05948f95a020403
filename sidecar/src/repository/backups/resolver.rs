//! Resolving a chain: for each page of each file, the one frame that holds it.
//!
//! The newest layer lists the files and their lengths. A page comes from the newest layer that holds it, since a
//! backup stores every page that its parent lacks or has otherwise. All layers are read once, side by side.

use std::ops::Range;
use std::sync::Arc;

use super::index::{Index, IndexReader};
use super::stored::StoredFiles;
use crate::concurrency::pipeline;
use crate::reporting::error::{Result, damaged};
use crate::repository::REQUESTS_AT_ONCE;
use crate::repository::format::fingerprint::PAGE_BYTES;
use crate::repository::format::frame::{Frame, PageMask};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, Kind, Record};

/// A frame, and those of its pages that are wanted.
#[derive(Clone)]
pub struct Part {
    pub frame: Arc<Frame>,
    pub wanted: PageMask,
}

/// A place in one layer's index.
struct Cursor<'a> {
    reader: IndexReader<'a>,
    next: Option<Record>,
    /// The current file's frames that reach past what was asked for so far.
    open: Vec<Arc<Frame>>,
}

impl<'a> Cursor<'a> {
    fn open(files: &'a StoredFiles<'a>, index: &Index) -> Result<Self> {
        let mut reader = IndexReader::open(files, index)?;
        Ok(Self { next: reader.next_record()?, reader, open: Vec::new() })
    }

    fn take_if(&mut self, is_wanted: impl Fn(&Record) -> bool) -> Result<Option<Record>> {
        if !self.next.as_ref().is_some_and(is_wanted) {
            return Ok(None);
        }
        Ok(std::mem::replace(&mut self.next, self.reader.next_record()?))
    }

    /// Moves past the next entry, or with a `path`, past the entry of that path if there is one.
    fn take_entry(&mut self, path: Option<&RelPath>) -> Result<Option<Entry>> {
        self.open.clear();
        path.inspect(|path| self.reader.skip_towards(path));
        let is_before = |record: &Record| match record {
            Record::Frame(_) => true,
            Record::Entry(entry) => path.is_some_and(|path| entry.path < *path),
        };
        while self.take_if(is_before)?.is_some() {}
        let is_it = |record: &Record| matches!(record, Record::Entry(entry) if path.is_none_or(|p| entry.path == *p));
        Ok(match self.take_if(is_it)? {
            Some(Record::Entry(entry)) => Some(entry),
            _ => None,
        })
    }

    fn open_frames_before(&mut self, end: u64) -> Result<()> {
        let starts_before = |record: &Record| matches!(record, Record::Frame(frame) if frame.first_offset() < end);
        while let Some(Record::Frame(frame)) = self.take_if(starts_before)? {
            self.open.push(Arc::new(frame));
        }
        Ok(())
    }
}

pub struct Resolver<'a> {
    /// Newest first.
    cursors: Vec<Cursor<'a>>,
    current: Option<Entry>,
    /// How many of the cursors stand in the current file.
    depth: usize,
}

impl<'a> Resolver<'a> {
    pub fn open(files: &'a StoredFiles<'a>) -> Result<Self> {
        let cursors = pipeline::map(&files.set.layers, REQUESTS_AT_ONCE, |index| Cursor::open(files, index));
        Ok(Self { cursors: cursors.into_iter().rev().collect::<Result<_>>()?, current: None, depth: 0 })
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        self.enter(None).map(|()| self.current.clone())
    }

    /// The length of the file at `path`, or 0 if there is none. Paths come in ascending order.
    pub fn seek(&mut self, path: &RelPath) -> Result<u64> {
        if self.current.as_ref().is_none_or(|entry| entry.path != *path) {
            self.enter(Some(path))?;
        }
        Ok(self.current.as_ref().map_or(0, Entry::bytes))
    }

    fn enter(&mut self, path: Option<&RelPath>) -> Result<()> {
        (self.current, self.depth) = (self.cursors[0].take_entry(path)?, 1);
        let Some(entry) = self.current.as_ref().filter(|entry| entry.bytes() > 0) else { return Ok(()) };
        // Below a layer that lacks the file lies another file of the same name, if any.
        while let Some(cursor) = self.cursors.get_mut(self.depth)
            && cursor.take_entry(Some(&entry.path))?.is_some_and(|older| matches!(older.kind, Kind::File { .. }))
        {
            self.depth += 1;
        }
        Ok(())
    }

    /// The frames that cover `range` of the current file exactly, oldest layer first. Ranges come in ascending
    /// order, and start and end at a page's edge or the file's end.
    pub fn parts(&mut self, range: Range<u64>) -> Result<Vec<Part>> {
        let Some(entry) = self.current.as_ref().filter(|_| !range.is_empty()) else { return Ok(Vec::new()) };
        let mut covered = vec![false; (range.end - range.start).div_ceil(PAGE_BYTES as u64) as usize];
        let mut parts = Vec::new();
        for cursor in &mut self.cursors[..self.depth] {
            cursor.open_frames_before(range.end)?;
            for frame in cursor.open.iter().rev() {
                let mut wanted = 0;
                for (position, page) in
                    frame.pages_in(!frame.outdated).filter(|(_, page)| range.contains(&page.offset()))
                {
                    if std::mem::replace(&mut covered[(page.offset() - range.start) as usize / PAGE_BYTES], true) {
                        continue;
                    }
                    if frame.page_range(position).len() as u64 != (entry.bytes() - page.offset()).min(PAGE_BYTES as u64)
                    {
                        return Err(damaged(format_args!("the frames of {} do not fit together", entry.path)));
                    }
                    wanted |= 1 << position;
                }
                parts.extend((wanted != 0).then(|| Part { frame: frame.clone(), wanted }));
            }
            cursor.open.retain(|frame| frame.end_offset() > range.end);
        }
        if covered.contains(&false) {
            return Err(damaged(format_args!("the index lacks a part of {}", entry.path)));
        }
        parts.reverse();
        Ok(parts)
    }
}
