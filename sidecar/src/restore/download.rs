//! A download thread: it fetches a range, decodes and checks its frames, and writes them in place.

use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};
use tiptoe_api::plan::{RESTORE_FETCH_BYTES, RESTORE_WRITE_BYTES};

use super::attributes;
use super::fetches::{Fetch, Piece, TargetFile};
use crate::disk::buffer::AlignedBuf;
use crate::disk::writer::FileWriter;
use crate::error::{Result, unwritable};
use crate::observer::Observer;
use crate::pipeline::Worker;
use crate::repository::record::Entry;
use crate::repository::stored::StoredBackup;
use crate::store::RANGE_SLACK_BYTES;

pub struct WrittenPiece {
    pub entry: Entry,
    pub bytes: u64,
    pub crc32c: u32,
}

pub struct Downloader<'a> {
    stored: AlignedBuf,
    decoder: Decoder<'a>,
}

struct Decoder<'a> {
    backup: &'a StoredBackup<'a>,
    observer: &'a dyn Observer,
    raw: AlignedBuf,
}

impl<'a> Downloader<'a> {
    pub fn new(backup: &'a StoredBackup<'a>, observer: &'a dyn Observer) -> Self {
        let decoder = Decoder { backup, observer, raw: AlignedBuf::new(RESTORE_WRITE_BYTES as usize) };
        Self { stored: AlignedBuf::new(RESTORE_FETCH_BYTES as usize + RANGE_SLACK_BYTES), decoder }
    }
}

impl Worker for Downloader<'_> {
    type Task = Fetch;
    type Output = Vec<WrittenPiece>;

    fn process(&mut self, fetch: Fetch) -> Result<Self::Output> {
        let mut stored = match fetch.pieces.iter().find_map(|piece| piece.frames.first()) {
            Some(first) => self.decoder.backup.fetch(first, fetch.stored_bytes as usize, &mut self.stored)?,
            None => &[],
        };
        let written = fetch.pieces.iter().map(|piece| self.decoder.write(piece, &mut stored)).collect::<Result<_>>()?;
        // All are written before any is synced, so that one journal commit serves many small files.
        fetch.pieces.into_iter().filter_map(|piece| Arc::into_inner(piece.file)).try_for_each(make_durable)?;
        Ok(written)
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

impl Decoder<'_> {
    /// Takes the piece's frames off the front of `stored`.
    fn write(&mut self, Piece { file, frames }: &Piece, stored: &mut &[u8]) -> Result<WrittenPiece> {
        let writer = file.writer.get_or_init(|| create(file)).as_ref().map_err(Clone::clone)?;
        let mut crc = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let mut frames = frames.iter().peekable();
        while let Some(offset) = frames.peek().map(|frame| frame.file_offset()) {
            let mut len = 0;
            while let Some(frame) = frames.next_if(|frame| len + frame.raw_bytes as usize <= self.raw.len()) {
                let encoded = stored.split_off(..frame.stored_bytes as usize).expect("the fetch covers its frames");
                let raw = &mut self.raw[len..][..frame.raw_bytes as usize];
                self.backup.decode(&file.entry.path, frame, encoded, raw)?;
                crc.update(raw);
                len += raw.len();
            }
            writer.write_at(&self.raw[..len], offset).map_err(|error| unwritable(&file.path, error))?;
            self.observer.advance(len as u64);
        }
        Ok(WrittenPiece { entry: file.entry.clone(), bytes: crc.get_amount(), crc32c: crc.finalize() as u32 })
    }
}

fn create(file: &TargetFile) -> Result<FileWriter> {
    let bytes = file.entry.bytes();
    FileWriter::create(&file.path, 0o600)
        .and_then(
            |writer| if bytes > RESTORE_WRITE_BYTES { writer.reserve(bytes).map(|()| writer) } else { Ok(writer) },
        )
        .map_err(|error| unwritable(&file.path, error))
}

fn make_durable(file: TargetFile) -> Result<()> {
    let writer = file.writer.into_inner().expect("every piece opens its file")?;
    let applied = attributes::apply(writer.file(), &file.entry.attributes, false);
    applied.and_then(|()| writer.finish()).map_err(|error| unwritable(&file.path, error))
}
