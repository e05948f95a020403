//! Walking a backup: making its directories and links, and cutting its files into write ranges.
//!
//! A *write range* is a few megabytes of one file, which are put together in memory and written with one call. Its
//! pages come from *frames*, the compressed groups of pages that the repository stores.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use tiptoe_api::plan::RESTORE_WRITE_BYTES;

use super::deferred::{self, FILL_RECORD_PATH};
use super::restored_file::RestoredFile;
use crate::host::io::buffer::AlignedBuf;
use crate::postgres::on_disk::{control, recovery_settings};
use crate::reporting::error::{Result, damaged, unwritable};
use crate::repository::backups::reading::resolver::Resolver;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::backups::reading::wanted_frame::WantedFrame;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::Entry;
use crate::restore::destination::claim::{MARKER, STAGED_CONTROL_PATH};
use crate::restore::destination::tree::{DestinationTree, FileLocation};

pub struct WriteRange<'a> {
    pub(super) file: Arc<RestoredFile<'a>>,
    /// The offsets in the file. An empty file has one empty range, so that it is created too.
    pub range: Range<u64>,
    /// The frames to fetch, those of the oldest backup first. The pages that none of them wants are on disk already.
    pub(super) frames: Vec<WantedFrame>,
    /// If a delta restore found the whole range on disk already, this is the CRC-32C of it.
    pub(super) unchanged_crc32c: Option<u32>,
}

impl WriteRange<'_> {
    pub(super) fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    /// Returns how many of its bytes must come from the backup.
    pub fn wanted_bytes(&self) -> u64 {
        self.frames.iter().map(WantedFrame::wanted_bytes).sum()
    }

    /// Reads what the file on disk holds in this range, and returns how many bytes that is.
    pub(super) fn read_existing(&self, buffer: &mut AlignedBuf) -> Result<usize> {
        self.file.read_existing(buffer, self.range.start, self.len())
    }
}

/// Whether an entry of the backup is never restored: the marks of an earlier restore, and the files of a cluster
/// that would send its recovery astray.
pub fn is_left_out(manifest: &Manifest, entry: &Entry) -> bool {
    if entry.has_path(MARKER) || entry.has_path(FILL_RECORD_PATH) {
        return true;
    }
    let is_cluster = manifest.postgres.is_some();
    is_cluster && recovery_settings::NOT_RESTORED.iter().any(|path| entry.has_path(path))
}

/// Adds every entry of the file `sets` to `tree`, the directories being restored into, and hands each write range of
/// each file to `emit`, in order.
pub fn walk<'a>(
    sets: &'a [StoredFiles<'a>],
    tree: &mut DestinationTree,
    mut emit: impl FnMut(WriteRange<'a>) -> Result<()>,
) -> Result<()> {
    for source in sets {
        let mut resolver = Resolver::open(source)?;
        while let Some(entry) = resolver.next_entry()? {
            if is_left_out(source.manifest, &entry) {
                continue;
            }
            if entry.is_file() {
                let file = add_file(source, entry, tree)?;
                emit_ranges(file, &mut resolver, &mut emit)?;
            } else {
                tree.add(&entry)?;
            }
        }
        tree.remove_leftovers()?;
    }
    Ok(())
}

/// Works as [`walk`] does on one file set, whose `entries` have been listed, but leaves each deferred file a hole.
pub fn walk_deferring<'a>(
    source: &'a StoredFiles<'a>,
    entries: &[Entry],
    tree: &mut DestinationTree,
    mut emit: impl FnMut(WriteRange<'a>) -> Result<()>,
) -> Result<()> {
    let mut resolver = Resolver::open(source)?;
    for entry in entries.iter().filter(|entry| !is_left_out(source.manifest, entry)) {
        if !entry.is_file() {
            tree.add(entry)?;
            continue;
        }
        let file = add_file(source, entry.clone(), tree)?;
        if deferred::is_deferred(source.manifest, entry) {
            deferred::create_hole(&file.path, entry).map_err(|error| unwritable(&file.path, error))?;
        } else if resolver.seek_entry(&entry.path)?.is_some() {
            emit_ranges(file, &mut resolver, &mut emit)?;
        } else {
            return Err(damaged(format_args!("the index has {} in the wrong place", entry.path)));
        }
    }
    Ok(())
}

/// Decides where in `tree` a file is written.
fn add_file<'a>(source: &'a StoredFiles<'a>, entry: Entry, tree: &mut DestinationTree) -> Result<RestoredFile<'a>> {
    let is_cluster = source.manifest.postgres.is_some();
    if is_cluster && entry.has_path(control::PATH) {
        // `pg_control` gets its real name last of all, so that PostgreSQL refuses to start on an unfinished restore.
        let path = tree.real_path(&RelPath::known(STAGED_CONTROL_PATH))?;
        return Ok(RestoredFile { source, entry, path, existed: false, writer: OnceLock::new() });
    }
    let FileLocation { path, has_reusable_file: existed } = tree.prepare_file(&entry.path)?;
    Ok(RestoredFile { source, entry, path, existed, writer: OnceLock::new() })
}

/// Emits the write ranges of `file`, which is the resolver's current entry.
fn emit_ranges<'a>(
    file: RestoredFile<'a>,
    resolver: &mut Resolver,
    emit: &mut impl FnMut(WriteRange<'a>) -> Result<()>,
) -> Result<()> {
    let ranges = file.entry.split_into_ranges(RESTORE_WRITE_BYTES);
    // The download thread that drops the last handle syncs the file, so this thread must not keep one. `repeat_n` gives
    // away the original as its last item.
    let handles = std::iter::repeat_n(Arc::new(file), ranges.len());
    for (file, range) in handles.zip(ranges) {
        let frames = resolver.resolve_range(range.clone())?;
        emit(WriteRange { file, range, frames, unchanged_crc32c: None })?;
    }
    Ok(())
}
