//! Verifying page checksums, and telling corrupt pages from pages that were read while PostgreSQL was writing them.
//!
//! A page that fails its checksum is read again, and the good copy takes its place. One that keeps failing is a
//! suspect, and is looked at once more when the backup ends. If the server has since rewritten or removed it, WAL
//! replay overwrites our copy. Otherwise it is corrupt.

use std::io::{self, ErrorKind};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tiptoe_api::plan::IoMode;

use crate::backup::context::BackupContext;
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::reader::FileReader;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::ControlFile;
use crate::postgres::on_disk::{page, relation};
use crate::repository::format::manifest::{CorruptPage, Corruption};
use crate::repository::format::path::RelPath;

/// PostgreSQL's largest block size.
pub const MAX_BLOCK_BYTES: usize = 32 * 1024;
/// Past this many suspects the damage is beyond doubt, so further pages are only counted.
const MAX_LISTED_SUSPECTS: usize = 100;

/// The pauses before each new read of a page that has failed its checksum.
const REREAD_DELAYS_MS: &[u64] = &[0, 1, 4, 16, 64, 128];
const REREAD_DELAYS_ONCE_DAMAGED_MS: &[u64] = &[0];
const REREAD_DELAYS_AT_END_MS: &[u64] = &[0, 1, 4];

/// Verifies the pages of one backup. All of its readers share it.
pub struct ChecksumVerifier<'a> {
    context: &'a BackupContext<'a>,
    control: &'a ControlFile,
    /// This is locked only when a page fails.
    suspects: Mutex<SuspectPages>,
}

/// An open file whose pages carry checksums.
pub struct ChecksummedFile<'a> {
    path: &'a RelPath,
    reader: &'a FileReader,
    /// The block number of its first page, counted from the start of the relation.
    first_block: u32,
}

#[derive(Default)]
struct SuspectPages {
    listed: Vec<SuspectPage>,
    unlisted_count: u64,
}

struct SuspectPage {
    path: RelPath,
    location: PageLocation,
}

#[derive(Clone, Copy)]
struct PageLocation {
    /// Where the page starts in its file.
    offset: u64,
    /// Its number in its relation, which is part of its checksum.
    block: u32,
}

/// The outcome of reading a page again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PageReread {
    Intact,
    StillFailing,
}

impl<'a> ChecksumVerifier<'a> {
    /// Returns `None` if the source has no page checksums, or the user has turned the check off.
    pub fn new(context: &'a BackupContext<'a>) -> Option<Self> {
        let control = &context.source.cluster.as_ref()?.control;
        if !control.page_checksums || !context.request.verifies_pages {
            return None;
        }
        Some(Self { context, control, suspects: Mutex::default() })
    }

    /// Prepares to verify the file at `path`. Returns `None` if its pages carry no checksums.
    pub fn checksummed_file<'f>(&self, path: &'f RelPath, reader: &'f FileReader) -> Option<ChecksummedFile<'f>> {
        let segment = relation::checksummed_segment(path.parent(), path.name().as_encoded_bytes())?;
        let first_block = segment.checked_mul(self.control.blocks_per_segment)?;
        Some(ChecksummedFile { path, reader, first_block })
    }

    /// Verifies `pages`, which were read from `offset` of the file, and mends torn ones in place.
    pub fn verify_and_mend(&self, file: &ChecksummedFile, offset: u64, pages: &mut [u8]) -> io::Result<()> {
        let block_bytes = self.control.block_bytes;
        let page_offsets = (offset..).step_by(block_bytes);
        for (page, offset) in pages.chunks_exact_mut(block_bytes).zip(page_offsets) {
            let block = file.first_block.wrapping_add((offset / block_bytes as u64) as u32);
            if !page::is_intact(page, block) {
                self.mend_or_suspect(file, PageLocation { offset, block }, page)?;
            }
        }
        Ok(())
    }

