//! A backup's index: sorted records, cut into segments that are separate objects.
//!
//! A root object lists each segment with its first path and offset, so a reader can seek, and holds
//! one segment at a time. The manifest hashes the root, the root the segments, the segments the pages.

use std::collections::VecDeque;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use tiptoe_api::plan::{INDEX_SEGMENT_BYTES, LAYER_SEGMENT_BYTES};

use super::run::{Run, RunRef};
use super::stored::StoredFiles;
use super::uploads::{Upload, Uploads};
use crate::host::io::buffer::Pool;
use crate::reporting::error::{Result, damaged};
use crate::repository::format::cipher::Slot;
use crate::repository::format::codec::Codec;
use crate::repository::format::coder::Coder;
use crate::repository::format::names::{RunId, index_key};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, Kind, Record, RecordList, get_bytes, put_bytes};
use crate::store::{Class, missing};

/// A root this large would index about a petabyte.
const MAX_BLOB_BYTES: u32 = 64 << 20;
/// A segment closes after the piece that fills it, and a piece's records stay far below this.
const SEGMENT_BUFFER_BYTES: usize = 2 * INDEX_SEGMENT_BYTES as usize;

/// An object that is a single frame of metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Blob {
    number: u32,
    raw_bytes: u32,
    codec: Codec,
    #[serde(with = "hex")]
    fingerprint: [u8; 8],
}

pub struct IndexWriter<'a> {
    uploads: &'a Uploads<'a>,
    run: &'a Run,
    segment_bytes: u64,
    pool: Pool,
    segment: RecordList,
    root: Vec<u8>,
    last: Option<(RelPath, u64)>,
    totals: Totals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub files: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// The position of the run that holds its objects.
    run: u16,
    root: Blob,
    #[serde(flatten)]
    pub totals: Totals,
}

impl Index {
    /// The same in every backup that has this layer.
    pub fn identity<'a>(&self, runs: &'a [RunRef]) -> (Option<&'a RunId>, u32) {
        (runs.get(usize::from(self.run)).map(|run| &run.id), self.root.number)
    }
}

impl<'a> IndexWriter<'a> {
    pub fn new(uploads: &'a Uploads<'a>, run: &'a Run) -> Self {
        // A reader holds a segment of every layer at once, so those above the first are smaller.
        let segment_bytes = if run.position == 0 { INDEX_SEGMENT_BYTES } else { LAYER_SEGMENT_BYTES };
        let (pool, (segment, root, last, totals)) = (Pool::new(2, SEGMENT_BUFFER_BYTES), Default::default());
        Self { uploads, run, segment_bytes, pool, segment, root, last, totals }
    }

    /// Adds an entry, or the piece of a file that starts at `offset`. Calls come in sorted order.
    pub fn add(&mut self, entry: &Entry, offset: u64, encoded_frames: &[u8]) -> Result<()> {
        let position = Some((entry.path.clone(), offset));
        assert!(position > self.last, "{} is out of order", entry.path);
        self.last = position;
        if offset == 0 && matches!(entry.kind, Kind::File { .. }) {
            self.totals.files += 1;
            self.totals.bytes += entry.bytes();
        }
        if self.segment.as_bytes().is_empty() {
            put_bytes(&mut self.root, entry.path.as_bytes());
            self.root.put_u64_le(offset);
        }
        self.segment.push(entry, encoded_frames);
        if self.segment.as_bytes().len() >= self.segment_bytes as usize { self.close_segment() } else { Ok(()) }
    }

    fn close_segment(&mut self) -> Result<()> {
        let raw = self.segment.as_bytes();
        if raw.is_empty() {
            return Ok(());
        }
        let mut buffer = self.pool.take();
        let (blob, len) = self.encode(raw, buffer.as_mut());
        self.upload(blob, buffer.freeze(len))?;
        self.root.put_u32_le(blob.number);
        self.root.put_u32_le(blob.raw_bytes);
        self.root.put_u8(blob.codec as u8);
        self.root.put_slice(&blob.fingerprint);
        self.segment.clear();
        Ok(())
    }

    fn encode(&self, raw: &[u8], out: &mut [u8]) -> (Blob, usize) {
        let (number, fingerprint) = (self.run.next_number(), self.run.fingerprinter.of(raw).to_le_bytes());
        let (codec, len) = self.run.coder.encode(Codec::Lz4, Slot { object: number, offset: 0 }, raw, out);
        (Blob { number, raw_bytes: raw.len() as u32, codec, fingerprint }, len)
    }

