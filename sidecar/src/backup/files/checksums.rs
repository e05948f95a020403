//! Telling corrupt pages from pages that were read while PostgreSQL was writing them.
//!
//! A page that fails its checksum is read again, and the good copy takes its place. One that keeps
//! failing is looked at once more when the backup ends: if the server has since rewritten or
//! removed it, WAL replay overwrites our copy. Otherwise it is corrupt.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use crate::host::io::buffer::AlignedBuf;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::Control;
use crate::postgres::on_disk::{files, page};
use crate::repository::format::manifest::{CorruptPage, Corruption};
use crate::repository::format::path::RelPath;
use crate::source::Source;

/// Past this many the damage is beyond doubt, so pages are only counted.
const MAX_SUSPECTS: usize = 100;
const REREAD_DELAYS_MS: [u64; 6] = [0, 1, 4, 16, 64, 128];
/// PostgreSQL's largest block.
pub const WINDOW_BYTES: usize = 32 * 1024;

struct Suspect {
    path: RelPath,
    offset: u64,
    block: u32,
}

pub struct PageChecks<'a> {
    control: &'a Control,
    /// A torn page is being written this moment, which is no time for a direct read.
    spares_writers: bool,
    /// Locked only when a page fails.
    suspects: Mutex<(Vec<Suspect>, u64)>,
}

impl<'a> PageChecks<'a> {
    /// `None` where the source has no checksums.
    pub fn new(source: &'a Source, spares_writers: bool) -> Option<Self> {
        let control = &source.cluster.as_ref()?.control;
        control.page_checksums.then(|| Self { control, spares_writers, suspects: Mutex::default() })
    }

    /// The block number of the file's first page, if its pages carry checksums.
    pub fn first_block(&self, path: &RelPath) -> Option<u32> {
        let segment = files::checksummed_segment(path.parent(), path.name().as_encoded_bytes())?;
        segment.checked_mul(self.control.blocks_per_segment)
    }

    /// Checks `pages`, which were read from `offset`, and mends torn ones in place.
    pub fn check(
        &self,
        path: &RelPath,
        file: &FileReader,
        first_block: u32,
        offset: u64,
        pages: &mut [u8],
    ) -> io::Result<()> {
        let block_bytes = self.control.block_bytes;
        for (page, offset) in pages.chunks_exact_mut(block_bytes).zip((offset..).step_by(block_bytes)) {
            let block = first_block.wrapping_add((offset / block_bytes as u64) as u32);
            if page::is_intact(page, block) {
                continue;
            }
            let patient = self.lock().0.len() < MAX_SUSPECTS;
            if !self.reread(file, offset, block, page, if patient { &REREAD_DELAYS_MS } else { &[0] })? {
                let (listed, unlisted) = &mut *self.lock();
                match listed.len() {
                    MAX_SUSPECTS => *unlisted += 1,
                    _ => listed.push(Suspect { path: path.clone(), offset, block }),
                }
            }
        }
        Ok(())
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, (Vec<Suspect>, u64)> {
        self.suspects.lock().expect("no panic holds this lock")
    }

    /// Call before stopping the backup, so that any rewrite seen here is in its WAL.
    pub fn verdict(&self, source: &Source, method: ReadMethod, start: Option<Lsn>) -> Corruption {
        let (listed, unlisted) = std::mem::take(&mut *self.lock());
        let is_repaired = |suspect: &Suspect| {
            let mut page = vec![0; self.control.block_bytes];
            let intact = source.dir.follow(String::from_utf8_lossy(suspect.path.parent()).as_ref()).and_then(|dir| {
                let file = FileReader::open(&dir, suspect.path.name(), method)?;
                self.reread(&file, suspect.offset, suspect.block, &mut page, &REREAD_DELAYS_MS[..3])
            });
            start.is_some_and(|start| match intact {
                Ok(intact) => intact && (page::is_new(&page) || page::lsn(&page) >= start),
                Err(error) => error.kind() == io::ErrorKind::NotFound,
            })
        };
        let corrupt = listed.iter().filter(|suspect| !is_repaired(suspect));
        let mut examples: Vec<_> = corrupt.map(|s| CorruptPage { path: s.path.to_string(), block: s.block }).collect();
        examples.sort();
        Corruption { pages: examples.len() as u64 + unlisted, examples }
    }

    /// Whether an intact copy turned up, which is then in `page`. Past the end of the file, that is zeros.
    fn reread(
        &self,
        file: &FileReader,
        offset: u64,
        block: u32,
        page: &mut [u8],
        delays_ms: &[u64],
    ) -> io::Result<bool> {
        let mut window = AlignedBuf::new(WINDOW_BYTES);
        let skip = (offset % WINDOW_BYTES as u64) as usize;
        for delay in delays_ms {
            std::thread::sleep(Duration::from_millis(*delay));
            let read = if self.spares_writers { FileReader::read_beside_writers } else { FileReader::read_at };
            let count = read(file, &mut window, offset - skip as u64, skip + page.len())?;
            window[count..].fill(0);
            let fresh = &window[skip..][..page.len()];
            if page::is_intact(fresh, block) {
                page.copy_from_slice(fresh);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
