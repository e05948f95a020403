//! Filling packs with a backup's data, and queueing them for upload.
//!
//! A *frame* is some pages of one file, compressed and encrypted together. A *pack* is an object of frames back to
//! back, then a trailer that lists them, then a footer. Each reading thread fills a pack of its own and compresses
//! straight into it, so no lock and no copy lies between a read and its upload.

use tiptoe_api::plan::INDEX_SEGMENT_BYTES;

use super::run::Run;
use super::uploads::{ObjectUpload, UploadPriority, UploadQueue};
use crate::host::io::buffer::{Loan, Pool};
use crate::reporting::error::Result;
use crate::repository::format::encoding::cipher::ObjectPosition;
use crate::repository::format::encoding::codec::{Codec, EncodedFrame};
use crate::repository::format::encoding::coder::Coder;
use crate::repository::format::encoding::fingerprint::PAGE_BYTES;
use crate::repository::format::encoding::page_compressor::PageCompressor;
use crate::repository::format::frame::{Frame, PackId, Page};
use crate::repository::format::names::pack_key;
use crate::repository::format::pack::PackFooter;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, MAX_RECORD_PAIR_BYTES, RecordList};
use crate::store::ObjectClass;

/// Writers put this many raw bytes in a frame. Small frames keep partial restores cheap, and stay in the CPU's cache
/// from checksum to compression.
pub const FRAME_BYTES: usize = 128 * 1024;

/// Writes one thread's frames into one pack after another. Call [`Self::finish`], or the last pack is lost.
pub struct PackWriter<'a> {
    uploads: &'a UploadQueue<'a>,
    run: &'a Run,
    /// Lends the buffer of each pack, which comes back once the pack is uploaded.
    pool: &'a Pool,
    priority: UploadPriority,
    open_pack: Option<OpenPack>,
    /// The records of the open pack's frames.
    trailer: RecordList,
    /// Each frame's record is encoded here, so that none needs an allocation.
    record_scratch: Vec<u8>,
    /// This is `None` if the run leaves the page transform out.
    page_compressor: Option<PageCompressor>,
    /// The file of the frame before.
    current_path: Option<RelPath>,
}

/// The pack that is being filled.
struct OpenPack {
    number: u32,
    buffer: Loan,
    filled_bytes: usize,
}

impl OpenPack {
    /// Encrypts what has just been compressed into the unfilled part, and makes it the end of the pack.
    fn append(&mut self, coder: &Coder, compressed: EncodedFrame) -> EncodedFrame {
        let position = ObjectPosition { object: self.number, offset: self.filled_bytes as u32 };
        let encoded = coder.encrypt_frame(compressed, position, self.unfilled());
        self.filled_bytes += encoded.stored_bytes;
        encoded
    }

    fn unfilled(&mut self) -> &mut [u8] {
        &mut self.buffer.as_mut()[self.filled_bytes..]
    }
}

impl<'a> PackWriter<'a> {
    pub fn new(uploads: &'a UploadQueue<'a>, run: &'a Run, pool: &'a Pool) -> Self {
        Self {
            uploads,
            run,
            pool,
            priority: UploadPriority::Normal,
            open_pack: None,
            trailer: RecordList::default(),
            record_scratch: Vec::new(),
            page_compressor: run.transforms_pages.then(|| PageCompressor::new(run.codec)),
            current_path: None,
        }
    }

    /// Makes its packs skip the wait for the rate limit. This is for WAL, which piles up on the database's disk while
    /// it waits.
    pub fn urgent(self) -> Self {
        Self { priority: UploadPriority::Urgent, ..self }
    }

    /// Stores all of `raw`, which lies at the page-aligned `offset` of `entry`. Returns the encoded records of its
    /// frames, for the index.
    pub fn append_all(&mut self, entry: &Entry, offset: u64, raw: &[u8]) -> Result<Vec<u8>> {
        let mut records = Vec::new();
        let frame_offsets = (offset..).step_by(FRAME_BYTES);
        for (frame_raw, frame_offset) in raw.chunks(FRAME_BYTES).zip(frame_offsets) {
            let pages = self.pages_of(frame_offset, frame_raw);
            let frame = self.append(entry, pages, frame_raw)?;
            frame.encode(&mut records);
        }
        Ok(records)
    }

