//! Deleting the pieces that another piece covers, which is the second half of a merge.
//!
//! A piece is an object of the WAL archive. The first half of a merge stores a finished block (a segment, or 16 MiB of
//! a larger one) as one piece, which then covers the small ones that were shipped while the block was being written.
//!
//! A piece's *link* says how it joins the WAL before it. `Fresh` means that archiving began anew there, so WAL that is
//! missing before it is a known *gap*, and not a lost object.
//!
//! Pieces are ranked by their start, then by the further end, then by link, with `Fresh` first, and by key. A piece is
//! deleted only for one that ranks before it and has been read back, so two processes never delete each other's
//! last copy.

use std::cmp::Reverse;
use std::ops::Range;

use super::layout::Archive;
use super::piece::{PieceLink, WalPiece, is_unreadable_piece};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::Result;
use crate::store::MAX_DELETE_KEYS;

/// A block that has been stored as one piece, so that its smaller pieces can be deleted.
pub struct MergeableBlock {
    pub history: History,
    pub range: Range<Lsn>,
    /// The key of that piece, if it has been read back.
    pub verified_key: Option<String>,
}

impl Archive<'_> {
    /// Deletes the pieces of one timeline in `range` that another covers. `verified_keys` are those of the pieces that
    /// the caller has read back already.
    pub fn delete_covered_pieces(
        &self,
        history: &History,
        segment_bytes: u64,
        range: Range<Lsn>,
        verified_keys: &[String],
    ) -> Result<()> {
        let mut deleter =
            CoveredPieceDeleter { archive: *self, verified_keys, cover: None, keys_to_delete: Vec::new() };
        let mut with_same_start: Vec<WalPiece> = Vec::new();
        for piece in self.pieces_in(&history.id(), segment_bytes, range) {
            let piece = piece?;
            if with_same_start.first().is_some_and(|first| first.range.start != piece.range.start) {
                deleter.visit_in_rank_order(std::mem::take(&mut with_same_start))?;
            }
            with_same_start.push(piece);
        }
        deleter.visit_in_rank_order(with_same_start)?;
        deleter.flush()
    }

    /// Fails where the credentials may not delete pieces. To find out, it deletes a key that does not exist.
    pub fn check_may_delete(&self) -> Result<()> {
        self.repository.store.delete(&self.key("log/probe"))
    }
}

/// Goes through pieces in the order of their rank, and deletes in batches those that an earlier one covers.
struct CoveredPieceDeleter<'a> {
    archive: Archive<'a>,
    verified_keys: &'a [String],
    /// The piece that reaches furthest so far.
    cover: Option<CoveringPiece>,
    keys_to_delete: Vec<String>,
}

struct CoveringPiece {
    piece: WalPiece,
    readability: Readability,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Readability {
    /// A covering piece is read only once there is something to delete for it.
    NotReadYet,
    Readable,
    Unreadable,
}

impl CoveredPieceDeleter<'_> {
    /// `pieces` all have one start, which is later than that of any piece before them.
    fn visit_in_rank_order(&mut self, mut pieces: Vec<WalPiece>) -> Result<()> {
        pieces.sort_by_cached_key(|piece| (Reverse(piece.range.end), piece.link, piece.object.key.clone()));
        for piece in pieces {
            if self.is_safely_covered(&piece)? {
                self.keys_to_delete.push(piece.object.key);
            } else if self.is_better_cover(&piece) {
                self.cover = Some(CoveringPiece { piece, readability: Readability::NotReadYet });
            }
            if self.keys_to_delete.len() == MAX_DELETE_KEYS {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Whether nothing is lost if `piece` is deleted. This reads the covering piece back, the first time it matters.
    fn is_safely_covered(&mut self, piece: &WalPiece) -> Result<bool> {
        let Some(cover) = &mut self.cover else { return Ok(false) };
        if cover.piece.range.end < piece.range.end {
            return Ok(false);
        }
        // This piece may be the only record that the hole before it is a gap, and not damage.
        if piece.link == PieceLink::Fresh && cover.piece.link != PieceLink::Fresh {
            return Ok(false);
        }
        if cover.readability == Readability::NotReadYet {
            let is_verified = self.verified_keys.contains(&cover.piece.object.key);
            cover.readability =
                if is_verified { Readability::Readable } else { read_back(self.archive, &cover.piece)? };
        }
        Ok(cover.readability == Readability::Readable)
    }

    fn is_better_cover(&self, piece: &WalPiece) -> bool {
        let Some(cover) = &self.cover else { return true };
        cover.readability == Readability::Unreadable || cover.piece.range.end < piece.range.end
    }

    fn flush(&mut self) -> Result<()> {
        let keys = std::mem::take(&mut self.keys_to_delete);
        self.archive.repository.store.delete_all(&keys)
    }
}

fn read_back(archive: Archive, piece: &WalPiece) -> Result<Readability> {
    match archive.repository.read_piece(piece) {
        Ok(_) => Ok(Readability::Readable),
        Err(failure) if is_unreadable_piece(&failure) => Ok(Readability::Unreadable),
        Err(failure) => Err(failure),
    }
}
