//! The first stage of a delta restore: dropping from each window the pages that the target holds already.

use std::marker::PhantomData;

use tiptoe_api::plan::RESTORE_WRITE_BYTES;

use super::write_ranges::Window;
use crate::concurrency::pipeline::Worker;
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::Result;

pub struct Comparer<'a> {
    buffer: AlignedBuf,
    windows: PhantomData<Window<'a>>,
}

impl Default for Comparer<'_> {
    fn default() -> Self {
        Self { buffer: AlignedBuf::new(RESTORE_WRITE_BYTES as usize), windows: PhantomData }
    }
}

impl<'a> Worker for Comparer<'a> {
    type Task = Window<'a>;
    type Output = Window<'a>;

    fn process(&mut self, mut window: Window<'a>) -> Result<Window<'a>> {
        if !window.file.exists {
            return Ok(window);
        }
        let count = window.read_existing(&mut self.buffer)?;
        let (existing, fingerprinter) = (&self.buffer[..count], &window.file.source.fingerprinter);
        for part in &mut window.parts {
            for (position, page) in part.frame.pages_in(part.wanted) {
                let start = (page.offset() - window.range.start) as usize;
                let bytes = existing.get(start..start + part.frame.page_range(position).len());
                if bytes.is_some_and(|bytes| fingerprinter.of(bytes) == page.fingerprint) {
                    part.wanted &= !(1 << position);
                }
            }
        }
        window.parts.retain(|part| part.wanted != 0);
        window.crc32c = window.parts.is_empty().then(|| crc_fast::crc32_iscsi(existing));
        Ok(window)
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}
