//! Reading one file set of a stored backup. No byte is handed out before its fingerprint has matched.

use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Result, damaged};
use crate::repository::Repository;
use crate::repository::format::coder::Coder;
use crate::repository::format::fingerprint::Fingerprinter;
use crate::repository::format::frame::{Frame, Pack};
use crate::repository::format::manifest::{FileSet, Manifest};
use crate::repository::format::names::{RunId, pack_key};
use crate::repository::format::path::RelPath;
use crate::store::Store;

pub struct StoredFiles<'a> {
    pub manifest: &'a Manifest,
    pub set: &'a FileSet,
    pub fingerprinter: Fingerprinter,
    pub(crate) store: &'a dyn Store,
    /// One for each run.
    coders: Vec<Coder>,
}

impl Repository {
    pub fn read<'a>(&'a self, manifest: &'a Manifest, set: &'a FileSet) -> Result<StoredFiles<'a>> {
        let coders = set.runs.iter().map(|run| self.run_coder(&manifest.cluster, &run.id, run.data_key.as_ref()));
        let fingerprinter = Fingerprinter::new(&manifest.fingerprint_key);
        Ok(StoredFiles { manifest, set, fingerprinter, store: &*self.store, coders: coders.collect::<Result<_>>()? })
    }
}

impl StoredFiles<'_> {
    pub(crate) fn run(&self, position: u16) -> Result<(&RunId, &Coder)> {
        let run = self.set.runs.get(usize::from(position)).map(|run| (&run.id, &self.coders[usize::from(position)]));
        run.ok_or_else(|| damaged(format_args!("backup {} has no run {position}", self.manifest.id)))
    }

    pub fn key(&self, pack: Pack) -> Result<String> {
        Ok(pack_key(&self.manifest.cluster, self.run(pack.run)?.0, pack.number))
    }

    pub fn fetch<'b>(&self, pack: Pack, offset: u64, len: usize, buffer: &'b mut AlignedBuf) -> Result<&'b [u8]> {
        self.store.get_range(&self.key(pack)?, offset, len, buffer)
    }

    /// Decodes a frame of `path` into `raw`, which has the frame's raw length.
    pub fn decode(&self, path: &RelPath, frame: &Frame, stored: &[u8], raw: &mut [u8]) -> Result<()> {
        if self.run(frame.pack.run)?.1.decode(frame.codec, frame.slot(), stored, raw)
            && self.fingerprinter.of_pages(raw).eq(frame.pages.iter().map(|page| page.fingerprint))
        {
            return Ok(());
        }
        Err(damaged(format_args!(
            "{path} of backup {} does not match its fingerprints from byte {} on (object {}/{})",
            self.manifest.id,
            frame.first_offset(),
            self.store.location(),
            self.key(frame.pack)?,
        )))
    }
}
