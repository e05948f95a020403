//! Storing only those pages of a slice of a file that the repository lacks. This runs for every page that is read.
//!
//! Pages are compared by fingerprint, a keyed hash. A page is left out if the parent (the backup that an incremental
//! builds on) has it, or a dead run (what an unfinished attempt uploaded) does. The others are compressed a few at a
//! time into frames, and the frames are appended to a pack, the object that is uploaded.

use super::known_pages::KnownPages;
use crate::reporting::error::Result;
use crate::repository::backups::writing::pack_writer::{FRAME_BYTES, PackWriter};
use crate::repository::format::encoding::fingerprint::PAGE_BYTES;
use crate::repository::format::frame::{Frame, Page};
use crate::repository::format::record::Entry;

/// Takes the pages of one slice in ascending order, and stores those that are new.
pub struct ChangedPageFilter<'a> {
    entry: &'a Entry,
    /// The number in the file of the slice's first page, which is that of the first of the `parent_fingerprints`.
    first_page_number: u64,
    parent_fingerprints: &'a [u64],
    /// Every page of these frames counts as outdated until it has been seen again in the file.
    dead_run_frames: Vec<Frame>,
    /// The pages of `dead_run_frames`, sorted.
    dead_run_pages: Vec<DeadRunPage>,
    /// Single pages compress badly, so new pages wait here, with their bytes, until they fill a frame.
    pending_pages: Vec<Page>,
    pending_bytes: Vec<u8>,
    new_frames: Vec<Frame>,
}

/// What must be equal for a stored page to stand in for one that was read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PageVersion {
    number: u32,
    fingerprint: u64,
}

impl From<Page> for PageVersion {
    fn from(page: Page) -> Self {
        Self { number: page.number, fingerprint: page.fingerprint }
    }
}

/// A page that a dead run has stored. These sort by version first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DeadRunPage {
    version: PageVersion,
    /// Its frame's position in `dead_run_frames`.
    frame_index: usize,
    position_in_frame: usize,
}

/// The frames that hold a slice's changed pages.
pub struct SliceFrames {
    /// Their index records. They are encoded here, so that the one thread that writes the index only appends them.
    pub records: Vec<u8>,
    /// Those among them that were taken over from dead runs.
    pub resumed: Vec<ResumedFrame>,
}

pub struct ResumedFrame {
    /// The position of its dead run among the backup's runs.
    pub run_position: u16,
    pub stored_bytes: u32,
}

impl<'a> ChangedPageFilter<'a> {
    /// Starts on the slice that begins at `slice_offset` of the file.
    pub fn new(entry: &'a Entry, slice_offset: u64, known: &'a KnownPages) -> Self {
        let mut dead_run_frames = known.dead_run_frames.clone();
        for frame in &mut dead_run_frames {
            frame.outdated = frame.all_pages();
        }
        Self {
            entry,
            first_page_number: slice_offset / PAGE_BYTES as u64,
            parent_fingerprints: &known.parent_fingerprints,
            dead_run_pages: sorted_pages_of(&dead_run_frames),
            dead_run_frames,
            pending_pages: Vec::new(),
            pending_bytes: Vec::new(),
            new_frames: Vec::new(),
        }
    }

    /// Takes up to a frame's worth of consecutive pages, which lie at `offset` of the file.
    pub fn add(&mut self, pack: &mut PackWriter, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut new_pages = pack.pages_of(offset, bytes);
        new_pages.retain(|page| !self.is_in_parent(*page) && !self.reuse_from_dead_run(*page));

        // A whole frame of new pages is compressed straight from the read buffer, with no copy.
        if new_pages.len() * PAGE_BYTES == FRAME_BYTES {
            let frame = pack.append(self.entry, new_pages, bytes)?;
            self.new_frames.push(frame);
            return Ok(());
        }
        for page in new_pages {
            // A file's last page may be short.
            let start = (page.offset() - offset) as usize;
            let end = bytes.len().min(start + PAGE_BYTES);
            self.pending_pages.push(page);
            self.pending_bytes.extend_from_slice(&bytes[start..end]);
            if self.pending_bytes.len() == FRAME_BYTES {
                self.store_pending_pages(pack)?;
            }
        }
        Ok(())
    }

    fn is_in_parent(&self, page: Page) -> bool {
        let page_in_slice = u64::from(page.number) - self.first_page_number;
        self.parent_fingerprints.get(page_in_slice as usize) == Some(&page.fingerprint)
    }

    /// If a dead run has stored this very page, marks that copy as current. Returns whether there was one.
    fn reuse_from_dead_run(&mut self, page: Page) -> bool {
        let version = PageVersion::from(page);
        let first_match = self.dead_run_pages.partition_point(|stored| stored.version < version);
        let Some(stored) = self.dead_run_pages.get(first_match) else { return false };
        if stored.version != version {
            return false;
        }
        self.dead_run_frames[stored.frame_index].outdated &= !(1 << stored.position_in_frame);
        true
    }

    fn store_pending_pages(&mut self, pack: &mut PackWriter) -> Result<()> {
        if self.pending_pages.is_empty() {
            return Ok(());
        }
        let pages = std::mem::take(&mut self.pending_pages);
        let frame = pack.append(self.entry, pages, &self.pending_bytes)?;
        self.new_frames.push(frame);
        self.pending_bytes.clear();
        Ok(())
    }

    /// Stores the pages that still wait, and lists the new frames together with those of dead runs that are of use.
    pub fn finish(mut self, pack: &mut PackWriter) -> Result<SliceFrames> {
        self.store_pending_pages(pack)?;

        let mut reused_frames = self.dead_run_frames;
        reused_frames.retain(|frame| frame.outdated != frame.all_pages());
        let resumed = reused_frames
            .iter()
            .map(|frame| ResumedFrame { run_position: frame.pack.run, stored_bytes: frame.stored_bytes })
            .collect();

        let mut frames = self.new_frames;
        frames.append(&mut reused_frames);
        frames.sort_by_key(Frame::first_offset);
        let mut records = Vec::new();
        for frame in &frames {
            frame.encode(&mut records);
        }
        Ok(SliceFrames { records, resumed })
    }
}

fn sorted_pages_of(frames: &[Frame]) -> Vec<DeadRunPage> {
    let mut pages = Vec::new();
    for (frame_index, frame) in frames.iter().enumerate() {
        pages.reserve(frame.pages.len());
        for (position_in_frame, page) in frame.pages.iter().enumerate() {
            pages.push(DeadRunPage { version: PageVersion::from(*page), frame_index, position_in_frame });
        }
    }
    pages.sort_unstable();
    pages
}
