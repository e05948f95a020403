//! Reading WAL, checking it, and storing it as pieces, which are the archive's objects.
//!
//! WAL is divided into blocks of at most 16 MiB, and no piece crosses a block's end. While a block is being written,
//! it is stored in parts. A block that fills up is stored whole, in the place of its last part. So merging reads the
//! parts from `pg_wal` and not from the store, and all that is left to do is to delete them.
//!
//! The caller repeats three steps: [`WalUploader::read_pieces`], [`WalUploader::store`] and [`WalUploader::advance`].

use jiff::Timestamp;

use super::resume::{ResumeOptions, ResumeSearch};
use super::wal_files::{WalFiles, wal_unavailable};
use crate::concurrency::pipeline;
use crate::host::io::buffer::AlignedBuf;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::postgres::on_disk::wal::history::TimelineSpan;
use crate::postgres::on_disk::wal::scanner::WalScanner;
use crate::reporting::error::{Failure, Result};
use crate::repository::archive::piece::{BLOCK_BYTES, NewPiece, PieceLink, PieceNotes};
use crate::repository::archive::writer::{PiecePurpose, PieceWriter};
use crate::repository::archive::{Archive, MergeableBlock};
use crate::repository::format::encoding::codec::Codec;

/// An uploader that is behind stores this many blocks at once.
const UPLOADS_AT_ONCE: usize = 4;

/// Stores one server's WAL in order, from where the archive ends.
pub struct WalUploader<'a> {
    archive: Archive<'a>,
    files: &'a dyn WalFiles,
    writer: PieceWriter,
    /// The last timeline that the archive was told of, with its ancestors.
    history: History,
    /// All WAL before this is stored.
    cursor: WalCursor,
    /// The start of the block that `cursor` is in, or of the timeline if that is later.
    block_start: WalCursor,
    /// How the next piece relates to the WAL that is stored before it.
    link: PieceLink,
    /// Whether the archive holds earlier WAL, but not that just before where this uploader began.
    pub follows_gap: bool,
}

/// A position in the WAL, with what has been learned by reading up to it.
#[derive(Clone)]
struct WalCursor {
    position: Lsn,
    scanner: WalScanner,
    last_commit: Option<Timestamp>,
}

/// Whether a block that has filled up is stored again as one piece.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockMerging {
    On,
    /// The store forbids deleting the parts, so the whole block would only take more room.
    Off,
}

/// WAL that has been read and checked. It stays in memory until it is stored, even if the server removes it.
pub struct PendingPieces {
    pieces: Vec<PlannedPiece>,
    /// Why no more could be read.
    read_failure: Option<Failure>,
}

struct PlannedPiece {
    /// Its own timeline, which may be an ancestor of the server's.
    history: History,
    start: Lsn,
    wal: CheckedWal,
    link: PieceLink,
    purpose: PiecePurpose,
    /// Whether nothing more of this timeline belongs in its block.
    finishes_block: bool,
}

struct CheckedWal {
    raw: AlignedBuf,
    /// What the piece's header says of the commits and other records in it.
    notes: PieceNotes,
    end: WalCursor,
}

impl PendingPieces {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// The latest time up to which these pieces prove that the archive holds every commit.
    pub fn latest_time(&self) -> Option<Timestamp> {
        self.pieces.iter().filter_map(|piece| piece.wal.notes.latest_time()).max()
    }
}

impl<'a> WalUploader<'a> {
    /// Prepares the archive for the server's timeline, and finds out where to begin.
    pub fn resume(
        archive: Archive<'a>,
        files: &'a dyn WalFiles,
        codec: Codec,
        options: &ResumeOptions,
    ) -> Result<Self> {
        archive.repository.prepare_for_writing()?;
        archive.add_history(options.history, files.history_file(options.history).as_deref())?;
        let start = ResumeSearch { archive, files, options }.find()?;
        let scanner = WalScanner::at_segment(files.geometry(), start.segment);
        let cursor = WalCursor { position: start.segment, scanner, last_commit: None };
        Ok(Self {
            archive,
            files,
            writer: PieceWriter::new(codec),
            history: options.history.clone(),
            block_start: cursor.clone(),
            cursor,
            link: start.link,
            follows_gap: start.follows_gap,
        })
    }

    /// All WAL before this is stored.
    pub fn position(&self) -> Lsn {
        self.cursor.position
    }

    pub fn block_bytes(&self) -> u64 {
        BLOCK_BYTES.min(self.files.geometry().segment_bytes)
    }

    /// Switches to the timeline of `history`, if that is another. Call this before any of its WAL is read.
    pub fn follow(&mut self, history: &History) -> Result<()> {
        if *history != self.history {
            self.archive.add_history(history, self.files.history_file(history).as_deref())?;
            self.history = history.clone();
            // The old timeline's last block will never grow, so it is read again to be stored whole.
            self.cursor = self.block_start.clone();
        }
        Ok(())
    }

