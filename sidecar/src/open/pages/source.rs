//! Finding and fetching any pages of a backup's deferred files, in any order.
//!
//! Pages are stored in *frames*, and the backup's indexes say which. An index can only be read forwards, and takes a
//! megabyte for each gigabyte of data. So the first time that a file is wanted, its frames are resolved and written to a
//! nameless file, the *spool*, with one run of records for each *span* of 2 MiB. Memory holds only where those runs are.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::{Buf, BufMut};

use super::lock;
use super::page_set::PAGE;
use crate::reporting::error::{Result, damaged, unreadable, unwritable};
use crate::repository::backups::reading::resolver::Resolver;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::backups::reading::wanted_frame::WantedFrame;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, Record};

pub const SPAN_PAGES: u64 = 256;
const SPAN_BYTES: u64 = SPAN_PAGES * PAGE;
/// Getting to a file in the index costs more than resolving a small one, so those that follow it are resolved too.
const MAX_NEIGHBOURS: usize = 500;
const MAX_NEIGHBOUR_BYTES: u64 = 64 << 20;

pub struct PageSource {
    backup: &'static StoredFiles<'static>,
    /// These are in the order of the index. A file's position here is its number.
    files: Vec<SourceFile>,
    spool: File,
    spool_bytes: AtomicU64,
    /// The directory that holds the spool, for messages.
    spool_dir: PathBuf,
}

struct SourceFile {
    path: RelPath,
    bytes: u64,
    /// Where each span's records lie in the spool.
    spans: OnceLock<Vec<Range<u64>>>,
    /// This is held while the file is resolved, so that other threads wait for that.
    resolving: Mutex<()>,
}

/// Some pages of one span, which have passed their fingerprints.
pub struct FetchedPages {
    /// The numbers of the pages, in ascending order.
    pub numbers: Vec<u64>,
    first_offset: u64,
    bytes: Vec<u8>,
}

impl FetchedPages {
    /// The contents of consecutive pages among [`Self::numbers`]. The last page of a file may be short.
    pub fn contents(&self, pages: &Range<u64>) -> &[u8] {
        let start = (pages.start * PAGE - self.first_offset) as usize;
        let end = (pages.end * PAGE - self.first_offset) as usize;
        &self.bytes[start..end.min(self.bytes.len())]
    }
}

impl PageSource {
    /// `deferred` must be entries of `backup`, in the order of its index.
    pub fn new(backup: &'static StoredFiles<'static>, deferred: &[&Entry], spool_dir: &Path) -> Result<Self> {
        let to_file = |entry: &&Entry| SourceFile {
            path: entry.path.clone(),
            bytes: entry.bytes(),
            spans: OnceLock::new(),
            resolving: Mutex::default(),
        };
        Ok(Self {
            backup,
            files: deferred.iter().map(to_file).collect(),
            spool: tempfile::tempfile_in(spool_dir).map_err(|error| unwritable(spool_dir, error))?,
            spool_bytes: AtomicU64::new(0),
            spool_dir: spool_dir.to_owned(),
        })
    }

    /// Fetches the pages `needed` of a file, which ascend. With them come all others in `window` that their frames hold.
    /// The window must contain them, and lie within one span.
    pub fn fetch(&self, file_number: usize, needed: &[u64], window: &Range<u64>) -> Result<FetchedPages> {
        let file = &self.files[file_number];
        let mut frames = Vec::new();
        let mut numbers = Vec::new();
        for WantedFrame { frame, wanted } in self.frames_of_span(file_number, window.start / SPAN_PAGES)? {
            let in_window: Vec<_> =
                frame.pages_in(wanted).filter(|(_, page)| window.contains(&page.number.into())).collect();
            if in_window.iter().any(|(_, page)| needed.binary_search(&page.number.into()).is_ok()) {
                numbers.extend(in_window.iter().map(|(_, page)| u64::from(page.number)));
                let wanted = in_window.iter().map(|(position, _)| 1 << position).sum();
                frames.push(WantedFrame { frame, wanted });
            }
        }
        numbers.sort_unstable();
        if needed.iter().any(|page| numbers.binary_search(page).is_err()) {
            return Err(damaged(format_args!("the index lacks a part of {}", file.path)));
        }
        let range = window.start * PAGE..file.bytes.min(window.end * PAGE);
        let bytes = self.backup.read_resolved(&file.path, &range, &frames)?;
        Ok(FetchedPages { numbers, first_offset: range.start, bytes })
    }

    fn frames_of_span(&self, file_number: usize, span: u64) -> Result<Vec<WantedFrame>> {
        let place = &self.spans_of(file_number)?[span as usize];
        let mut records = vec![0; (place.end - place.start) as usize];
        self.spool.read_exact_at(&mut records, place.start).map_err(|error| unreadable(&self.spool_dir, error))?;
        let malformed = || unreadable(&self.spool_dir, std::io::Error::other("a temporary file has changed"));
        decode_frames(&records).ok_or_else(malformed)
    }

    fn spans_of(&self, file_number: usize) -> Result<&[Range<u64>]> {
        let file = &self.files[file_number];
        let _resolving = lock(&file.resolving);
        if file.spans.get().is_none() {
            let mut resolver = Resolver::open_towards(self.backup, &file.path)?;
            self.resolve(file, &mut resolver)?;
            // A neighbour that cannot be resolved fails when it is wanted itself.
            self.neighbours_after(file_number).try_for_each(|other| self.resolve(other, &mut resolver)).ok();
        }
        Ok(file.spans.get().expect("it has been resolved"))
    }

    fn neighbours_after(&self, file_number: usize) -> impl Iterator<Item = &SourceFile> {
        let mut total_bytes = 0;
        self.files[file_number + 1..].iter().take(MAX_NEIGHBOURS).take_while(move |file| {
            total_bytes += file.bytes;
            total_bytes <= MAX_NEIGHBOUR_BYTES && file.spans.get().is_none()
        })
    }

    /// Writes the frames of each of the file's spans to the spool.
    fn resolve(&self, file: &SourceFile, resolver: &mut Resolver) -> Result<()> {
        let Some(entry) = resolver.seek_entry(&file.path)? else {
            return Err(damaged(format_args!("the index has {} in the wrong place", file.path)));
        };
        let mut spans = Vec::new();
        for range in entry.split_into_ranges(SPAN_BYTES) {
            let records = encode_frames(&resolver.resolve_range(range)?);
            let start = self.spool_bytes.fetch_add(records.len() as u64, Relaxed);
            self.spool.write_all_at(&records, start).map_err(|error| unwritable(&self.spool_dir, error))?;
            spans.push(start..start + records.len() as u64);
        }
        // Another thread may have resolved it meanwhile, to the same effect.
        file.spans.set(spans).ok();
        Ok(())
    }
}

/// Each frame is its record as an index has it, and then the mask of its wanted pages.
fn encode_frames(frames: &[WantedFrame]) -> Vec<u8> {
    let mut records = Vec::new();
    for WantedFrame { frame, wanted } in frames {
        frame.encode(&mut records);
        records.put_u128_le(*wanted);
    }
    records
}

fn decode_frames(mut records: &[u8]) -> Option<Vec<WantedFrame>> {
    let mut frames = Vec::new();
    while !records.is_empty() {
        let Record::Frame(frame) = Record::decode(&mut records)? else { return None };
        frames.push(WantedFrame { frame: Arc::new(frame), wanted: records.try_get_u128_le().ok()? });
    }
    Some(frames)
}
