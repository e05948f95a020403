//! Deleting the pieces that another piece covers, which is the second half of a merge.
//!
//! Pieces are ranked by their start, then by the further end, then by link and key. A piece is deleted only for one
//! that ranks before it and has been read back, so two processes never delete each other's last copy.

use std::cmp::Reverse;
use std::ops::Range;

use super::Archive;
use super::piece::{Link, Piece};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::reporting::error::{Reason, Result};
use crate::store::MAX_DELETE_KEYS;

struct Sweep<'a> {
    archive: Archive<'a>,
    verified_keys: &'a [String],
    cover: Option<Cover>,
    doomed_keys: Vec<String>,
}

/// The piece that reaches furthest so far.
struct Cover {
    piece: Piece,
    /// It is read only once there is something to delete for it.
    is_sound: Option<bool>,
}

impl Archive<'_> {
    /// `verified_keys` are pieces that the caller has read back already.
    pub fn delete_covered_pieces(
        &self,
        history: &History,
        segment_bytes: u64,
        range: Range<Lsn>,
        verified_keys: &[String],
    ) -> Result<()> {
        let mut sweep = Sweep { archive: *self, verified_keys, cover: None, doomed_keys: Vec::new() };
        let mut same_start: Vec<Piece> = Vec::new();
        for piece in self.pieces_in(&history.id(), segment_bytes, range) {
            let piece = piece?;
            if same_start.first().is_some_and(|first| first.range.start != piece.range.start) {
                sweep.judge(std::mem::take(&mut same_start))?;
            }
            same_start.push(piece);
        }
        sweep.judge(same_start)?;
        self.repository.store.delete_all(&sweep.doomed_keys)
    }

    /// Fails where the credentials may not delete pieces. It deletes a key that does not exist.
    pub fn try_deleting(&self) -> Result<()> {
        self.repository.store.delete(&self.key("log/probe"))
    }
}

impl Sweep<'_> {
    /// `pieces` all have one start, later than that of any before them.
    fn judge(&mut self, mut pieces: Vec<Piece>) -> Result<()> {
        pieces.sort_by_cached_key(|piece| (Reverse(piece.range.end), piece.link, piece.object.key.clone()));
        for piece in pieces {
            if self.is_covered(&piece)? {
                self.doomed_keys.push(piece.object.key);
            } else if self
                .cover
                .as_ref()
                .is_none_or(|it| it.is_sound == Some(false) || it.piece.range.end < piece.range.end)
            {
                self.cover = Some(Cover { piece, is_sound: None });
            }
            if self.doomed_keys.len() == MAX_DELETE_KEYS {
                self.archive.repository.store.delete_all(&std::mem::take(&mut self.doomed_keys))?;
            }
        }
        Ok(())
    }

    fn is_covered(&mut self, piece: &Piece) -> Result<bool> {
        let Some(cover) = self.cover.as_mut().filter(|cover| cover.piece.range.end >= piece.range.end) else {
            return Ok(false);
        };
        // This piece may be the only record that the hole before it is a gap, and not damage.
        if piece.link == Link::Fresh && cover.piece.link != Link::Fresh {
            return Ok(false);
        }
        if cover.is_sound.is_none() && !self.verified_keys.contains(&cover.piece.object.key) {
            cover.is_sound = match self.archive.repository.read_piece(&cover.piece) {
                Ok(_) => Some(true),
                Err(failure) if failure.reason.is_damage() || failure.reason == Reason::KeyWrong => Some(false),
                Err(failure) => return Err(failure),
            };
        }
        Ok(cover.is_sound != Some(false))
    }
}
