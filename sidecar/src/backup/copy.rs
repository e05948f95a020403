//! The data path: each reader reads, checks, fingerprints and compresses in one buffer on one thread.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tiptoe_api::event::Warning;
use tiptoe_api::plan::IoMode;

use super::Context;
use super::checksums::{PageChecks, WINDOW_BYTES};
use super::tasks::{Batcher, Piece, Task};
use super::walk::{unless_vanished, walk};
use crate::disk::buffer::{AlignedBuf, Pool};
use crate::disk::dir::Dir;
use crate::disk::reader::{FileReader, ReadMethod};
use crate::error::{Result, unreadable};
use crate::pipeline::{self, Worker};
use crate::postgres::lsn::Lsn;
use crate::repository::index::{Index, IndexWriter};
use crate::repository::manifest::Corruption;
use crate::repository::pack::{FRAME_BYTES, PackWriter};
use crate::repository::record::{Attributes, Entry};

/// The last packs upload with nothing to overlap them, so a small backup keeps its packs under the plan's
/// part size: this fraction of what one reader reads.
const PACK_SHARE: u64 = 128;
const SMALL_PACK_BYTES: u64 = 8 << 20;

pub struct Copied {
    pub index: Index,
    pub corruption: Corruption,
    pub elapsed: Duration,
}

/// Stores every file that the walk finds. `start` is where an online backup's WAL begins.
pub fn copy_files(context: &Context, start: Option<Lsn>) -> Result<Copied> {
    let started = Instant::now();
    let Context { source, request, uploads, observer, .. } = *context;
    let plan = &request.plan;
    let block_bytes = source.cluster.as_ref().map_or(1, |cluster| cluster.control.block_bytes);
    let read_bytes = (plan.read_size_bytes as usize).next_multiple_of(block_bytes);
    let pack_bytes =
        (context.expected_bytes / u64::from(plan.readers) / PACK_SHARE).max(SMALL_PACK_BYTES).min(plan.part_size_bytes);
    // Smaller packs need more spares to ride out a slow upload, and leave the memory for them.
    let pool = Pool::new(
        plan.pack_buffers() as usize * (plan.part_size_bytes / pack_bytes).min(2) as usize,
        pack_bytes as usize,
    );
    let (checks, fell_back) = (PageChecks::new(source, request.io_mode == IoMode::Auto), AtomicBool::new(false));
    let reader = |_| Reader {
        context,
        checks: checks.as_ref(),
        fell_back: &fell_back,
        buffer: AlignedBuf::new(read_bytes),
        pack: PackWriter::new(uploads, &pool),
    };
    let mut index = IndexWriter::new(uploads);
    pipeline::run(
        "reader",
        &uploads.run.abort,
        (0..plan.readers).map(reader).collect(),
        |queue| {
            let mut batcher = Batcher::new(read_bytes, context.method, |task| queue.submit(task));
            walk(source, &|warning| observer.warn(warning), &mut |dir, entry| batcher.add(dir, entry))?;
            batcher.flush()
        },
        |stored| stored.iter().try_for_each(|piece| index.add(&piece.entry, piece.offset, &piece.frames)),
    )?;
    let corruption = checks.map(|checks| checks.verdict(source, context.method, start));
    Ok(Copied { index: index.finish()?, corruption: corruption.unwrap_or_default(), elapsed: started.elapsed() })
}

struct StoredPiece {
    entry: Entry,
    offset: u64,
    /// Encoded here, so that the one thread that writes the index has only to append them.
    frames: Vec<u8>,
}

struct Reader<'a> {
    context: &'a Context<'a>,
    checks: Option<&'a PageChecks<'a>>,
    fell_back: &'a AtomicBool,
    buffer: AlignedBuf,
    pack: PackWriter<'a>,
}

const _: () = assert!(FRAME_BYTES.is_multiple_of(WINDOW_BYTES), "no block may straddle two frames");

impl Reader<'_> {
    /// `None` if the file is gone.
    fn store(&mut self, dir: &Dir, piece: &Piece) -> Result<Option<Vec<u8>>> {
        let name = piece.entry.path.name();
        match &piece.shared {
            Some(file) => self.store_range(dir, piece, file).map(Some),
            None if piece.range.is_empty() => Ok(Some(Vec::new())),
            None => match unless_vanished(FileReader::open(dir, name, self.context.method), dir, name)? {
                Some(file) => self.store_range(dir, piece, &file).map(Some),
                None => {
                    self.warn_changed(&piece.entry, "vanished");
                    Ok(None)
                }
            },
        }
    }

    fn store_range(&mut self, dir: &Dir, Piece { entry, range, .. }: &Piece, file: &FileReader) -> Result<Vec<u8>> {
        let failed = |error| unreadable(&dir.path().join(entry.path.name()), error);
        let checks = self.checks.and_then(|checks| Some((checks, checks.first_block(&entry.path)?)));
        let mut frames = Vec::new();
        for offset in range.clone().step_by(self.buffer.len()) {
            let len = (range.end - offset).min(self.buffer.len() as u64) as usize;
            let _turn = self.context.request.pace.turn(len, &self.context.uploads.run.abort)?;
            let count = self.context.read(file, &mut self.buffer, offset, len).map_err(failed)?;
            // A file that shrank keeps the length that the walk saw; replay truncates it again.
            self.buffer[count..len].fill(0);
            for (raw, offset) in self.buffer[..len].chunks_mut(FRAME_BYTES).zip((offset..).step_by(FRAME_BYTES)) {
                if let Some((checks, first_block)) = checks {
                    checks.check(&entry.path, file, first_block, offset, raw).map_err(failed)?;
                }
                self.pack.append(entry, offset, raw, &mut frames)?;
            }
            self.context.observer.advance(len as u64);
        }

        if self.context.method == ReadMethod::Direct && !file.is_direct() && !self.fell_back.swap(true, Relaxed) {
            let message = format!("O_DIRECT is refused for {}, so files there are read buffered", entry.path);
            self.context.observer.warn(Warning::new("DirectIoUnavailable", message));
        }
        if !self.context.is_online() && range.end == entry.bytes() {
            let stat = file.stat().map_err(failed)?;
            if stat.st_size as u64 != entry.bytes() || Attributes::from(&stat) != entry.attributes {
                self.warn_changed(entry, "changed");
            }
        }
        Ok(frames)
    }

    fn warn_changed(&self, entry: &Entry, how: &str) {
        if !self.context.is_online() {
            let message = format!("{} {how} while it was being backed up", entry.path);
            self.context.observer.warn(Warning::new("FileChanged", message));
        }
    }
}

impl Worker for Reader<'_> {
    type Task = Task;
    type Output = Vec<StoredPiece>;

    fn process(&mut self, task: Task) -> Result<Self::Output> {
        let mut stored = Vec::with_capacity(task.pieces.len());
        for piece in task.pieces {
            if let Some(frames) = self.store(&task.dir, &piece)? {
                stored.push(StoredPiece { entry: piece.entry, offset: piece.range.start, frames });
            }
        }
        Ok(stored)
    }

    fn finish(self) -> Result<()> {
        self.pack.finish().map(drop)
    }
}
