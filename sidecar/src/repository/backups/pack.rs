//! Packs: frames back to back, then a trailer that lists them, then a footer.
//!
//! Each reader fills a pack of its own and compresses straight into it, so no lock and no copy
//! lies between a read and its upload.

use bytes::{Buf, BufMut};
use tiptoe_api::plan::INDEX_SEGMENT_BYTES;

use super::run::Run;
use super::uploads::{Upload, Uploads};
use crate::host::io::buffer::{Loan, Pool};
use crate::reporting::error::Result;
use crate::repository::format::cipher::Slot;
use crate::repository::format::codec::Codec;
use crate::repository::format::coder::Coder;
use crate::repository::format::fingerprint::PAGE_BYTES;
use crate::repository::format::frame::{Frame, Pack, Page};
use crate::repository::format::names::pack_key;
use crate::repository::format::record::{Entry, MAX_RECORD_PAIR_BYTES, RecordList};
use crate::store::Class;

/// What writers put in a frame. Small frames keep partial restores cheap, and stay in the CPU's cache
/// from checksum to compression.
pub const FRAME_BYTES: usize = 128 * 1024;
const MAGIC: &[u8; 8] = b"TIPTOEP1";

/// Describes the trailer before it.
pub struct Footer {
    pub stored_bytes: u32,
    pub raw_bytes: u32,
    pub codec: Codec,
    pub fingerprint: u64,
}

impl Footer {
    pub const BYTES: usize = 25;

    fn encode(&self, mut out: &mut [u8]) {
        out.put_u32_le(self.stored_bytes);
        out.put_u32_le(self.raw_bytes);
        out.put_u8(self.codec as u8);
        out.put_u64_le(self.fingerprint);
        out.put_slice(MAGIC);
    }

    pub fn decode(mut input: &[u8]) -> Option<Self> {
        let bounded = |bytes: &u32| (1..=2 * INDEX_SEGMENT_BYTES).contains(&(*bytes).into());
        let footer = Self {
            stored_bytes: input.try_get_u32_le().ok().filter(bounded)?,
            raw_bytes: input.try_get_u32_le().ok().filter(bounded)?,
            codec: Codec::from_byte(input.try_get_u8().ok()?)?,
            fingerprint: input.try_get_u64_le().ok()?,
        };
        (input == MAGIC).then_some(footer)
    }
}

pub struct PackWriter<'a> {
    uploads: &'a Uploads<'a>,
    run: &'a Run,
    pool: &'a Pool,
    open: Option<OpenPack>,
    trailer: RecordList,
    record: Vec<u8>,
    urgent: bool,
}

struct OpenPack {
    number: u32,
    buffer: Loan,
    len: usize,
}

impl OpenPack {
    /// Returns the codec used and the length.
    fn push(&mut self, coder: &Coder, codec: Codec, raw: &[u8]) -> (Codec, u32) {
        let slot = Slot { object: self.number, offset: self.len as u32 };
        let (codec, len) = coder.encode(codec, slot, raw, &mut self.buffer.as_mut()[self.len..]);
        self.len += len;
        (codec, len as u32)
    }
}

impl<'a> PackWriter<'a> {
    pub fn new(uploads: &'a Uploads<'a>, run: &'a Run, pool: &'a Pool) -> Self {
        Self { uploads, run, pool, open: None, trailer: RecordList::default(), record: Vec::new(), urgent: false }
    }

    /// For WAL, which piles up on the database's disk while it waits.
    pub fn urgent(self) -> Self {
        Self { urgent: true, ..self }
    }

    /// Stores all of `raw`, which lies at the page-aligned `offset` of `entry`, and returns its frame records.
    pub fn append_all(&mut self, entry: &Entry, offset: u64, raw: &[u8]) -> Result<Vec<u8>> {
        let mut records = Vec::new();
        for (raw, offset) in raw.chunks(FRAME_BYTES).zip((offset..).step_by(FRAME_BYTES)) {
            self.append(entry, self.pages_of(offset, raw), raw)?.encode(&mut records);
        }
        Ok(records)
    }

    pub fn pages_of(&self, offset: u64, raw: &[u8]) -> Vec<Page> {
        let numbers = (offset / PAGE_BYTES as u64..).map(|n| n.try_into().expect("the walk refuses larger files"));
        self.run
            .fingerprinter
            .of_pages(raw)
            .zip(numbers)
            .map(|(fingerprint, number)| Page { number, fingerprint })
            .collect()
    }

    /// Stores one frame. `raw` holds the `pages` back to back.
    pub fn append(&mut self, entry: &Entry, pages: Vec<Page>, raw: &[u8]) -> Result<Frame> {
        if !self.has_room_for(raw.len()) {
            self.seal()?;
        }
        let run = self.run;
        let open =
            self.open.get_or_insert_with(|| OpenPack { buffer: self.pool.take(), number: run.next_number(), len: 0 });
        let (pack, pack_offset) = (Pack { run: run.position, number: open.number }, open.len as u32);
        let (codec, stored_bytes) = open.push(&run.coder, run.codec, raw);
        let frame = Frame { pack, pack_offset, stored_bytes, codec, raw_bytes: raw.len() as u32, pages, outdated: 0 };
        self.record.clear();
        frame.encode(&mut self.record);
        self.trailer.push(entry, &self.record);
        Ok(frame)
    }

    fn has_room_for(&self, raw_bytes: usize) -> bool {
        let trailer_bytes = self.trailer.as_bytes().len() + MAX_RECORD_PAIR_BYTES;
        let needed = Coder::max_encoded_bytes(raw_bytes) + Coder::max_encoded_bytes(trailer_bytes) + Footer::BYTES;
        trailer_bytes <= INDEX_SEGMENT_BYTES as usize
            && self.open.as_ref().is_none_or(|pack| pack.len + needed <= pack.buffer.as_ref().len())
    }

    fn seal(&mut self) -> Result<()> {
        let Some(mut pack) = self.open.take() else { return Ok(()) };
        let (run, trailer) = (self.run, self.trailer.as_bytes());
        let (codec, stored_bytes) = pack.push(&run.coder, Codec::Lz4, trailer);
        Footer { stored_bytes, raw_bytes: trailer.len() as u32, codec, fingerprint: run.fingerprinter.of(trailer) }
            .encode(&mut pack.buffer.as_mut()[pack.len..]);
        self.trailer.clear();
        let (key, body) = (pack_key(&run.cluster, &run.id, pack.number), pack.buffer.freeze(pack.len + Footer::BYTES));
        run.send(self.uploads, Upload { key, body, class: Class::Data, urgent: self.urgent })
    }

    /// Queues the last pack.
    pub fn finish(mut self) -> Result<()> {
        self.seal()
    }
}