    fn upload(&self, blob: Blob, body: Bytes) -> Result<()> {
        let key = index_key(&self.run.cluster, &self.run.id, blob.number);
        self.run.send(self.uploads, Upload { key, body, class: Class::Metadata, urgent: true })
    }

    pub fn finish(mut self) -> Result<Index> {
        self.close_segment()?;
        let mut stored = vec![0; Coder::max_encoded_bytes(self.root.len())];
        let (root, len) = self.encode(&self.root, &mut stored);
        self.upload(root, Bytes::from(stored).slice(..len))?;
        Ok(Index { run: self.run.position, root, totals: self.totals })
    }
}

pub struct IndexReader<'a> {
    files: &'a StoredFiles<'a>,
    run: u16,
    /// Those not yet loaded, each with its first path.
    segments: VecDeque<(RelPath, Blob)>,
    segment: Vec<u8>,
    position: usize,
    last_path: Option<RelPath>,
}

impl<'a> IndexReader<'a> {
    pub fn open(files: &'a StoredFiles<'a>, index: &Index) -> Result<Self> {
        let root = load(files, index.run, index.root)?;
        let (mut input, mut segments) = (root.as_slice(), VecDeque::new());
        while !input.is_empty() {
            segments.push_back(decode_root_row(&mut input).ok_or_else(|| damaged("an index root is malformed"))?);
        }
        Ok(Self { files, run: index.run, segments, segment: Vec::new(), position: 0, last_path: None })
    }

    /// Drops, unread, the segments that hold nothing from `path` on.
    pub fn skip_towards(&mut self, path: &RelPath) {
        while self.segments.get(1).is_some_and(|(first, _)| first < path) {
            self.segments.pop_front();
            self.position = self.segment.len();
        }
    }

    /// Gives each entry once, in order, followed by its frames. After an error it goes on with the next segment.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        loop {
            while self.position == self.segment.len() {
                let Some((_, blob)) = self.segments.pop_front() else { return Ok(None) };
                (self.segment, self.position) = (load(self.files, self.run, blob)?, 0);
            }
            let starts_segment = self.position == 0;
            let mut input = &self.segment[self.position..];
            let record = Record::decode(&mut input);
            self.position = self.segment.len() - if record.is_some() { input.len() } else { 0 };
            let record = record.ok_or_else(|| damaged("an index record is malformed"))?;
            if let Record::Entry(entry) = &record {
                match self.last_path.replace(entry.path.clone()) {
                    Some(last) if last == entry.path && starts_segment => continue,
                    Some(last) if last >= entry.path => return Err(damaged(format_args!("{last} is out of order"))),
                    _ => {}
                }
            }
            return Ok(Some(record));
        }
    }
}

pub fn decode_root_row(input: &mut &[u8]) -> Option<(RelPath, Blob)> {
    let (first_path, _first_offset) = (RelPath::new(get_bytes(input)?)?, input.try_get_u64_le().ok()?);
    let blob = Blob {
        number: input.try_get_u32_le().ok()?,
        raw_bytes: input.try_get_u32_le().ok()?,
        codec: Codec::from_byte(input.try_get_u8().ok()?)?,
        fingerprint: input.try_get_u64_le().ok()?.to_le_bytes(),
    };
    Some((first_path, blob))
}

fn load(files: &StoredFiles, run: u16, blob: Blob) -> Result<Vec<u8>> {
    let (store, (run, coder)) = (files.store, files.run(run)?);
    let key = index_key(&files.manifest.cluster, run, blob.number);
    if blob.raw_bytes > MAX_BLOB_BYTES {
        return Err(damaged(format_args!("{key} claims to hold {} bytes", blob.raw_bytes)));
    }
    let max_bytes = Coder::max_encoded_bytes(blob.raw_bytes as usize) as u64;
    let stored = store.get(&key, max_bytes)?.ok_or_else(|| missing(store.location(), &key))?;
    let (mut raw, slot) = (vec![0; blob.raw_bytes as usize], Slot { object: blob.number, offset: 0 });
    if !coder.decode(blob.codec, slot, &stored, &mut raw)
        || files.fingerprinter.of(&raw).to_le_bytes() != blob.fingerprint
    {
        return Err(damaged(format_args!("{}/{key} does not match its fingerprint", store.location())));
    }
    Ok(raw)
}