    /// Numbers and fingerprints the pages of `raw`, which lies at the page-aligned `offset` of its file.
    pub fn pages_of(&self, offset: u64, raw: &[u8]) -> Vec<Page> {
        let first_number = offset / PAGE_BYTES as u64;
        let numbers = (first_number..).map(|number| u32::try_from(number).expect("the walk refuses larger files"));
        let fingerprints = self.run.fingerprinter.fingerprint_pages(raw);
        fingerprints.zip(numbers).map(|(fingerprint, number)| Page { number, fingerprint }).collect()
    }

    /// Stores one frame of `entry`. `raw` holds the `pages` back to back.
    pub fn append(&mut self, entry: &Entry, pages: Vec<Page>, raw: &[u8]) -> Result<Frame> {
        if !self.has_room_for(raw.len()) {
            self.close_pack()?;
        }
        let run = self.run;
        self.follow_file(&entry.path);
        // Opening a pack waits until the pool has a buffer.
        let pack = self.open_pack.get_or_insert_with(|| OpenPack {
            buffer: self.pool.take(),
            number: run.take_object_number(),
            filled_bytes: 0,
        });
        let pack_offset = pack.filled_bytes as u32;
        let compressed = match &mut self.page_compressor {
            Some(compressor) => compressor.compress(raw, pack.unfilled())?,
            None => run.codec.compress(raw, pack.unfilled()),
        };
        let encoded = pack.append(&run.coder, compressed);
        let frame = Frame {
            pack: PackId { run: run.position, number: pack.number },
            pack_offset,
            stored_bytes: encoded.stored_bytes as u32,
            codec: encoded.codec,
            raw_bytes: raw.len() as u32,
            pages,
            outdated: 0,
        };
        self.record_scratch.clear();
        frame.encode(&mut self.record_scratch);
        self.trailer.push(entry, &self.record_scratch);
        Ok(frame)
    }

    /// Queues the last pack for upload.
    pub fn finish(mut self) -> Result<()> {
        self.close_pack()
    }

    /// Tells the page compressor when the frames begin to be of another file.
    fn follow_file(&mut self, path: &RelPath) {
        if let Some(compressor) = &mut self.page_compressor
            && self.current_path.as_ref() != Some(path)
        {
            compressor.start_file();
            self.current_path = Some(path.clone());
        }
    }

    /// Whether a frame of this length, the trailer with its record, and the footer all fit, even if nothing shrinks.
    fn has_room_for(&self, raw_bytes: usize) -> bool {
        let trailer_bytes = self.trailer.as_bytes().len() + MAX_RECORD_PAIR_BYTES;
        if trailer_bytes > INDEX_SEGMENT_BYTES as usize {
            return false;
        }
        let Some(pack) = &self.open_pack else {
            return true;
        };
        let needed_bytes =
            Coder::max_encoded_bytes(raw_bytes) + Coder::max_encoded_bytes(trailer_bytes) + PackFooter::BYTES;
        pack.filled_bytes + needed_bytes <= pack.buffer.as_ref().len()
    }

    /// Ends the open pack, if there is one, with its trailer and footer, and queues it for upload.
    fn close_pack(&mut self) -> Result<()> {
        let Some(mut pack) = self.open_pack.take() else {
            return Ok(());
        };
        let trailer = self.trailer.as_bytes();
        let compressed = Codec::Lz4.compress(trailer, pack.unfilled());
        let encoded = pack.append(&self.run.coder, compressed);
        let footer = PackFooter {
            stored_bytes: encoded.stored_bytes as u32,
            raw_bytes: trailer.len() as u32,
            codec: encoded.codec,
            fingerprint: self.run.fingerprinter.fingerprint(trailer),
        };
        footer.encode(pack.unfilled());
        self.trailer.clear();

        let upload = ObjectUpload {
            key: pack_key(&self.run.cluster, &self.run.id, pack.number),
            body: pack.buffer.freeze(pack.filled_bytes + PackFooter::BYTES),
            class: ObjectClass::Data,
            priority: self.priority,
        };
        self.run.queue_upload(self.uploads, upload)
    }
}
