//! The record that says which pages of a file a frame holds, and where it is stored.

use bytes::{Buf, BufMut};

use super::cipher::{Slot, TAG_BYTES};
use super::codec::Codec;
use super::fingerprint::PAGE_BYTES;

pub const MAX_FRAME_BYTES: usize = 1 << 20;

pub(crate) const CONSECUTIVE: u8 = 16;
pub(crate) const SCATTERED: u8 = 17;

/// One bit for each page of a frame, the first page in the lowest.
pub type PageMask = u128;
const _: () = assert!(MAX_FRAME_BYTES / PAGE_BYTES <= PageMask::BITS as usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page {
    pub number: u32,
    pub fingerprint: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pack {
    /// A position in the file set's `runs`.
    pub run: u16,
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub pack: Pack,
    pub pack_offset: u32,
    pub stored_bytes: u32,
    pub codec: Codec,
    pub raw_bytes: u32,
    /// At least one, in ascending order. Only the last may be short.
    pub pages: Vec<Page>,
    /// Of a frame that was taken over from a dead run: the pages that had changed since.
    pub outdated: PageMask,
}

impl Page {
    pub fn offset(self) -> u64 {
        u64::from(self.number) * PAGE_BYTES as u64
    }
}

impl Frame {
    pub fn first_offset(&self) -> u64 {
        self.pages[0].offset()
    }

    /// In the file, just past its last page.
    pub fn end_offset(&self) -> u64 {
        let last = self.pages.len() - 1;
        self.pages[last].offset() + self.page_range(last).len() as u64
    }

    /// Where its `position`th page lies in the raw bytes.
    pub fn page_range(&self, position: usize) -> std::ops::Range<usize> {
        position * PAGE_BYTES..((position + 1) * PAGE_BYTES).min(self.raw_bytes as usize)
    }

    pub fn is_consecutive(&self) -> bool {
        self.end_offset() - self.first_offset() == u64::from(self.raw_bytes)
    }

    pub fn all_pages(&self) -> PageMask {
        PageMask::MAX >> (PageMask::BITS as usize - self.pages.len())
    }

    /// The pages in `mask`, each with its position.
    pub fn pages_in(&self, mask: PageMask) -> impl Iterator<Item = (usize, Page)> + '_ {
        self.pages.iter().copied().enumerate().filter(move |(position, _)| mask >> position & 1 == 1)
    }

    pub fn pack_end(&self) -> u64 {
        u64::from(self.pack_offset) + u64::from(self.stored_bytes)
    }

    pub fn slot(&self) -> Slot {
        Slot { object: self.pack.number, offset: self.pack_offset }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let is_plain = self.outdated == 0 && self.is_consecutive();
        out.put_u8(if is_plain { CONSECUTIVE } else { SCATTERED });
        out.put_u16_le(self.pack.run);
        out.put_u32_le(self.pack.number);
        out.put_u32_le(self.pack_offset);
        out.put_u32_le(self.stored_bytes);
        out.put_u8(self.codec as u8);
        out.put_u32_le(self.pages[0].number);
        out.put_u32_le(self.raw_bytes);
        self.pages.iter().for_each(|page| out.put_u64_le(page.fingerprint));
        if !is_plain {
            self.pages.windows(2).for_each(|pair| out.put_u32_le(pair[1].number - pair[0].number));
            out.put_slice(&self.outdated.to_le_bytes()[..self.pages.len().div_ceil(8)]);
        }
    }

    pub(crate) fn decode(tag: u8, input: &mut &[u8]) -> Option<Self> {
        let within = |max: usize| move |bytes: &u32| (1..=max).contains(&(*bytes as usize));
        let pack = Pack { run: input.try_get_u16_le().ok()?, number: input.try_get_u32_le().ok()? };
        let pack_offset = input.try_get_u32_le().ok()?;
        let stored_bytes = input.try_get_u32_le().ok().filter(within(MAX_FRAME_BYTES + TAG_BYTES))?;
        let codec = Codec::from_byte(input.try_get_u8().ok()?)?;
        let mut number = input.try_get_u32_le().ok()?;
        let raw_bytes = input.try_get_u32_le().ok().filter(within(MAX_FRAME_BYTES))?;
        let count = (raw_bytes as usize).div_ceil(PAGE_BYTES);
        let mut pages = Vec::with_capacity(count);
        for fingerprint in input.split_off(..count * 8)?.as_chunks().0 {
            if !pages.is_empty() {
                let step = if tag == SCATTERED { input.try_get_u32_le().ok().filter(|step| *step > 0)? } else { 1 };
                number = number.checked_add(step)?;
            }
            pages.push(Page { number, fingerprint: u64::from_le_bytes(*fingerprint) });
        }
        let mut outdated = [0; 16];
        if tag == SCATTERED {
            input.try_copy_to_slice(&mut outdated[..count.div_ceil(8)]).ok()?;
        }
        Some(Self { pack, pack_offset, stored_bytes, codec, raw_bytes, pages, outdated: u128::from_le_bytes(outdated) })
    }
}
