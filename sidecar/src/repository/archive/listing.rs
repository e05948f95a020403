//! What the archive holds at one moment, in memory that grows with its gaps and not with its pieces.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;

use super::coverage::Coverage;
use super::piece::{BLOCK_BYTES, Piece};
use super::route::Route;
use super::writer::Mergeable;
use super::{Archive, Heartbeat};
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::history::History;
use crate::reporting::error::{Result, damaged};
use crate::repository::format::names::ClusterId;
use crate::store::Scan;

/// A merged piece is among this many at the start of its block.
const FIRST_PIECES_OF_BLOCK: u16 = 32;
/// Only recent segments are being merged, so only the last holes can be ones that a merge made a listing see.
const SPANS_TO_CONFIRM: usize = 8;

pub struct Listing {
    pub cluster: ClusterId,
    /// By timeline, lowest first.
    pub histories: Vec<History>,
    /// By the ID of their history.
    pub(super) coverage: BTreeMap<String, Coverage>,
    pub(super) heartbeats: BTreeMap<String, Heartbeat>,
}

impl Listing {
    pub fn empty(cluster: &ClusterId) -> Self {
        let (histories, coverage, heartbeats) = Default::default();
        Self { cluster: cluster.clone(), histories, coverage, heartbeats }
    }

    pub fn route(&self, history: &History) -> Route {
        Route::new(self, history)
    }

    /// Adds a history and its ancestors.
    pub fn learn(&mut self, history: &History) {
        if !self.histories.contains(history) {
            self.histories.extend(history.legs().map(|(leg, _)| leg));
            self.histories.sort_by_cached_key(History::id);
            self.histories.dedup();
        }
    }

    /// When a piece of that timeline's own was last written.
    pub fn last_written_on(&self, history: &History) -> Option<Timestamp> {
        self.coverage.get(&history.id())?.last_written
    }

    /// The segments in which one piece covers another, as an interrupted merge leaves them.
    pub fn mergeable(&self, segment_bytes: u64) -> Vec<Mergeable> {
        let mut mergeable = Vec::new();
        for history in &self.histories {
            for segment in self.coverage.get(&history.id()).iter().flat_map(|it| &it.segments_with_covered_pieces) {
                let range = *segment..segment.plus(segment_bytes);
                mergeable.push(Mergeable { history: history.clone(), range, verified_key: None });
            }
        }
        mergeable
    }

    pub fn last_written(&self) -> Option<Timestamp> {
        self.coverage.values().filter_map(|coverage| coverage.last_written).max()
    }
}

impl Archive<'_> {
    /// Lists all of it. `known` are histories from elsewhere, such as backups.
    pub fn list<'h>(&self, known: impl IntoIterator<Item = &'h History>) -> Result<Listing> {
        // Reading in the opposite order to the writers' means that whatever is seen has what it rests on.
        let mut listing = Listing::empty(self.cluster);
        listing.heartbeats = self.heartbeats()?;
        for id in self.history_ids()? {
            let mut coverage = Coverage::default();
            self.fold(&id, self.pieces(&id), &mut coverage)?;
            listing.coverage.insert(id, coverage);
        }
        listing.coverage.retain(|_, coverage| !coverage.spans.is_empty());
        known.into_iter().for_each(|history| listing.learn(history));
        let highest_known = listing.histories.last().map(|history| history.timeline);
        self.histories()?.iter().for_each(|(history, _)| listing.learn(history));
        listing.learn(&History::without_forks(Timeline(1)));

        // A timeline with no history could be the latest, unless a backup is on a higher one.
        let ids: Vec<_> = listing.histories.iter().map(History::id).collect();
        let first_unsurpassed = highest_known.map_or(String::new(), |timeline| format!("{:08X}", timeline.0));
        if let Some(id) = listing.coverage.keys().find(|id| !ids.contains(id) && **id >= first_unsurpassed) {
            let key = self.key(format_args!("history/{id}.json"));
            return Err(damaged(format_args!("{}/{key} is missing", self.repository.location())));
        }
        Ok(listing)
    }

    /// Lists only the part of one route that lies in `range`, and no heartbeat.
    pub fn list_part(&self, history: &History, segment_bytes: u64, range: Range<Lsn>) -> Result<Route> {
        let mut listing = Listing::empty(self.cluster);
        for leg in super::reader::legs_in(history, segment_bytes, &range) {
            let pieces = self.pieces_in(&leg.history_id, segment_bytes, range.start..range.end.min(leg.end));
            self.fold(&leg.history_id, pieces, listing.coverage.entry(leg.history_id.clone()).or_default())?;
        }
        Ok(listing.route(history))
    }

    /// Takes from a listing the WAL that a prune or an expiry rule has taken from the start of each timeline since, and
    /// returns whether there was any.
    pub fn forget_deleted(&self, listing: &mut Listing) -> Result<bool> {
        let mut has_changed = false;
        for (id, coverage) in &mut listing.coverage {
            let start = self.first_piece(id)?.map_or(Lsn::MAX, |first| first.range.start);
            has_changed |= coverage.spans.first().is_some_and(|first| first.range.start < start);
            coverage.forget_before(start);
        }
        listing.coverage.retain(|_, coverage| !coverage.spans.is_empty());
        Ok(has_changed)
    }

    /// Adds to a listing what shippers have stored at the end of `current` since.
    pub fn add_new_pieces(&self, listing: &mut Listing, current: &History, segment_bytes: u64) -> Result<()> {
        listing.heartbeats = self.heartbeats()?;
        let id = current.id();
        let coverage = listing.coverage.entry(id.clone()).or_default();
        let last_in_order = coverage.spans.iter().rfind(|span| span.first_in_order.is_some());
        let start = last_in_order.map_or(Lsn(0), |span| span.range.end);
        self.fold(&id, self.pieces_in(&id, segment_bytes, start..Lsn::MAX), coverage)
    }

    fn fold(&self, id: &str, pieces: impl Iterator<Item = Result<Piece>>, coverage: &mut Coverage) -> Result<()> {
        let mut furthest = Lsn::MAX..Lsn(0);
        for piece in pieces {
            let piece = piece?;
            coverage.add(&piece);
            if piece.range.end <= furthest.end || piece.range.start == furthest.start {
                coverage.note_covered_piece(piece.segment);
            }
            if piece.range.end > furthest.end {
                furthest = piece.range;
            }
        }
        // A listing can pass the place of a merged piece just before it is written, and reach its parts just after
        // they are deleted. So before believing that WAL ends somewhere, look at the start of that block again.
        let last_spans: Vec<_> = coverage.spans.iter().rev().take(SPANS_TO_CONFIRM).cloned().collect();
        for span in last_spans {
            let block = span.range.end.segment_start(BLOCK_BYTES);
            let scan = Scan::of(self.timeline_folder(id)).after(self.key_before(id, span.last_segment, block));
            for piece in self.scan_pieces(scan.in_pages_of(FIRST_PIECES_OF_BLOCK)).take(FIRST_PIECES_OF_BLOCK.into()) {
                let piece = piece?;
                if piece.range.start <= span.range.end {
                    coverage.add(&piece);
                }
            }
        }
        Ok(())
    }
}
