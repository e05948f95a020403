//! Reading WAL, checking it, and storing it as pieces. Nothing here waits, retries or looks at a clock.
//!
//! A block that fills up is stored whole, in the place of its last part. So merging reads the parts from `pg_wal` and
//! not from the store, and all that is left to do is to delete them.

use jiff::Timestamp;

use crate::concurrency::pipeline;
use crate::host::io::buffer::AlignedBuf;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::postgres::on_disk::wal::{Geometry, Scanner};
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::archive::Archive;
use crate::repository::archive::piece::{BLOCK_BYTES, Link, NewPiece, Notes};
use crate::repository::archive::route::Route;
use crate::repository::archive::writer::{Mergeable, PieceWriter, Purpose};
use crate::repository::format::codec::Codec;

/// When it is behind by that many blocks.
const UPLOADS_AT_ONCE: usize = 4;

/// One server's `pg_wal`.
pub trait WalFiles: Sync {
    fn geometry(&self) -> Geometry;

    /// The range lies within one segment.
    fn read(&self, history: &History, start: Lsn, len: usize) -> Result<AlignedBuf>;

    /// Where the latest checkpoint's WAL starts. The server has all from there on.
    fn redo(&self) -> Result<Lsn>;

    fn history_file(&self, history: &History) -> Option<Vec<u8>>;

    fn has(&self, history: &History, segment: Lsn) -> bool {
        let head = self.read(history, segment, 64);
        head.is_ok_and(|head| Geometry::of_segment(&head) == Some((self.geometry(), segment)))
    }
}

pub fn unavailable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::WalUnavailable, format!("cannot ship WAL: {cause}"), "take a backup if a gap follows")
}

/// A place in the WAL, with what has been learned by reading up to it.
#[derive(Clone)]
struct Cursor {
    position: Lsn,
    scanner: Scanner,
    last_commit: Option<Timestamp>,
}

pub struct Uploader<'a> {
    archive: Archive<'a>,
    files: &'a dyn WalFiles,
    writer: PieceWriter,
    /// The last one that the archive was told of.
    history: History,
    cursor: Cursor,
    /// Where the block starts that `cursor` is in, or the timeline if that is later.
    block_start: Cursor,
    link: Link,
    /// The archive holds earlier WAL, but not that just before where this uploader began.
    pub follows_gap: bool,
}

/// Where an uploader may begin.
pub struct Resumption<'a> {
    pub history: &'a History,
    /// How far the server's WAL goes.
    pub position: Lsn,
    /// Earlier segments have proved unreadable.
    pub first_segment_to_try: Lsn,
    pub hole_to_fill: Option<Lsn>,
}

/// WAL that has been read and checked. It stays in memory until it is stored, even if the server removes it.
pub struct Batch {
    blocks: Vec<Block>,
    /// Why no more could be read.
    failure: Option<Failure>,
}

struct Block {
    history: History,
    start: Lsn,
    end: Cursor,
    raw: AlignedBuf,
    link: Link,
    notes: Notes,
    purpose: Purpose,
    /// Nothing more of this timeline belongs in its block.
    is_finished: bool,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// The latest moment that its pieces prove to be complete.
    pub fn latest_time(&self) -> Option<Timestamp> {
        self.blocks.iter().filter_map(|block| block.notes.latest_time()).max()
    }
}

impl<'a> Uploader<'a> {
    /// Starts a little before the archive's end, so that a cluster that was rolled back is found out at once.
    pub fn resume(archive: Archive<'a>, files: &'a dyn WalFiles, codec: Codec, from: &Resumption) -> Result<Self> {
        let Resumption { history, position, first_segment_to_try, hole_to_fill } = *from;
        archive.repository.prepare_for_writing()?;
        archive.add_history(history, files.history_file(history).as_deref())?;
        let segment_of = |lsn: Lsn| lsn.segment_start(files.geometry().segment_bytes);
        let is_usable =
            |start: &Lsn| *start >= first_segment_to_try && (files.has(history, *start) || *start == position);
        let end = list_near(archive, files, history, position)?.end();
        let at_end = end.map(|end| end.min(position)).into_iter().flat_map(|end| [Lsn(end.0.saturating_sub(1)), end]);
        let (start, link) = match hole_to_fill.into_iter().chain(at_end).map(segment_of).find(is_usable) {
            Some(start) => (start, Link::Next),
            None => {
                let redo = segment_of(files.redo()?).max(first_segment_to_try);
                let anchor = latest_anchor(archive, history)?.filter(|anchor| is_usable(anchor) && Some(*anchor) > end);
                (anchor.unwrap_or(redo).min(redo), Link::Fresh)
            }
        };
        let follows_gap = match end {
            Some(end) => start > end,
            None => holds_wal_before(archive, history, start)?,
        };
        let cursor =
            Cursor { position: start, scanner: Scanner::at_segment(files.geometry(), start), last_commit: None };
        Ok(Self {
            archive,
            files,
            writer: PieceWriter::new(codec),
            history: history.clone(),
            block_start: cursor.clone(),
            cursor,
            link,
            follows_gap,
        })
    }

    /// All before it is stored.
    pub fn position(&self) -> Lsn {
        self.cursor.position
    }

    pub fn block_bytes(&self) -> u64 {
        BLOCK_BYTES.min(self.files.geometry().segment_bytes)
    }

