//! Where the objects of a cluster's WAL archive lie, and listing its pieces.
//!
//! A piece is an object that holds a range of one WAL segment. Its key is
//! `wal/CLUSTER/log/HISTORY/SEGMENT/FROM-TO-LINK-RANDOM.wal`, so a timeline's pieces are listed in the order of their
//! starts. `HISTORY` is a history ID, which tells apart two timelines of the same number. No piece crosses the end of a
//! block, which is a segment or 16 MiB of a larger one.
//!
//! Every listing of pieces is fetched as it is read, since a timeline may have millions.

use std::fmt::Display;
use std::ops::Range;

use super::piece::{BLOCK_BYTES, WalPiece};
use crate::postgres::lsn::Lsn;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::format::names::ClusterId;
use crate::store::ScanRequest;

/// The start of the keys of every cluster's archive.
pub const PREFIX: &str = "wal/";

/// One cluster's WAL archive.
#[derive(Clone, Copy)]
pub struct Archive<'a> {
    pub repository: &'a Repository,
    pub cluster: &'a ClusterId,
}

impl<'a> Archive<'a> {
    /// The key in the store of what has this path within the archive.
    pub(super) fn key(&self, path: impl Display) -> String {
        format!("{PREFIX}{}/{path}", self.cluster)
    }

    pub(super) fn timeline_folder(&self, history_id: &str) -> String {
        self.key(format_args!("log/{history_id}/"))
    }

    pub(super) fn segment_folder(&self, history_id: &str, segment: Lsn) -> String {
        format!("{}{:016X}/", self.timeline_folder(history_id), segment.0)
    }

    /// A key that sorts just before those of the pieces that start at `position`, which lies in `segment`.
    pub(super) fn key_before(&self, history_id: &str, segment: Lsn, position: Lsn) -> String {
        format!("{}{:08X}", self.segment_folder(history_id, segment), position.since(segment))
    }

    /// Lists pieces, and skips any object whose key is not that of a piece.
    pub(super) fn scan_pieces(&self, scan: ScanRequest) -> impl Iterator<Item = Result<WalPiece>> + use<'a> {
        let objects = self.repository.store.scan(scan);
        objects.filter_map(|object| object.map(WalPiece::parse).transpose())
    }

    /// Lists the IDs of the histories that have pieces.
    pub fn history_ids(&self) -> Result<Vec<String>> {
        self.repository.store.folders(&self.key("log/"))
    }

    /// Lists all of one timeline's own pieces, in the order of their starts. Its ancestors' are not among them.
    pub fn pieces(&self, history_id: &str) -> impl Iterator<Item = Result<WalPiece>> + use<'a> {
        self.scan_pieces(ScanRequest::under(self.timeline_folder(history_id)))
    }

    /// Lists a timeline's own pieces from the segment that starts at `segment` on.
    pub fn pieces_from(&self, history_id: &str, segment: Lsn) -> impl Iterator<Item = Result<WalPiece>> + use<'a> {
        let start = self.key_before(history_id, segment, segment);
        self.scan_pieces(ScanRequest::under(self.timeline_folder(history_id)).after(start))
    }

    /// Lists the pieces of all timelines, or only those whose keys sort after `start`.
    pub fn all_pieces(&self, start: Option<String>) -> impl Iterator<Item = Result<WalPiece>> + use<'a> {
        self.scan_pieces(ScanRequest { after: start, ..ScanRequest::under(self.key("log/")) })
    }

    /// Finds a timeline's earliest piece, at the cost of one small request.
    pub fn first_piece(&self, history_id: &str) -> Result<Option<WalPiece>> {
        let scan = ScanRequest::under(self.timeline_folder(history_id)).in_pages_of(2);
        self.scan_pieces(scan).next().transpose()
    }

    /// Lists those of a timeline's own pieces that may overlap `range`: all that start before `range.end`, from the
    /// block of `range.start` on.
    pub fn pieces_in(
        &self,
        history_id: &str,
        segment_bytes: u64,
        range: Range<Lsn>,
    ) -> impl Iterator<Item = Result<WalPiece>> + use<'a> {
        let first_segment = range.start.segment_start(segment_bytes);
        let first_block = range.start.segment_start(BLOCK_BYTES.min(segment_bytes));
        let is_within_one_segment = range.end <= first_segment.plus(segment_bytes);
        let folder = if is_within_one_segment {
            self.segment_folder(history_id, first_segment)
        } else {
            self.timeline_folder(history_id)
        };
        let scan = ScanRequest::under(folder).after(self.key_before(history_id, first_segment, first_block));
        self.scan_pieces(scan).take_while(move |listed| match listed {
            Ok(piece) => piece.range.start < range.end,
            // The caller must see the failure, or it would take the listing for complete.
            Err(_) => true,
        })
    }
}
