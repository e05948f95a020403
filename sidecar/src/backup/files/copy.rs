//! The data path: each reader reads, checks, fingerprints and compresses in one buffer on one thread.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tiptoe_api::event::Warning;
use tiptoe_api::plan::IoMode;

use super::baseline::Baseline;
use super::changed_pages::{Sieve, Sifted};
use super::checksums::{PageChecks, WINDOW_BYTES};
use super::tasks::{Batcher, Piece, Task};
use super::walk::walk;
use crate::backup::Context;
use crate::concurrency::pipeline::{self, Worker};
use crate::host::io::buffer::{AlignedBuf, Pool};
use crate::host::io::dir::Dir;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::files;
use crate::postgres::on_disk::summaries::Changes;
use crate::reporting::error::{Result, unreadable};
use crate::repository::backups::index::{Index, IndexWriter};
use crate::repository::backups::pack::{FRAME_BYTES, PackWriter};
use crate::repository::format::manifest::Corruption;
use crate::repository::format::record::{Attributes, Entry};

/// The last packs upload with nothing to overlap them, so a small backup keeps its packs under the plan's
/// part size: this fraction of what one reader reads.
const PACK_SHARE: u64 = 128;
const SMALL_PACK_BYTES: u64 = 8 << 20;

pub struct Copied {
    pub index: Index,
    pub corruption: Corruption,
    pub elapsed: Duration,
    pub counts: Counts,
}

#[derive(Default)]
pub struct Counts {
    pub read_bytes: u64,
    /// By the position of the run that they come from.
    pub resumed_bytes: BTreeMap<u16, u64>,
    pub tablespace_bytes: BTreeMap<u32, u64>,
}

impl Counts {
    fn add(&mut self, piece: &StoredPiece) {
        self.read_bytes += piece.read_bytes;
        piece
            .sifted
            .resumed
            .iter()
            .for_each(|(run, bytes)| *self.resumed_bytes.entry(*run).or_default() += u64::from(*bytes));
        if let Some(oid) = files::tablespace_of(piece.entry.path.as_bytes()).filter(|_| piece.offset == 0) {
            *self.tablespace_bytes.entry(oid).or_default() += piece.entry.bytes();
        }
    }
}

/// Stores every file that the walk finds. `start` is where an online backup's WAL begins.
pub fn copy_files(context: &Context, start: Option<Lsn>, changes: Option<&Changes>) -> Result<Copied> {
    let started = Instant::now();
    let Context { source, request, uploads, observer, repository, foundation, .. } = *context;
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
        buffer: AlignedBuf::new(plan.read_buffer_bytes() as usize),
        read_size_bytes: read_bytes as u64,
        pack: PackWriter::new(uploads, &foundation.data, &pool),
    };
    let parent = foundation.parent.as_ref().ok().map(|parent| repository.read(parent, &parent.data)).transpose()?;
    let (mut index, mut counts) = (IndexWriter::new(uploads, &foundation.data), Counts::default());
    pipeline::run(
        "reader",
        uploads.abort,
        (0..plan.readers).map(reader).collect(),
        |queue| {
            let mut baseline = Baseline::open(context, parent.as_ref(), changes)?;
            let mut batcher = Batcher::new(read_bytes, context.method, |mut task: Task| {
                for piece in &mut task.pieces {
                    piece.known = baseline.look_up(&piece.entry, &piece.range)?;
                }
                queue.submit(task)
            });
            walk(source, &|warning| observer.warn(warning), &mut |dir, entry| {
                let may_be_replaced =
                    context.is_online() && entry.bytes() > 0 && files::may_be_replaced(entry.path.parent());
                if may_be_replaced { batcher.add_open(dir, entry) } else { batcher.add(dir, entry) }
            })?;
            batcher.flush()
        },
        |stored| {
            stored.iter().for_each(|piece| counts.add(piece));
            stored.iter().try_for_each(|piece| index.add(&piece.entry, piece.offset, &piece.sifted.records))
        },
    )?;
    let corruption = checks.map(|checks| checks.verdict(source, context.method, start));
    Ok(Copied {
        index: index.finish()?,
        corruption: corruption.unwrap_or_default(),
        elapsed: started.elapsed(),
        counts,
    })
}

struct StoredPiece {
    entry: Entry,
    offset: u64,
    sifted: Sifted,
    read_bytes: u64,
}

struct Reader<'a> {
    context: &'a Context<'a>,
    checks: Option<&'a PageChecks<'a>>,
    fell_back: &'a AtomicBool,
    buffer: AlignedBuf,
    read_size_bytes: u64,
    pack: PackWriter<'a>,
}

const _: () = assert!(FRAME_BYTES.is_multiple_of(WINDOW_BYTES), "no block may straddle two frames");

impl Reader<'_> {
    /// `None` if the file is gone.
    fn store(&mut self, dir: &Dir, piece: Piece) -> Result<Option<StoredPiece>> {
        let (mut sieve, mut read_bytes) = (Sieve::new(&piece.entry, piece.range.start, &piece.known), 0);
        if piece.known.reads(piece.range.clone(), 1).next().is_some() {
            let Some(file) = piece.open(dir, self.context.method)? else {
                self.warn_changed(&piece.entry, "vanished");
                return Ok(None);
            };
            read_bytes = self.read_into(&mut sieve, dir, &piece, &file)?;
        }
        self.context.observer.advance(piece.range.end - piece.range.start - read_bytes);
        let sifted = sieve.finish(&mut self.pack)?;
        Ok(Some(StoredPiece { entry: piece.entry, offset: piece.range.start, sifted, read_bytes }))
    }

    /// Returns how much it read.
    fn read_into(&mut self, sieve: &mut Sieve, dir: &Dir, piece: &Piece, file: &FileReader) -> Result<u64> {
        let Piece { entry, range, known, .. } = piece;
        let failed = |error| unreadable(&dir.path().join(entry.path.name()), error);
        let checks = self.checks.and_then(|checks| Some((checks, checks.first_block(&entry.path)?)));
        let mut read_bytes = 0;
        for read in known.reads(range.clone(), self.read_size_bytes) {
            let (offset, len) = (read.start, (read.end - read.start) as usize);
            let _turn = self.context.request.pace.turn(len, self.context.uploads.abort)?;
            let count = self.context.read(file, &mut self.buffer, offset, len).map_err(failed)?;
            // A file that shrank keeps the length that the walk saw; replay truncates it again.
            self.buffer[count..len].fill(0);
            for (raw, offset) in self.buffer[..len].chunks_mut(FRAME_BYTES).zip((offset..).step_by(FRAME_BYTES)) {
                if let Some((checks, first_block)) = checks {
                    checks.check(&entry.path, file, first_block, offset, raw).map_err(failed)?;
                }
                sieve.add(&mut self.pack, offset, raw)?;
            }
            self.context.observer.advance(len as u64);
            read_bytes += len as u64;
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
        Ok(read_bytes)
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
        task.pieces.into_iter().filter_map(|piece| self.store(&task.dir, piece).transpose()).collect()
    }

    fn finish(self) -> Result<()> {
        self.pack.finish()
    }
}
