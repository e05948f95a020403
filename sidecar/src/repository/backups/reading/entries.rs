//! Listing a backup's entries (its files, directories and links) without resolving any file's pages.
//!
//! The newest index lists them all. It is stored in *segments*, which are fetched several at a time.

use super::index_reader::load_root;
use super::stored_files::StoredFiles;
use crate::concurrency::pipeline;
use crate::reporting::error::{Result, damaged};
use crate::repository::REQUESTS_AT_ONCE;
use crate::repository::format::index::IndexObject;
use crate::repository::format::record::{Entry, Record};

impl StoredFiles<'_> {
    /// Returns every entry, in the order of their paths.
    pub fn list_entries(&self) -> Result<Vec<Entry>> {
        let index = self.set.layers.last().ok_or_else(|| damaged("a backup has no index"))?;
        let rows = Vec::from(load_root(self, index)?);
        let mut entries: Vec<Entry> = Vec::new();
        for of_segment in pipeline::map(&rows, REQUESTS_AT_ONCE, |row| self.entries_in(index.run, row.segment)) {
            entries.extend(of_segment?);
        }
        // A segment that continues a file repeats its entry.
        entries.dedup();
        if !entries.is_sorted_by(|earlier, later| earlier.path < later.path) {
            return Err(damaged("an index is out of order"));
        }
        Ok(entries)
    }

    fn entries_in(&self, run_position: u16, segment: IndexObject) -> Result<Vec<Entry>> {
        let raw = self.load_index_object(run_position, segment)?;
        let mut rest = raw.as_slice();
        let mut entries = Vec::new();
        while !rest.is_empty() {
            match Record::decode(&mut rest).ok_or_else(|| damaged("an index record is malformed"))? {
                Record::Entry(entry) => entries.push(entry),
                Record::Frame(_) => {}
            }
        }
        Ok(entries)
    }
}