    /// Call before any WAL of `history` is read.
    pub fn follow(&mut self, history: &History) -> Result<()> {
        if *history != self.history {
            self.archive.add_history(history, self.files.history_file(history).as_deref())?;
            self.history = history.clone();
            // The old timeline's last block will never grow, even if all of it is stored already.
            self.cursor = self.block_start.clone();
        }
        Ok(())
    }

    /// Reads the next few blocks before `end`. `complete_until` says what is known of the commits before a position.
    pub fn read_batch(&self, end: Lsn, merges: bool, complete_until: impl Fn(Lsn) -> Option<Timestamp>) -> Batch {
        let mut batch = Batch { blocks: Vec::new(), failure: None };
        while batch.blocks.len() < UPLOADS_AT_ONCE && batch.failure.is_none() {
            let previous = batch.blocks.last();
            let mut from = previous.map_or(&self.cursor, |block| &block.end);
            if from.position >= end {
                break;
            }
            let (history, fork) = self.history.leg_at(from.position);
            let block_end = fork.min(from.position.segment_start(self.block_bytes()).plus(self.block_bytes()));
            let is_finished = block_end <= end;
            let mut purpose = if merges && is_finished { Purpose::WholeBlock } else { Purpose::Extend };
            if purpose == Purpose::WholeBlock && previous.is_none() && self.block_start.position < from.position {
                (from, purpose) = (&self.block_start, Purpose::ReplaceParts);
            }
            let link = if previous.is_some() { Link::Ahead } else { self.link };
            let (start, piece_end) = (from.position, block_end.min(end));
            match self.read_and_check(from.clone(), piece_end, complete_until(piece_end)) {
                Ok((raw, notes, end)) => {
                    batch.blocks.push(Block { history, start, end, raw, link, notes, purpose, is_finished });
                }
                Err(failure) => batch.failure = Some(failure),
            }
        }
        batch
    }

    fn read_and_check(
        &self,
        mut cursor: Cursor,
        end: Lsn,
        complete_until: Option<Timestamp>,
    ) -> Result<(AlignedBuf, Notes, Cursor)> {
        let len = end.since(cursor.position) as usize;
        let mut raw = self.files.read(&self.history, cursor.position, len)?;
        let mut notes = Notes { last_commit: cursor.last_commit, complete_until, ..Notes::default() };
        cursor.scanner.feed(&raw[..len], |record| notes.add(record)).map_err(unavailable)?;
        cursor.scanner.clear_padding(&mut raw[..len]);
        // The next piece notes that record, unless another shipper writes it.
        notes.is_unsure |= cursor.scanner.ends_in_notable_record();
        let cursor = Cursor { position: end, last_commit: notes.last_commit, ..cursor };
        Ok((raw, notes, cursor))
    }

    /// May be called again after a failure. Returns the blocks whose parts can now be deleted.
    pub fn store(&self, batch: &Batch) -> Result<Vec<Mergeable>> {
        let add = |block: &Block| {
            let piece = NewPiece {
                segment: block.start.segment_start(self.files.geometry().segment_bytes),
                start: block.start,
                raw: &block.raw[..block.end.position.since(block.start) as usize],
                link: block.link,
                notes: &block.notes,
            };
            self.writer.add(self.archive, &block.history, piece, block.purpose)
        };
        pipeline::map(&batch.blocks, UPLOADS_AT_ONCE, add).into_iter().filter_map(Result::transpose).collect()
    }

    /// Moves past a batch that has been stored. Fails if the WAL after it could not be read.
    pub fn advance(&mut self, batch: Batch) -> Result<()> {
        for block in batch.blocks {
            if block.is_finished {
                self.block_start = block.end.clone();
            }
            (self.cursor, self.link) = (block.end, Link::Next);
        }
        batch.failure.map_or(Ok(()), Err)
    }
}

/// Lists back from the server's position until it finds the archive's end, or passes the server's oldest segment. So
/// the cost of a start does not depend on the archive's age.
fn list_near(archive: Archive, files: &dyn WalFiles, history: &History, position: Lsn) -> Result<Route> {
    let segment_bytes = files.geometry().segment_bytes;
    let current = position.segment_start(segment_bytes);
    let mut back_bytes = 0;
    loop {
        let start = Lsn(current.0.saturating_sub(back_bytes));
        let route = archive.list_part(history, segment_bytes, start..current.plus(segment_bytes))?;
        if route.end().is_some() || start == Lsn(0) || start < current && !files.has(history, start) {
            return Ok(route);
        }
        back_bytes = (2 * back_bytes).max(segment_bytes);
    }
}

fn holds_wal_before(archive: Archive, history: &History, position: Lsn) -> Result<bool> {
    for (leg, end) in history.legs().rev() {
        if archive.first_piece(&leg.id())?.is_some_and(|first| first.range.start < position.min(end)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Starting there spares a new archive, or one with a gap, the wait for another backup.
fn latest_anchor(archive: Archive, history: &History) -> Result<Option<Lsn>> {
    let (manifests, _) = archive.repository.manifests(&archive.repository.find(Some(archive.cluster), None)?);
    let on_route =
        manifests.iter().filter(|it| it.online().is_some_and(|online| history.passes(&online.history, online.end())));
    Ok(on_route.filter_map(|manifest| manifest.anchor()).max())
}
