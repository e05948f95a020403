//! Storing only those pages of a piece that neither the parent nor a dead run holds.

use super::baseline::Known;
use crate::reporting::error::Result;
use crate::repository::backups::pack::{FRAME_BYTES, PackWriter};
use crate::repository::format::fingerprint::PAGE_BYTES;
use crate::repository::format::frame::{Frame, Page};
use crate::repository::format::record::Entry;

pub struct Sieve<'a> {
    entry: &'a Entry,
    first_page: u64,
    inherited: &'a [u64],
    /// Every page of these counts as outdated until it has been seen again.
    salvaged: Vec<Frame>,
    /// Sorted: a page's number and fingerprint, and its frame and position in `salvaged`.
    offers: Vec<((u32, u64), usize, usize)>,
    /// Single pages compress badly, so they wait here for a frame's worth.
    waiting: (Vec<Page>, Vec<u8>),
    frames: Vec<Frame>,
}

pub struct Sifted {
    /// Encoded here, so that the one thread that writes the index has only to append them.
    pub records: Vec<u8>,
    /// The run and the stored length of each frame that was taken over.
    pub resumed: Vec<(u16, u32)>,
}

impl<'a> Sieve<'a> {
    pub fn new(entry: &'a Entry, offset: u64, known: &'a Known) -> Self {
        let salvaged: Vec<_> =
            known.salvaged.iter().map(|it| Frame { outdated: it.all_pages(), ..it.clone() }).collect();
        let mut offers = Vec::new();
        for (frame, at) in salvaged.iter().zip(0..) {
            offers.extend(frame.pages.iter().zip(0..).map(|(page, n)| ((page.number, page.fingerprint), at, n)));
        }
        offers.sort_unstable();
        let (first_page, (waiting, frames)) = (offset / PAGE_BYTES as u64, Default::default());
        Self { entry, first_page, inherited: &known.inherited, salvaged, offers, waiting, frames }
    }

    /// Takes up to a frame's worth of consecutive pages. Calls come in ascending order.
    pub fn add(&mut self, pack: &mut PackWriter, offset: u64, raw: &[u8]) -> Result<()> {
        let mut new = pack.pages_of(offset, raw);
        new.retain(|page| !self.is_stored(*page));
        if new.len() * PAGE_BYTES == FRAME_BYTES {
            self.frames.push(pack.append(self.entry, new, raw)?);
            return Ok(());
        }
        for page in new {
            let bytes = &raw[(page.offset() - offset) as usize..];
            self.waiting.0.push(page);
            self.waiting.1.extend_from_slice(&bytes[..bytes.len().min(PAGE_BYTES)]);
            if self.waiting.1.len() == FRAME_BYTES {
                self.flush(pack)?;
            }
        }
        Ok(())
    }

    fn is_stored(&mut self, page: Page) -> bool {
        if self.inherited.get((u64::from(page.number) - self.first_page) as usize) == Some(&page.fingerprint) {
            return true;
        }
        let key = (page.number, page.fingerprint);
        let offer = self.offers.get(self.offers.partition_point(|offer| offer.0 < key)).filter(|offer| offer.0 == key);
        offer.map(|(_, frame, position)| self.salvaged[*frame].outdated &= !(1 << position)).is_some()
    }

    fn flush(&mut self, pack: &mut PackWriter) -> Result<()> {
        if !self.waiting.0.is_empty() {
            self.frames.push(pack.append(self.entry, std::mem::take(&mut self.waiting.0), &self.waiting.1)?);
            self.waiting.1.clear();
        }
        Ok(())
    }

    pub fn finish(mut self, pack: &mut PackWriter) -> Result<Sifted> {
        self.flush(pack)?;
        self.salvaged.retain(|frame| frame.outdated != frame.all_pages());
        let resumed = self.salvaged.iter().map(|frame| (frame.pack.run, frame.stored_bytes)).collect();
        self.frames.append(&mut self.salvaged);
        self.frames.sort_by_key(Frame::first_offset);
        let mut records = Vec::new();
        self.frames.iter().for_each(|frame| frame.encode(&mut records));
        Ok(Sifted { records, resumed })
    }
}
