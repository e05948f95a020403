//! Writing an index, which lists a backup's files in order and says where their pages are stored.
//!
//! The records are cut into *segments*, each of which is uploaded as soon as it is full, so only one is in memory. The
//! *root*, which has a row for each segment, is uploaded last.

use bytes::Bytes;
use tiptoe_api::plan::{INDEX_SEGMENT_BYTES, LAYER_SEGMENT_BYTES};

use super::run::Run;
use super::uploads::{ObjectUpload, UploadPriority, UploadQueue};
use crate::host::io::buffer::Pool;
use crate::reporting::error::Result;
use crate::repository::format::encoding::codec::Codec;
use crate::repository::format::encoding::coder::Coder;
use crate::repository::format::index::{FileTotals, IndexObject, IndexRef, RootRow};
use crate::repository::format::names::index_key;
use crate::repository::format::path::FilePosition;
use crate::repository::format::record::{Entry, RecordList};
use crate::store::ObjectClass;

/// A segment closes only after the call that fills it, and the records of one call stay far below the excess.
const SEGMENT_BUFFER_BYTES: usize = 2 * INDEX_SEGMENT_BYTES as usize;
const SEGMENT_BUFFERS: usize = 2;

pub struct IndexWriter<'a> {
    uploads: &'a UploadQueue<'a>,
    run: &'a Run,
    /// A segment is closed once it has this many raw bytes.
    full_segment_bytes: usize,
    /// Lends the buffers that hold encoded segments until they are uploaded.
    pool: Pool,
    /// The records of the open segment.
    segment: RecordList,
    /// Where those records start. This is `None` while there are none.
    segment_start: Option<FilePosition>,
    /// The encoded rows of the closed segments.
    root: Vec<u8>,
    last_added: Option<FilePosition>,
    totals: FileTotals,
}

/// A segment or root that was written to the start of a buffer.
struct EncodedIndexObject {
    object: IndexObject,
    stored_bytes: usize,
}

impl<'a> IndexWriter<'a> {
    pub fn new(uploads: &'a UploadQueue<'a>, run: &'a Run) -> Self {
        // A reader holds a segment of every index of a chain at once, so those of incrementals are smaller.
        let is_incremental = run.position > 0;
        let full_segment_bytes = if is_incremental { LAYER_SEGMENT_BYTES } else { INDEX_SEGMENT_BYTES };
        Self {
            uploads,
            run,
            full_segment_bytes: full_segment_bytes as usize,
            pool: Pool::new(SEGMENT_BUFFERS, SEGMENT_BUFFER_BYTES),
            segment: RecordList::default(),
            segment_start: None,
            root: Vec::new(),
            last_added: None,
            totals: FileTotals::default(),
        }
    }

    /// Adds an entry, with the frame records of the part of it that starts at `offset`. Calls must come in the order of
    /// their paths and offsets.
    pub fn add(&mut self, entry: &Entry, offset: u64, encoded_frames: &[u8]) -> Result<()> {
        let position = FilePosition { path: entry.path.clone(), offset };
        let is_in_order = self.last_added.as_ref().is_none_or(|last| *last < position);
        assert!(is_in_order, "{} is out of order", entry.path);
        if self.segment_start.is_none() {
            self.segment_start = Some(position.clone());
        }
        self.last_added = Some(position);

        if offset == 0 && entry.is_file() {
            self.totals.files += 1;
            self.totals.bytes += entry.bytes();
        }
        self.segment.push(entry, encoded_frames);
        if self.segment.as_bytes().len() >= self.full_segment_bytes {
            self.close_segment()?;
        }
        Ok(())
    }

    /// Queues the last segment and the root for upload, and returns what the manifest needs to find them.
    pub fn finish(mut self) -> Result<IndexRef> {
        self.close_segment()?;
        let mut buffer = vec![0; Coder::max_encoded_bytes(self.root.len())];
        let encoded = self.encode_object(&self.root, &mut buffer);
        self.queue_upload(encoded.object, Bytes::from(buffer).slice(..encoded.stored_bytes))?;
        Ok(IndexRef { run: self.run.position, root: encoded.object, totals: self.totals })
    }

    /// Queues the open segment for upload, unless it is empty, and adds its row to the root.
    fn close_segment(&mut self) -> Result<()> {
        let Some(start) = self.segment_start.take() else {
            return Ok(());
        };
        let mut buffer = self.pool.take();
        let encoded = self.encode_object(self.segment.as_bytes(), buffer.as_mut());
        self.queue_upload(encoded.object, buffer.freeze(encoded.stored_bytes))?;
        RootRow { start, segment: encoded.object }.encode(&mut self.root);
        self.segment.clear();
        Ok(())
    }

    /// Gives `raw` the run's next object number, and compresses and encrypts it into `out`.
    fn encode_object(&self, raw: &[u8], out: &mut [u8]) -> EncodedIndexObject {
        let number = self.run.take_object_number();
        let fingerprint = self.run.fingerprinter.fingerprint(raw).to_le_bytes();
        let encoded = self.run.coder.encode_frame(Codec::Lz4, IndexObject::position(number), raw, out);
        let object = IndexObject { number, raw_bytes: raw.len() as u32, codec: encoded.codec, fingerprint };
        EncodedIndexObject { object, stored_bytes: encoded.stored_bytes }
    }

    fn queue_upload(&self, object: IndexObject, body: Bytes) -> Result<()> {
        let key = index_key(&self.run.cluster, &self.run.id, object.number);
        let upload = ObjectUpload { key, body, class: ObjectClass::Metadata, priority: UploadPriority::Urgent };
        self.run.queue_upload(self.uploads, upload)
    }
}
