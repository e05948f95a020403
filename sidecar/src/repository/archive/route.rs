//! The WAL that is stored along one timeline's history, with each ancestor cut at its fork.

use std::ops::Range;

use super::coverage::{self, Span};
use super::reader::WalReader;
use super::{Archive, Heartbeat, Listing};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::repository::Repository;
use crate::repository::format::names::ClusterId;

pub struct Route {
    pub history: History,
    pub heartbeat: Option<Heartbeat>,
    cluster: ClusterId,
    /// Sorted, with a hole between any two.
    spans: Vec<Span>,
    milestones: Vec<Lsn>,
}

impl Route {
    pub(super) fn new(listing: &Listing, history: &History) -> Self {
        let (mut spans, mut milestones) = (Vec::new(), Vec::new());
        for (leg, end) in history.legs() {
            let Some(coverage) = listing.coverage.get(&leg.id()) else { continue };
            // A timeline's first segment starts with a copy of its parent's, so nothing is cut from the front.
            for span in coverage.spans.iter().filter_map(|span| span.cut_at(end)) {
                coverage::insert(&mut spans, span);
            }
            milestones.extend(coverage.milestones.iter().chain([&end]).filter(|milestone| **milestone <= end));
        }
        milestones.sort();
        let heartbeat = listing.heartbeats.get(&history.id()).copied();
        Self { history: history.clone(), heartbeat, cluster: listing.cluster.clone(), spans, milestones }
    }

    pub fn reader<'a>(&'a self, repository: &'a Repository, segment_bytes: u64) -> WalReader<'a> {
        WalReader { archive: Archive { repository, cluster: &self.cluster }, history: &self.history, segment_bytes }
    }

    pub fn first_span(&self) -> Option<&Span> {
        self.spans.first()
    }

    /// The first span that ends after `position`.
    pub fn span_after(&self, position: Lsn) -> Option<&Span> {
        self.spans.get(self.spans.partition_point(|span| span.range.end <= position))
    }

    /// How far WAL goes on from `start` without a break.
    pub fn reach(&self, start: Lsn) -> Lsn {
        self.span_after(start).filter(|span| span.range.start <= start).map_or(start, |span| span.range.end)
    }

    /// Where a shipper goes on from. `None` if nothing is stored.
    pub fn end(&self) -> Option<Lsn> {
        self.spans.iter().rfind(|span| span.first_in_order.is_some()).map(|span| span.range.end)
    }

    /// The last hole after which WAL goes on before `position`.
    pub fn last_hole_before(&self, position: Lsn) -> Option<Range<Lsn>> {
        let mut holes = self.spans.windows(2).map(|pair| pair[0].range.end..pair[1].range.start);
        holes.rfind(|hole| hole.end < position)
    }

    /// How far WAL is known to have been stored, or to have gone on.
    pub fn known_end(&self) -> Lsn {
        let fork = self.history.forks.last().map(|fork| fork.at);
        self.end().max(fork).max(self.heartbeat.map(|heartbeat| heartbeat.position)).unwrap_or_default()
    }

    /// Cuts `range` into parts whose pieces are few enough to be listed into memory.
    pub fn listable_parts(&self, range: &Range<Lsn>) -> Vec<Range<Lsn>> {
        let inner = self.milestones.iter().copied().filter(|milestone| range.contains(milestone));
        let cuts: Vec<_> = [range.start].into_iter().chain(inner).chain([range.end]).collect();
        cuts.windows(2).map(|pair| pair[0]..pair[1]).filter(|part| !part.is_empty()).collect()
    }
}
