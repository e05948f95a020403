//! A backup's index: sorted records, cut into segments of about 1 MiB that are separate objects.
//!
//! A root object lists each segment with its first path and offset, so a reader can seek, and holds
//! one segment at a time. The manifest hashes the root, the root the segments, the segments the pages.

use std::collections::VecDeque;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use tiptoe_api::plan::INDEX_SEGMENT_BYTES;

use super::codec::Codec;
use super::names::index_key;
use super::path::RelPath;
use super::record::{Entry, Record, RecordList, get_bytes, put_bytes};
use super::run::{Upload, Uploads};
use super::stored::StoredBackup;
use crate::disk::buffer::Pool;
use crate::error::{Result, damaged};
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
    root: Blob,
    #[serde(flatten)]
    pub totals: Totals,
}

impl<'a> IndexWriter<'a> {
    pub fn new(uploads: &'a Uploads<'a>) -> Self {
        let pool = Pool::new(2, SEGMENT_BUFFER_BYTES);
        Self { uploads, pool, segment: RecordList::default(), root: Vec::new(), last: None, totals: Totals::default() }
    }

    /// Adds an entry, or the piece of a file that starts at `offset`. Calls come in sorted order.
    pub fn add(&mut self, entry: &Entry, offset: u64, encoded_frames: &[u8]) -> Result<()> {
        let position = Some((entry.path.clone(), offset));
        assert!(position > self.last, "{} is out of order", entry.path);
        self.last = position;
        if offset == 0 && matches!(entry.kind, super::record::Kind::File { .. }) {
            self.totals.files += 1;
            self.totals.bytes += entry.bytes();
        }
        if self.segment.as_bytes().is_empty() {
            put_bytes(&mut self.root, entry.path.as_bytes());
            self.root.put_u64_le(offset);
        }
        self.segment.push(entry, encoded_frames);
        if self.segment.as_bytes().len() >= INDEX_SEGMENT_BYTES as usize { self.close_segment() } else { Ok(()) }
    }

    fn close_segment(&mut self) -> Result<()> {
        let raw = self.segment.as_bytes();
        if raw.is_empty() {
            return Ok(());
        }
        let mut buffer = self.pool.take();
        let (codec, len) = Codec::Lz4.encode(raw, buffer.as_mut());
        let blob = self.upload(raw, codec, buffer.freeze(len))?;
        self.root.put_u32_le(blob.number);
        self.root.put_u32_le(blob.raw_bytes);
        self.root.put_u8(blob.codec as u8);
        self.root.put_slice(&blob.fingerprint);
        self.segment.clear();
        Ok(())
    }

    fn upload(&self, raw: &[u8], codec: Codec, stored: Bytes) -> Result<Blob> {
        let run = self.uploads.run;
        let number = run.next_number();
        let key = index_key(&run.cluster, &run.id, number);
        self.uploads.send(Upload { key, body: stored, class: Class::Metadata, urgent: true })?;
        Ok(Blob { number, raw_bytes: raw.len() as u32, codec, fingerprint: run.fingerprinter.of(raw).to_le_bytes() })
    }

    pub fn finish(mut self) -> Result<Index> {
        self.close_segment()?;
        let root = self.upload(&self.root, Codec::None, Bytes::copy_from_slice(&self.root))?;
        Ok(Index { root, totals: self.totals })
    }
}

pub struct IndexReader<'a> {
    backup: &'a StoredBackup<'a>,
    segments: VecDeque<Blob>,
    segment: Vec<u8>,
    position: usize,
    last_path: Option<RelPath>,
}

impl<'a> IndexReader<'a> {
    pub(super) fn open(backup: &'a StoredBackup<'a>, index: &Index) -> Result<Self> {
        let root = load(backup, index.root)?;
        let (mut input, mut segments) = (root.as_slice(), VecDeque::new());
        while !input.is_empty() {
            segments.push_back(decode_root_row(&mut input).ok_or_else(|| damaged("an index root is malformed"))?);
        }
        Ok(Self { backup, segments, segment: Vec::new(), position: 0, last_path: None })
    }

    /// Gives each entry once, in order, followed by its frames.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        loop {
            while self.position == self.segment.len() {
                let Some(blob) = self.segments.pop_front() else { return Ok(None) };
                (self.segment, self.position) = (load(self.backup, blob)?, 0);
            }
            let starts_segment = self.position == 0;
            let mut input = &self.segment[self.position..];
            let record = Record::decode(&mut input).ok_or_else(|| damaged("an index record is malformed"))?;
            self.position = self.segment.len() - input.len();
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

fn decode_root_row(input: &mut &[u8]) -> Option<Blob> {
    let (_first_path, _first_offset) = (get_bytes(input)?, input.try_get_u64_le().ok()?);
    Some(Blob {
        number: input.try_get_u32_le().ok()?,
        raw_bytes: input.try_get_u32_le().ok()?,
        codec: Codec::from_byte(input.try_get_u8().ok()?)?,
        fingerprint: input.try_get_u64_le().ok()?.to_le_bytes(),
    })
}

fn load(backup: &StoredBackup, blob: Blob) -> Result<Vec<u8>> {
    let (store, key) = (backup.store, index_key(&backup.manifest.cluster, backup.run(0)?, blob.number));
    if blob.raw_bytes > MAX_BLOB_BYTES {
        return Err(damaged(format_args!("{key} claims to hold {} bytes", blob.raw_bytes)));
    }
    let stored = store.get(&key, blob.raw_bytes.into())?.ok_or_else(|| missing(store.location(), &key))?;
    let mut raw = vec![0; blob.raw_bytes as usize];
    if !blob.codec.decode(&stored, &mut raw) || backup.fingerprinter.of(&raw).to_le_bytes() != blob.fingerprint {
        return Err(damaged(format_args!("{}/{key} does not match its fingerprint", store.location())));
    }
    Ok(raw)
}
