//! Reading one stored backup. No byte is handed out before its fingerprint has matched.

use super::fingerprint::Fingerprinter;
use super::index::{Index, IndexReader};
use super::manifest::Manifest;
use super::names::{RunId, pack_key};
use super::path::RelPath;
use super::record::Frame;
use crate::disk::buffer::AlignedBuf;
use crate::error::{Result, damaged};
use crate::store::Store;

pub struct StoredBackup<'a> {
    pub manifest: &'a Manifest,
    pub(super) store: &'a dyn Store,
    pub(super) fingerprinter: Fingerprinter,
}

impl StoredBackup<'_> {
    pub fn read_index(&self, index: &Index) -> Result<IndexReader<'_>> {
        IndexReader::open(self, index)
    }

    pub(super) fn run(&self, position: u16) -> Result<&RunId> {
        let run = self.manifest.runs.get(usize::from(position));
        run.ok_or_else(|| damaged(format_args!("backup {} has no run {position}", self.manifest.id)))
    }

    fn key(&self, frame: &Frame) -> Result<String> {
        Ok(pack_key(&self.manifest.cluster, self.run(frame.run)?, frame.pack))
    }

    /// Fetches `len` bytes of a pack, starting at `first`.
    pub fn fetch<'b>(&self, first: &Frame, len: usize, buffer: &'b mut AlignedBuf) -> Result<&'b [u8]> {
        self.store.get_range(&self.key(first)?, first.pack_offset.into(), len, buffer)
    }

    /// Decodes a frame of `path` into `raw`, which has the frame's raw length.
    pub fn decode(&self, path: &RelPath, frame: &Frame, stored: &[u8], raw: &mut [u8]) -> Result<()> {
        if frame.codec.decode(stored, raw) && self.fingerprinter.of_pages(raw).eq(frame.fingerprints.iter().copied()) {
            return Ok(());
        }
        Err(damaged(format_args!(
            "{path} of backup {} does not match its fingerprints from byte {} on (object {}/{})",
            self.manifest.id,
            frame.file_offset(),
            self.store.location(),
            self.key(frame)?,
        )))
    }
}