    /// Reads the next few pieces before `end`. For a position, `complete_until` gives the latest time by which all that
    /// was committed is known to lie before it.
    pub fn read_pieces(
        &self,
        end: Lsn,
        merging: BlockMerging,
        complete_until: impl Fn(Lsn) -> Option<Timestamp>,
    ) -> PendingPieces {
        let mut pieces = Vec::new();
        while pieces.len() < UPLOADS_AT_ONCE {
            match self.read_piece_after(pieces.last(), end, merging, &complete_until) {
                Ok(Some(piece)) => pieces.push(piece),
                Ok(None) => break,
                Err(failure) => return PendingPieces { pieces, read_failure: Some(failure) },
            }
        }
        PendingPieces { pieces, read_failure: None }
    }

    /// Reads the piece that follows `previous`, or else what is stored. `None` if there is no WAL left before `end`.
    fn read_piece_after(
        &self,
        previous: Option<&PlannedPiece>,
        end: Lsn,
        merging: BlockMerging,
        complete_until: impl Fn(Lsn) -> Option<Timestamp>,
    ) -> Result<Option<PlannedPiece>> {
        let next = previous.map_or(&self.cursor, |piece| &piece.wal.end);
        if next.position >= end {
            return Ok(None);
        }
        let TimelineSpan { history, end: timeline_end } = self.history.span_at(next.position);
        let block_end = timeline_end.min(next.position.segment_start(self.block_bytes()).plus(self.block_bytes()));
        let finishes_block = block_end <= end;
        let has_stored_parts = previous.is_none() && self.block_start.position < next.position;
        let purpose = if merging == BlockMerging::Off || !finishes_block {
            PiecePurpose::Extend
        } else if has_stored_parts {
            PiecePurpose::ReplaceParts
        } else {
            PiecePurpose::WholeBlock
        };
        let from = if purpose == PiecePurpose::ReplaceParts { &self.block_start } else { next };
        // Pieces are stored at once, so one that follows a pending piece may reach the archive first.
        let link = if previous.is_some() { PieceLink::Ahead } else { self.link };
        let piece_end = block_end.min(end);
        let wal = self.read_and_check(from, piece_end, complete_until(piece_end))?;
        Ok(Some(PlannedPiece { history, start: from.position, wal, link, purpose, finishes_block }))
    }

    /// Reads the WAL between `from` and `end`, and checks every record in it.
    fn read_and_check(&self, from: &WalCursor, end: Lsn, complete_until: Option<Timestamp>) -> Result<CheckedWal> {
        let len = end.since(from.position) as usize;
        let mut raw = self.files.read(&self.history, from.position, len)?;
        let mut notes = PieceNotes { last_commit: from.last_commit, complete_until, ..PieceNotes::for_new_piece() };
        let mut scanner = from.scanner.clone();
        scanner.feed(&raw[..len], |record| notes.add(record)).map_err(wal_unavailable)?;
        scanner.clear_padding(&mut raw[..len]);
        // The next piece notes a record that is cut off here, unless another shipper writes that piece.
        notes.is_unsure |= scanner.ends_in_notable_record();
        let end = WalCursor { position: end, scanner, last_commit: notes.last_commit };
        Ok(CheckedWal { raw, notes, end })
    }

    /// Stores the pieces, and returns the blocks whose parts can then be deleted. It may be called again after a
    /// failure.
    pub fn store(&self, pending: &PendingPieces) -> Result<Vec<MergeableBlock>> {
        let mut mergeable_blocks = Vec::new();
        for outcome in pipeline::map(&pending.pieces, UPLOADS_AT_ONCE, |piece| self.store_piece(piece)) {
            mergeable_blocks.extend(outcome?);
        }
        Ok(mergeable_blocks)
    }

    fn store_piece(&self, piece: &PlannedPiece) -> Result<Option<MergeableBlock>> {
        let len = piece.wal.end.position.since(piece.start) as usize;
        let new_piece = NewPiece {
            segment: piece.start.segment_start(self.files.geometry().segment_bytes),
            start: piece.start,
            raw: &piece.wal.raw[..len],
            link: piece.link,
            notes: &piece.wal.notes,
        };
        self.writer.add(self.archive, &piece.history, new_piece, piece.purpose)
    }

    /// Moves past pieces that have been stored. It then fails if the WAL after them could not be read.
    pub fn advance(&mut self, stored: PendingPieces) -> Result<()> {
        for piece in stored.pieces {
            if piece.finishes_block {
                self.block_start = piece.wal.end.clone();
            }
            self.cursor = piece.wal.end;
            self.link = PieceLink::Next;
        }
        match stored.read_failure {
            Some(failure) => Err(failure),
            None => Ok(()),
        }
    }
}
