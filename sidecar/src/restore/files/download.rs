//! A download thread: it puts each window together from its frames, checked, and writes it once.

use std::sync::Arc;

use tiptoe_api::plan::RESTORE_WRITE_BYTES;

use super::fetches::{Span, Task};
use super::write_ranges::{TargetFile, Window};
use crate::concurrency::pipeline::Worker;
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::writer::FileWriter;
use crate::reporting::error::{Result, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::backups::resolver::Part;
use crate::repository::format::frame::Frame;
use crate::repository::format::record::Entry;
use crate::restore::destination::attributes;

pub struct WrittenPiece {
    pub entry: Entry,
    pub bytes: u64,
    pub crc32c: u32,
}

pub struct Downloader<'a> {
    observer: &'a dyn Observer,
    raw: AlignedBuf,
    /// Frames whose pages reach into the next window.
    decoded: Vec<(Arc<Frame>, Vec<u8>)>,
}

impl<'a> Worker for Downloader<'a> {
    type Task = Task<'a>;
    type Output = Vec<WrittenPiece>;

    fn process(&mut self, task: Task<'a>) -> Result<Self::Output> {
        let (mut written, mut files) = (Vec::new(), Vec::new());
        for (window, spans) in task.windows {
            let crc32c = self.write(&window, &spans)?;
            self.observer.advance(window.len() as u64);
            written.push(WrittenPiece { entry: window.file.entry.clone(), bytes: window.len() as u64, crc32c });
            files.push(window.file);
        }
        self.decoded.clear();
        // All are written before any is synced, so that one journal commit serves many small files.
        files.into_iter().filter_map(Arc::into_inner).try_for_each(make_durable)?;
        Ok(written)
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

impl<'a> Downloader<'a> {
    pub fn new(observer: &'a dyn Observer) -> Self {
        Self { observer, raw: AlignedBuf::new(RESTORE_WRITE_BYTES as usize), decoded: Vec::new() }
    }

    /// Returns the window's CRC-32C.
    fn write(&mut self, window: &Window, spans: &[Arc<Span>]) -> Result<u32> {
        let Window { file, range, parts, .. } = window;
        let writer = file.writer.get_or_init(|| open(file)).as_ref().map_err(Clone::clone)?;
        if let Some(crc32c) = window.crc32c {
            return Ok(crc32c);
        }
        parts.iter().zip(spans).try_for_each(|(part, span)| span.prefetch(file.source, &part.frame))?;
        let is_patch = file.exists && window.wanted_bytes() < window.len() as u64;
        if is_patch {
            let count = window.read_existing(&mut self.raw)?;
            self.raw[count..window.len()].fill(0);
        }
        // These decode straight into place, and newer layers then overwrite the pages that are not wanted.
        let goes_in_place = |Part { frame, wanted }: &Part| {
            let is_inside = frame.first_offset() >= range.start && frame.end_offset() <= range.end;
            is_inside
                && frame.is_consecutive()
                && if is_patch { *wanted == frame.all_pages() } else { frame.outdated == 0 }
        };
        for (Part { frame, .. }, span) in parts.iter().zip(spans).filter(|(part, _)| goes_in_place(part)) {
            let raw = &mut self.raw[(frame.first_offset() - range.start) as usize..][..frame.raw_bytes as usize];
            file.source.decode(&file.entry.path, frame, span.stored(file.source, frame)?, raw)?;
        }
        for (part, span) in parts.iter().zip(spans).filter(|(part, _)| !goes_in_place(part)) {
            self.copy_pages(window, part, span)?;
        }

        let raw = &self.raw[..window.len()];
        let wanted = parts.iter().flat_map(|part| part.frame.pages_in(part.wanted)).map(|(_, page)| page.offset());
        let first = if is_patch { wanted.min().unwrap_or(range.start) } else { range.start };
        writer
            .write_at(&raw[(first - range.start) as usize..], first)
            .map_err(|error| unwritable(&file.path, error))?;
        Ok(crc_fast::crc32_iscsi(raw))
    }

    fn copy_pages(&mut self, Window { file, range, .. }: &Window, part: &Part, span: &Span) -> Result<()> {
        let frame = &part.frame;
        let decoded = match self.decoded.iter().position(|(other, _)| Arc::ptr_eq(other, frame)) {
            Some(at) => self.decoded.swap_remove(at).1,
            None => {
                let mut decoded = vec![0; frame.raw_bytes as usize];
                file.source.decode(&file.entry.path, frame, span.stored(file.source, frame)?, &mut decoded)?;
                decoded
            }
        };
        for (position, page) in frame.pages_in(part.wanted) {
            let bytes = &decoded[frame.page_range(position)];
            self.raw[(page.offset() - range.start) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        if frame.end_offset() > range.end {
            self.decoded.push((frame.clone(), decoded));
        }
        Ok(())
    }
}

fn open(file: &TargetFile) -> Result<FileWriter> {
    let bytes = file.entry.bytes();
    let reserve = |writer: FileWriter| {
        if bytes > RESTORE_WRITE_BYTES { writer.reserve(bytes).map(|()| writer) } else { Ok(writer) }
    };
    let writer =
        if file.exists { FileWriter::reopen(&file.path, bytes) } else { FileWriter::create(&file.path, 0o600) };
    writer.and_then(reserve).map_err(|error| unwritable(&file.path, error))
}

fn make_durable(file: TargetFile) -> Result<()> {
    let writer = file.writer.into_inner().expect("every window opens its file")?;
    let applied = attributes::apply(writer.file(), &file.entry.attributes, false);
    applied.and_then(|()| writer.finish()).map_err(|error| unwritable(&file.path, error))
}
