//! The record that says which pages of a file a frame holds, and where the frame is stored.
//!
//! A *frame* is some 8 KiB pages of one file, compressed and encrypted together. Frames are stored back to back in
//! objects called *packs*, and each pack belongs to a *run*, which is one attempt at a backup. A page's *number* counts
//! from the start of its file, and its *position* from the start of its frame.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::encoding::cipher::{ObjectPosition, TAG_BYTES};
use super::encoding::codec::Codec;
use super::encoding::fingerprint::PAGE_BYTES;
use super::path::RelPath;

/// Readers refuse a frame that has more raw bytes than this.
pub const MAX_FRAME_BYTES: usize = 1 << 20;

/// A set of a frame's pages. It has one bit for each position, the first in the lowest.
pub type PageMask = u128;
const _: () = assert!(MAX_FRAME_BYTES / PAGE_BYTES <= PageMask::BITS as usize);

/// One page of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page {
    pub number: u32,
    /// The keyed hash of its raw bytes.
    pub fingerprint: u64,
}

impl Page {
    /// Returns where it starts in its file.
    pub fn offset(self) -> u64 {
        u64::from(self.number) * PAGE_BYTES as u64
    }
}

/// Identifies a pack among those of one file set (a manifest's tree of files).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PackId {
    /// The position of its run in the file set's `runs`.
    pub run: u16,
    /// Its number among the objects of that run.
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub pack: PackId,
    pub pack_offset: u32,
    pub stored_bytes: u32,
    pub codec: Codec,
    pub raw_bytes: u32,
    /// There is at least one. They ascend, may have gaps between them, and only the last may be short.
    pub pages: Vec<Page>,
    /// If the frame was taken over from a run that died, these pages had changed since, and must not be used.
    pub outdated: PageMask,
}

/// A frame together with the file that it belongs to.
pub struct FileFrame {
    pub path: RelPath,
    pub frame: Frame,
}

/// The two forms of a frame's record. The numbers are their tags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FrameLayout {
    /// The pages follow each other in the file, and none is outdated.
    Consecutive = 16,
    /// The record also holds the step from each page's number to the next, and the mask of outdated pages.
    Scattered = 17,
}

impl FrameLayout {
    pub(super) fn from_tag(tag: u8) -> Option<Self> {
        [Self::Consecutive, Self::Scattered].into_iter().find(|layout| *layout as u8 == tag)
    }
}

impl Frame {
    /// Returns the offset in the file at which its first page starts.
    pub fn first_offset(&self) -> u64 {
        self.pages[0].offset()
    }

    /// Returns the offset in the file just past its last page.
    pub fn end_offset(&self) -> u64 {
        let last = self.pages.len() - 1;
        self.pages[last].offset() + self.page_range(last).len() as u64
    }

    /// Returns where the page at `position` lies in the frame's raw bytes.
    pub fn page_range(&self, position: usize) -> Range<usize> {
        let start = position * PAGE_BYTES;
        start..(start + PAGE_BYTES).min(self.raw_bytes as usize)
    }

    /// Whether its pages follow each other in the file without a gap.
    pub fn is_consecutive(&self) -> bool {
        self.end_offset() - self.first_offset() == u64::from(self.raw_bytes)
    }

    pub fn all_pages(&self) -> PageMask {
        PageMask::MAX >> (PageMask::BITS as usize - self.pages.len())
    }