    /// Replaces a page that has failed its checksum with an intact copy, or else records it as a suspect.
    fn mend_or_suspect(&self, file: &ChecksummedFile, location: PageLocation, page: &mut [u8]) -> io::Result<()> {
        let is_damage_certain = self.lock_suspects().listed.len() >= MAX_LISTED_SUSPECTS;
        let delays_ms = if is_damage_certain { REREAD_DELAYS_ONCE_DAMAGED_MS } else { REREAD_DELAYS_MS };
        if self.reread(file.reader, location, page, delays_ms)? == PageReread::Intact {
            return Ok(());
        }
        let mut suspects = self.lock_suspects();
        if suspects.listed.len() < MAX_LISTED_SUSPECTS {
            suspects.listed.push(SuspectPage { path: file.path.clone(), location });
        } else {
            suspects.unlisted_count += 1;
        }
        Ok(())
    }

    fn lock_suspects(&self) -> MutexGuard<'_, SuspectPages> {
        self.suspects.lock().expect("no panic holds this lock")
    }

    /// Looks at each suspect once more, and returns those that are corrupt. `wal_start` is where an online backup's WAL
    /// begins. Call this before stopping the backup, so that any rewrite that is seen here is in its WAL.
    pub fn find_corrupt_pages(&self, wal_start: Option<Lsn>) -> Corruption {
        let suspects = std::mem::take(&mut *self.lock_suspects());
        let mut examples = Vec::new();
        for suspect in &suspects.listed {
            if !self.is_repaired_by_replay(suspect, wal_start) {
                examples.push(CorruptPage { path: suspect.path.to_string(), block: suspect.location.block });
            }
        }
        examples.sort();
        Corruption { pages: examples.len() as u64 + suspects.unlisted_count, examples }
    }

    /// Whether the server has rewritten, truncated or removed the page since `wal_start`, so that replay does the same.
    fn is_repaired_by_replay(&self, suspect: &SuspectPage, wal_start: Option<Lsn>) -> bool {
        let mut page = vec![0; self.control.block_bytes];
        let reread = self.reopen_and_reread(suspect, &mut page);
        let Some(wal_start) = wal_start else { return false };
        match reread {
            Ok(PageReread::Intact) => page::is_new(&page) || page::lsn(&page) >= wal_start,
            Ok(PageReread::StillFailing) => false,
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    fn reopen_and_reread(&self, suspect: &SuspectPage, page: &mut [u8]) -> io::Result<PageReread> {
        let dir_path = String::from_utf8_lossy(suspect.path.parent());
        let dir = self.context.source.dir.follow(dir_path.as_ref())?;
        let file = FileReader::open(&dir, suspect.path.name(), self.context.read_method)?;
        self.reread(&file, suspect.location, page, REREAD_DELAYS_AT_END_MS)
    }

    /// Reads a page again after each of the delays, until an intact copy turns up, and puts that copy in `page`. Past
    /// the end of the file the copy is zeros, which count as intact.
    fn reread(
        &self,
        file: &FileReader,
        location: PageLocation,
        page: &mut [u8],
        delays_ms: &[u64],
    ) -> io::Result<PageReread> {
        // A direct read must be aligned, which a small block is not, so the read starts at an edge of the largest.
        let mut buffer = AlignedBuf::new(MAX_BLOCK_BYTES);
        let page_start = (location.offset % MAX_BLOCK_BYTES as u64) as usize;
        let page_end = page_start + page.len();
        let read_offset = location.offset - page_start as u64;
        for delay_ms in delays_ms {
            std::thread::sleep(Duration::from_millis(*delay_ms));
            // A torn page is being written at this moment, which is no time for a direct read if there is a choice.
            let read_bytes = if self.context.request.io_mode == IoMode::Auto {
                file.read_beside_writers(&mut buffer, read_offset, page_end)?
            } else {
                file.read_at(&mut buffer, read_offset, page_end)?
            };
            buffer[read_bytes..].fill(0);
            let fresh_copy = &buffer[page_start..page_end];
            if page::is_intact(fresh_copy, location.block) {
                page.copy_from_slice(fresh_copy);
                return Ok(PageReread::Intact);
            }
        }
        Ok(PageReread::StillFailing)
    }
}
