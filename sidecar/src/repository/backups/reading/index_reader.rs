//! Reading the records of one index in order.
//!
//! An index lists each *entry* (a file, directory or link), followed by the *frames* that hold its pages. It is stored
//! as *segments*, and a *root* with a row for each. The reader holds one segment at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use super::stored_files::StoredFiles;
use crate::reporting::error::{Result, damaged};
use crate::repository::format::index::{IndexRef, RootRow};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::Record;

pub struct IndexReader<'a> {
    files: &'a StoredFiles<'a>,
    /// The position of the run that holds the index's objects.
    run_position: u16,
    unloaded_segments: VecDeque<RootRow>,
    /// The raw bytes of the current segment.
    segment: Arc<Vec<u8>>,
    /// How many of those bytes have been read or skipped.
    consumed_bytes: usize,
    last_path: Option<RelPath>,
}

/// Returns a row for each segment of the index.
pub(super) fn load_root(files: &StoredFiles, index: &IndexRef) -> Result<VecDeque<RootRow>> {
    let root = files.load_index_object(index.run, index.root)?;
    let mut input = root.as_slice();
    let mut rows = VecDeque::new();
    while !input.is_empty() {
        rows.push_back(RootRow::decode(&mut input).ok_or_else(|| damaged("an index root is malformed"))?);
    }
    Ok(rows)
}

impl<'a> IndexReader<'a> {
    /// Loads the root, and no segment yet.
    pub fn open(files: &'a StoredFiles<'a>, index: &IndexRef) -> Result<Self> {
        Ok(Self {
            files,
            run_position: index.run,
            unloaded_segments: load_root(files, index)?,
            segment: Arc::default(),
            consumed_bytes: 0,
            last_path: None,
        })
    }

    /// Drops, unread, segments that hold nothing from `path` on. Some earlier records may still follow.
    pub fn skip_towards(&mut self, path: &RelPath) {
        // A segment ends before `path` if the one after it starts before `path`.
        while self.unloaded_segments.get(1).is_some_and(|following| following.start.path < *path) {
            self.unloaded_segments.pop_front();
            self.skip_rest_of_segment();
        }
    }

    /// Gives each entry once, in order, followed by its frames, and `None` at the end. It may be called again after an
    /// error, and goes on after the damage.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        loop {
            while self.consumed_bytes == self.segment.len() {
                let Some(row) = self.unloaded_segments.pop_front() else {
                    return Ok(None);
                };
                self.segment = self.files.load_index_object(self.run_position, row.segment)?;
                self.consumed_bytes = 0;
            }
            let is_first_in_segment = self.consumed_bytes == 0;
            let record = self.decode_record()?;
            if let Record::Entry(entry) = &record
                && let Some(last_path) = self.last_path.replace(entry.path.clone())
            {
                // A segment that continues a file repeats its entry.
                if is_first_in_segment && last_path == entry.path {
                    continue;
                }
                if last_path >= entry.path {
                    return Err(damaged(format_args!("{last_path} is out of order")));
                }
            }
            return Ok(Some(record));
        }
    }

    /// Takes the next record of the current segment.
    fn decode_record(&mut self) -> Result<Record> {
        let mut input = &self.segment[self.consumed_bytes..];
        let Some(record) = Record::decode(&mut input) else {
            // There is no telling where the next record starts.
            self.skip_rest_of_segment();
            return Err(damaged("an index record is malformed"));
        };
        self.consumed_bytes = self.segment.len() - input.len();
        Ok(record)
    }

    fn skip_rest_of_segment(&mut self) {
        self.consumed_bytes = self.segment.len();
    }
}
