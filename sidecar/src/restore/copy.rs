//! Running the threads that copy a backup's files into the destination.
//!
//! One thread reads the indexes, which list the files. It makes the directories, cuts each file into ranges that are
//! written whole, and groups those into tasks. In a delta restore, other threads first drop the pages that the
//! destination already holds. The download threads then fetch, check and write each task.
//!
//! Nothing is read from the repository here but the backup's own objects, so any damage that is met is the backup's.

use super::destination::tree::DestinationTree;
use super::failure::{RestoreFailure, RestoreResult};
use super::files::compare::DeltaComparer;
use super::files::download::{Downloader, WrittenRange};
use super::files::download_tasks::{DownloadPlanner, DownloadTask};
use super::files::parallelism::RestoreParallelism;
use super::files::write_ranges::{self, WriteRange};
use super::request::{RestoreMode, RestoreRequest};
use super::startup::backup_manifest::BackupManifestRecorder;
use crate::concurrency::pipeline::{self, Abort, Submitter};
use crate::reporting::error::Result;
use crate::reporting::observer::Observer;
use crate::repository::backups::reading::pack_range::GAP_BYTES;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::record::Entry;

/// The copying of one backup's files.
pub struct FileCopy<'a> {
    /// The data directory's files and, for an online backup, its own WAL and its control files.
    pub file_sets: &'a [StoredFiles<'a>],
    pub request: &'a RestoreRequest,
    /// If the contents of most data files are to be left for later, these are the entries of the first file set.
    pub entries_to_defer: Option<&'a [Entry]>,
}

/// How much a copy has done, or would do.
#[derive(Clone, Copy, Default)]
pub struct RestoredTotals {
    pub files: u64,
    pub written_bytes: u64,
    pub fetched_bytes: u64,
}

impl<'a> FileCopy<'a> {
    /// For a dry run: plans every download, and starts none.
    pub fn count(&self, tree: &mut DestinationTree) -> RestoreResult<RestoredTotals> {
        self.plan_downloads(tree, |_task| Ok(())).map_err(RestoreFailure::while_reading_backup)
    }

    /// Writes and syncs every file. `recorder` is told of each written range, in the order of the indexes.
    pub fn write(
        &self,
        tree: &mut DestinationTree,
        mut recorder: Option<&mut BackupManifestRecorder>,
        observer: &'a dyn Observer,
    ) -> RestoreResult<RestoredTotals> {
        let threads = RestoreParallelism::for_this_process(self.request.downloads).downloads;
        let downloaders = (0..threads).map(|_| Downloader::new(observer)).collect();
        let mut totals = RestoredTotals::default();
        let submit_tasks = |queue: &Submitter<Downloader<'a>>| {
            totals = self.plan_downloads(tree, |task| queue.submit(task))?;
            Ok(())
        };
        let record = |written: Vec<WrittenRange>| match &mut recorder {
            Some(recorder) => recorder.record(&written),
            None => Ok(()),
        };
        pipeline::run("download", &Abort::default(), downloaders, submit_tasks, record)
            .map_err(RestoreFailure::while_reading_backup)?;
        Ok(totals)
    }

    /// Reads the indexes, makes the directories, and gives `submit` the work on the files.
    fn plan_downloads(
        &self,
        tree: &mut DestinationTree,
        submit: impl FnMut(DownloadTask<'a>) -> Result<()>,
    ) -> Result<RestoredTotals> {
        let parallelism = RestoreParallelism::for_this_process(self.request.downloads);
        // A fresh restore fetches small unwanted gaps to save requests. A delta restore fetches only what it lacks.
        let max_gap_bytes = match self.request.mode {
            RestoreMode::Fresh => GAP_BYTES,
            RestoreMode::Delta => 0,
        };
        let mut grouper = DownloadPlanner::new(max_gap_bytes, parallelism.files_per_task, submit);
        let mut totals = RestoredTotals::default();
        let add_range = |write_range: WriteRange<'a>| {
            totals.count_range(&write_range);
            grouper.add(write_range)
        };
        match self.request.mode {
            RestoreMode::Fresh => self.walk(tree, add_range)?,
            RestoreMode::Delta => self.walk_and_compare(tree, parallelism.downloads, add_range)?,
        }
        totals.fetched_bytes = grouper.finish()?;
        Ok(totals)
    }

    /// Gives `consume` each range of each file that is not deferred.
    fn walk(&self, tree: &mut DestinationTree, mut consume: impl FnMut(WriteRange<'a>) -> Result<()>) -> Result<()> {
        let Some(entries) = self.entries_to_defer else {
            return write_ranges::walk(self.file_sets, tree, consume);
        };
        let (data, others) = self.file_sets.split_first().expect("every backup has a file set");
        write_ranges::walk_deferring(data, entries, tree, &mut consume)?;
        write_ranges::walk(others, tree, consume)
    }

    /// Gives `consume` each range of each file, without the pages that the destination already holds.
    fn walk_and_compare(
        &self,
        tree: &mut DestinationTree,
        threads: u32,
        consume: impl FnMut(WriteRange<'a>) -> Result<()>,
    ) -> Result<()> {
        let comparers = (0..threads).map(|_| DeltaComparer::default()).collect();
        let submit_ranges = |queue: &Submitter<DeltaComparer<'a>>| {
            write_ranges::walk(self.file_sets, tree, |write_range| queue.submit(write_range))
        };
        pipeline::run("compare", &Abort::default(), comparers, submit_ranges, consume)
    }
}

impl RestoredTotals {
    fn count_range(&mut self, write_range: &WriteRange) {
        let is_first_of_its_file = write_range.range.start == 0;
        if is_first_of_its_file {
            self.files += 1;
        }
        self.written_bytes += write_range.wanted_bytes();
    }
}
