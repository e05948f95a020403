//! Streaming a backup's files into a tar.
//!
//! One thread walks the backup and cuts each entry into ranges, a few threads fetch the ranges, and the caller's thread
//! writes them in order. `pg_control` goes last, so that PostgreSQL refuses to start on a stream that was cut short.

use std::io::{self, Write};
use std::marker::PhantomData;
use std::ops::Range;

use tiptoe_api::plan::RESTORE_WRITE_BYTES;

use super::tar_writer::{TarWriter, tar_write_failure};
use crate::concurrency::pipeline::{self, Abort, Submitter, Worker};
use crate::postgres::on_disk::control;
use crate::postgres::on_disk::recovery_settings::{self, ArchiveMode};
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::backups::reading::resolver::Resolver;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::backups::reading::wanted_frame::WantedFrame;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::record::Entry;
use crate::restore::files::write_ranges::is_left_out;

const FETCH_THREADS: usize = 4;

/// Writes the backup to `out` as a tar.
pub fn export(repository: &Repository, manifest: &Manifest, out: impl Write) -> Result<()> {
    let sets = repository.open_file_sets(manifest)?;
    let mut output =
        ExportOutput { tar: TarWriter::new(out), is_cluster: manifest.postgres.is_some(), control_file: None };
    let fetchers = (0..FETCH_THREADS).map(|_| EntryRangeFetcher { task_lifetime: PhantomData }).collect();
    pipeline::run(
        "export",
        &Abort::default(),
        fetchers,
        |queue| submit_ranges(&sets, queue),
        |contents| output.write(contents).map_err(tar_write_failure),
    )?;
    output.finish().map_err(tar_write_failure)
}

/// A range of one entry that is still to be fetched. An entry without contents has one empty range.
struct EntryRange<'a> {
    source: &'a StoredFiles<'a>,
    entry: Entry,
    range: Range<u64>,
    /// The stored groups of pages that hold the range.
    frames: Vec<WantedFrame>,
}

/// The bytes of an [`EntryRange`].
struct EntryContents {
    entry: Entry,
    range: Range<u64>,
    bytes: Vec<u8>,
}

/// Walks the backup's file sets, and submits every range of every entry that a restore would write.
fn submit_ranges<'a>(sets: &'a [StoredFiles<'a>], queue: &Submitter<EntryRangeFetcher<'a>>) -> Result<()> {
    for source in sets {
        let mut resolver = Resolver::open(source)?;
        while let Some(entry) = resolver.next_entry()? {
            if is_left_out(source.manifest, &entry) {
                continue;
            }
            for range in entry.split_into_ranges(RESTORE_WRITE_BYTES) {
                let frames = resolver.resolve_range(range.clone())?;
                queue.submit(EntryRange { source, entry: entry.clone(), range, frames })?;
            }
        }
    }
    Ok(())
}

/// One thread that fetches and checks ranges.
struct EntryRangeFetcher<'a> {
    /// A worker's task type can name only the lifetimes that the worker has.
    task_lifetime: PhantomData<EntryRange<'a>>,
}

impl<'a> Worker for EntryRangeFetcher<'a> {
    type Task = EntryRange<'a>;
    type Output = EntryContents;

    fn process(&mut self, task: EntryRange<'a>) -> Result<EntryContents> {
        let EntryRange { source, entry, range, frames } = task;
        let bytes = source.read_resolved(&entry.path, &range, &frames)?;
        Ok(EntryContents { entry, range, bytes })
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

/// Writes fetched ranges to the tar, with the changes that a cluster needs in order to start in another place.
struct ExportOutput<W> {
    tar: TarWriter<W>,
    is_cluster: bool,
    /// `pg_control` waits here until all else is written.
    control_file: Option<EntryContents>,
}

impl<W: Write> ExportOutput<W> {
    fn write(&mut self, contents: EntryContents) -> io::Result<()> {
        let is_whole_entry = contents.range == (0..contents.entry.bytes());
        if self.is_cluster && is_whole_entry {
            self.write_cluster_entry(contents)
        } else {
            self.tar.write_range(&contents.entry, contents.range, &contents.bytes)
        }
    }

    /// Writes a whole entry of a cluster. It holds back `pg_control`, and edits the settings so that the copy neither
    /// archives WAL nor uses the original's data directory.
    fn write_cluster_entry(&mut self, contents: EntryContents) -> io::Result<()> {
        if contents.entry.has_path(control::PATH) {
            self.control_file = Some(contents);
            return Ok(());
        }
        let EntryContents { entry, range, bytes } = contents;
        if entry.has_path(recovery_settings::AUTO_CONF_PATH) {
            let edited = recovery_settings::auto_conf_without_ties(&bytes, ArchiveMode::Off);
            self.tar.write_file(&entry, &edited)
        } else if entry.has_path(recovery_settings::CONF_PATH) {
            let edited = recovery_settings::without_data_directory(&bytes).unwrap_or(bytes);
            self.tar.write_file(&entry, &edited)
        } else {
            self.tar.write_range(&entry, range, &bytes)
        }
    }

    fn finish(mut self) -> io::Result<()> {
        if let Some(control_file) = &self.control_file {
            self.tar.write_file(&control_file.entry, &control_file.bytes)?;
        }
        self.tar.finish()
    }
}