    /// Gives the pages in `mask`, each after its position, as `enumerate` would.
    pub fn pages_in(&self, mask: PageMask) -> impl Iterator<Item = (usize, Page)> + '_ {
        self.pages.iter().copied().enumerate().filter(move |(position, _)| (mask >> position) & 1 == 1)
    }

    /// Returns the offset in the pack just past its stored bytes.
    pub fn pack_end(&self) -> u64 {
        u64::from(self.pack_offset) + u64::from(self.stored_bytes)
    }

    /// Returns where it is stored in its run, which its encryption is bound to.
    pub fn object_position(&self) -> ObjectPosition {
        ObjectPosition { object: self.pack.number, offset: self.pack_offset }
    }

    /// Appends this frame's record to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let is_consecutive = self.outdated == 0 && self.is_consecutive();
        let layout = if is_consecutive { FrameLayout::Consecutive } else { FrameLayout::Scattered };
        out.put_u8(layout as u8);
        out.put_u16_le(self.pack.run);
        out.put_u32_le(self.pack.number);
        out.put_u32_le(self.pack_offset);
        out.put_u32_le(self.stored_bytes);
        out.put_u8(self.codec as u8);
        out.put_u32_le(self.pages[0].number);
        out.put_u32_le(self.raw_bytes);
        for page in &self.pages {
            out.put_u64_le(page.fingerprint);
        }
        if layout == FrameLayout::Scattered {
            for pair in self.pages.windows(2) {
                out.put_u32_le(pair[1].number - pair[0].number);
            }
            out.put_slice(&self.outdated.to_le_bytes()[..mask_bytes(self.pages.len())]);
        }
    }

    /// Takes the fields that follow the tag off the front of `input`. Returns `None` if they are malformed.
    pub(super) fn decode(layout: FrameLayout, input: &mut &[u8]) -> Option<Self> {
        let pack = PackId { run: input.try_get_u16_le().ok()?, number: input.try_get_u32_le().ok()? };
        let pack_offset = input.try_get_u32_le().ok()?;
        let stored_bytes = take_length(input, MAX_FRAME_BYTES + TAG_BYTES)?;
        let codec = Codec::from_byte(input.try_get_u8().ok()?)?;
        let first_page_number = input.try_get_u32_le().ok()?;
        let raw_bytes = take_length(input, MAX_FRAME_BYTES)?;
        let page_count = (raw_bytes as usize).div_ceil(PAGE_BYTES);
        let pages = take_pages(input, layout, first_page_number, page_count)?;
        let outdated = match layout {
            FrameLayout::Consecutive => 0,
            FrameLayout::Scattered => take_mask(input, page_count)?,
        };
        Some(Self { pack, pack_offset, stored_bytes, codec, raw_bytes, pages, outdated })
    }
}

/// Takes a u32 off the front of `input`, and refuses it unless it is from 1 to `max_bytes`.
pub(super) fn take_length(input: &mut &[u8], max_bytes: usize) -> Option<u32> {
    let length = input.try_get_u32_le().ok()?;
    (1..=max_bytes).contains(&(length as usize)).then_some(length)
}

/// Takes the fingerprints of `count` pages, and in the scattered layout the steps that come after all of them.
fn take_pages(input: &mut &[u8], layout: FrameLayout, first_number: u32, count: usize) -> Option<Vec<Page>> {
    let (fingerprints, _) = input.split_off(..count * size_of::<u64>())?.as_chunks();
    let mut pages = Vec::with_capacity(count);
    let mut number = first_number;
    for fingerprint in fingerprints {
        if !pages.is_empty() {
            let step = match layout {
                FrameLayout::Consecutive => 1,
                FrameLayout::Scattered => input.try_get_u32_le().ok().filter(|step| *step > 0)?,
            };
            number = number.checked_add(step)?;
        }
        pages.push(Page { number, fingerprint: u64::from_le_bytes(*fingerprint) });
    }
    Some(pages)
}

fn take_mask(input: &mut &[u8], page_count: usize) -> Option<PageMask> {
    let mut mask = [0; size_of::<PageMask>()];
    input.try_copy_to_slice(&mut mask[..mask_bytes(page_count)]).ok()?;
    Some(PageMask::from_le_bytes(mask))
}

/// A stored mask has only as many bytes as its frame's pages need.
fn mask_bytes(page_count: usize) -> usize {
    page_count.div_ceil(8)
}
