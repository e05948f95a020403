//! Writing packs: frames back to back, then a trailer that lists them, then a footer.
//!
//! Each reader fills a pack of its own and compresses straight into it, so no lock and no copy
//! lies between a read and its upload.

use bytes::BufMut;
use tiptoe_api::plan::INDEX_SEGMENT_BYTES;

use super::codec::Codec;
use super::fingerprint::PAGE_BYTES;
use super::names::pack_key;
use super::record::{Entry, Frame, MAX_RECORD_PAIR_BYTES, RecordList};
use super::run::{Upload, Uploads};
use crate::disk::buffer::{Loan, Pool};
use crate::error::Result;
use crate::store::Class;

/// What writers put in a frame. Small frames keep partial restores cheap, and stay in the CPU's cache
/// from checksum to compression.
pub const FRAME_BYTES: usize = 128 * 1024;
const FOOTER_BYTES: usize = 25;
const MAGIC: &[u8; 8] = b"TIPTOEP1";

pub struct PackWriter<'a> {
    uploads: &'a Uploads<'a>,
    pool: &'a Pool,
    open: Option<OpenPack>,
    trailer: RecordList,
    stored_bytes: u64,
    urgent: bool,
}

struct OpenPack {
    number: u32,
    buffer: Loan,
    len: usize,
}

impl<'a> PackWriter<'a> {
    pub fn new(uploads: &'a Uploads<'a>, pool: &'a Pool) -> Self {
        Self { uploads, pool, open: None, trailer: RecordList::default(), stored_bytes: 0, urgent: false }
    }

    /// For WAL, which piles up on the database's disk while it waits.
    pub fn urgent(self) -> Self {
        Self { urgent: true, ..self }
    }

    /// Stores `raw`, which lies at the page-aligned `offset` of `entry`, and appends its frame records.
    pub fn append(&mut self, entry: &Entry, offset: u64, raw: &[u8], records: &mut Vec<u8>) -> Result<()> {
        let run = self.uploads.run;
        for (raw, offset) in raw.chunks(FRAME_BYTES).zip((offset..).step_by(FRAME_BYTES)) {
            if !self.has_room_for(raw.len()) {
                self.seal()?;
            }
            let pack = self.open.get_or_insert_with(|| OpenPack {
                buffer: self.pool.take(),
                number: run.next_number(),
                len: 0,
            });
            let fingerprints = run.fingerprinter.of_pages(raw).collect();
            let (codec, stored_bytes) = run.codec.encode(raw, &mut pack.buffer.as_mut()[pack.len..]);
            let frame = Frame {
                run: 0,
                pack: pack.number,
                pack_offset: pack.len as u32,
                stored_bytes: stored_bytes as u32,
                codec,
                first_page: (offset / PAGE_BYTES as u64).try_into().expect("the walk refuses larger files"),
                raw_bytes: raw.len() as u32,
                fingerprints,
            };
            pack.len += stored_bytes;
            let start = records.len();
            frame.encode(records);
            self.trailer.push(entry, &records[start..]);
        }
        Ok(())
    }

    fn has_room_for(&self, raw_bytes: usize) -> bool {
        let trailer_bytes = self.trailer.as_bytes().len() + MAX_RECORD_PAIR_BYTES;
        let needed = Codec::max_encoded_bytes(raw_bytes) + Codec::max_encoded_bytes(trailer_bytes) + FOOTER_BYTES;
        trailer_bytes <= INDEX_SEGMENT_BYTES as usize
            && self.open.as_ref().is_none_or(|pack| pack.len + needed <= pack.buffer.as_ref().len())
    }

    fn seal(&mut self) -> Result<()> {
        let Some(OpenPack { number, mut buffer, len }) = self.open.take() else { return Ok(()) };
        let (run, trailer) = (self.uploads.run, self.trailer.as_bytes());
        let (codec, stored_bytes) = Codec::Lz4.encode(trailer, &mut buffer.as_mut()[len..]);
        let mut footer = &mut buffer.as_mut()[len + stored_bytes..];
        footer.put_u32_le(stored_bytes as u32);
        footer.put_u32_le(trailer.len() as u32);
        footer.put_u8(codec as u8);
        footer.put_u64_le(run.fingerprinter.of(trailer));
        footer.put_slice(MAGIC);
        self.trailer.clear();
        let body = buffer.freeze(len + stored_bytes + FOOTER_BYTES);
        self.stored_bytes += body.len() as u64;
        let key = pack_key(&run.cluster, &run.id, number);
        self.uploads.send(Upload { key, body, class: Class::Data, urgent: self.urgent })
    }

    /// Queues the last pack, and returns the bytes of all that this writer made.
    pub fn finish(mut self) -> Result<u64> {
        self.seal().map(|()| self.stored_bytes)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Buf;

    use super::*;
    use crate::repository::Repository;
    use crate::repository::names::ClusterId;
    use crate::repository::path::RelPath;
    use crate::repository::record::{Attributes, Kind, Record};
    use crate::repository::run::Run;
    use crate::store::{self, Location};

    #[test]
    fn packs_alone_give_back_a_file_through_their_trailers() {
        let dir = tempfile::tempdir().unwrap();
        let store = store::open(&Location::Directory(dir.path().into()), &Default::default()).unwrap();
        let content: Vec<u8> = (0..5_000_001u32).map(|n| (n / 7) as u8).collect();
        let kind = Kind::File { bytes: content.len() as u64 };
        let entry = Entry { path: RelPath::known("base/1"), kind, attributes: Attributes::default() };
        let (run, pool) = (Run::new(ClusterId::of(None), Codec::None, None), Pool::new(2, 2 << 20));
        let write = |uploads: &Uploads| {
            let mut pack = PackWriter::new(uploads, &pool);
            pack.append(&entry, 0, &content, &mut Vec::new()).and_then(|()| pack.finish())
        };
        run.upload(&Repository::open(store.clone()).unwrap(), 1, write).unwrap();

        let (objects, mut recovered) = (store.list("data/").unwrap(), Vec::new());
        assert_eq!(objects.len(), 3);
        for object in objects {
            let pack = store.get(&object.key, 2 << 20).unwrap().unwrap();
            let (body, mut footer) = pack.split_at(pack.len() - FOOTER_BYTES);
            let (stored, mut trailer) = (footer.get_u32_le() as usize, vec![0; footer.get_u32_le() as usize]);
            assert!(Codec::from_byte(footer.get_u8()).unwrap().decode(&body[body.len() - stored..], &mut trailer));
            assert_eq!((footer.get_u64_le(), footer), (run.fingerprinter.of(&trailer), &MAGIC[..]));
            let mut records = trailer.as_slice();
            assert_eq!(Record::decode(&mut records), Some(Record::Entry(entry.clone())));
            while let Some(Record::Frame(frame)) = Record::decode(&mut records) {
                assert_eq!(frame.file_offset(), recovered.len() as u64);
                recovered.extend_from_slice(&body[frame.pack_offset as usize..][..frame.stored_bytes as usize]);
            }
        }
        assert!(recovered == content);
    }
}
