//! A route: the WAL that is stored along one timeline's history, with each ancestor cut at its fork.
//!
//! That is the WAL that a recovery to that timeline could replay. A route holds it as spans, which are ranges that are
//! stored without a break. It is worked out from a listing, and asks the store nothing.

use std::collections::BTreeMap;
use std::ops::Range;

use super::coverage::{TimelineCoverage, WalSpan, end_in_order, insert_span};
use super::heartbeat::Heartbeat;
use super::layout::Archive;
use super::piece::PieceLink;
use super::reader::WalReader;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::repository::Repository;
use crate::repository::format::names::ClusterId;

/// The WAL that is stored along one timeline's history.
pub struct Route {
    pub history: History,
    /// The latest proof that a primary on this timeline was idle, with all its WAL stored.
    pub heartbeat: Option<Heartbeat>,
    cluster: ClusterId,
    /// These are sorted, with a hole between any two.
    spans: Vec<WalSpan>,
    /// Positions, sorted, with few enough of the archive's objects between two of them to be listed into memory.
    milestones: Vec<Lsn>,
}

impl Route {
    /// `coverage_by_history_id` says what is stored of each timeline's own WAL.
    pub(super) fn new(
        cluster: &ClusterId,
        history: &History,
        coverage_by_history_id: &BTreeMap<String, TimelineCoverage>,
        heartbeat: Option<Heartbeat>,
    ) -> Self {
        let mut spans = Vec::new();
        let mut milestones = Vec::new();
        for timeline in history.spans() {
            let Some(coverage) = coverage_by_history_id.get(&timeline.history.id()) else { continue };
            // A timeline's first segment starts with a copy of its parent's, so nothing is cut from the front.
            for span in coverage.spans.iter().filter_map(|span| span.cut_at(timeline.end)) {
                insert_span(&mut spans, span);
            }
            milestones.extend(coverage.milestones.iter().filter(|milestone| **milestone <= timeline.end));
            milestones.push(timeline.end);
        }
        milestones.sort();
        Self { history: history.clone(), heartbeat, cluster: cluster.clone(), spans, milestones }
    }

    pub fn reader<'a>(&'a self, repository: &'a Repository, segment_bytes: u64) -> WalReader<'a> {
        let archive = Archive { repository, cluster: &self.cluster };
        WalReader { archive, history: &self.history, segment_bytes }
    }

    pub fn first_span(&self) -> Option<&WalSpan> {
        self.spans.first()
    }

    /// The first span that ends after `position`: the one that holds it, or else the next.
    pub fn span_after(&self, position: Lsn) -> Option<&WalSpan> {
        let index = self.spans.partition_point(|span| span.range.end <= position);
        self.spans.get(index)
    }

    /// Whether a shipper has recorded that the WAL at `position` was lost, by starting afresh after it. WAL that was
    /// stored ahead says nothing either way, so it is passed over.
    pub fn is_recorded_gap(&self, position: Lsn) -> bool {
        let mut later_spans = self.spans.iter().filter(|span| span.range.end > position);
        later_spans.find_map(|span| span.first_in_order).is_some_and(|piece| piece.link == PieceLink::Fresh)
    }

    /// How far WAL goes on from `start` without a break. That is `start` itself if the WAL there is missing.
    pub fn reach(&self, start: Lsn) -> Lsn {
        match self.span_after(start) {
            Some(span) if span.range.start <= start => span.range.end,
            _ => start,
        }
    }

    /// Where the stored WAL ends, and a shipper goes on from. WAL that was stored ahead of WAL that has not arrived
    /// does not count. `None` if nothing else is stored.
    pub fn end(&self) -> Option<Lsn> {
        end_in_order(&self.spans)
    }

    /// The last hole between two spans that ends before `position`.
    pub fn last_hole_before(&self, position: Lsn) -> Option<Range<Lsn>> {
        let mut holes = self.spans.windows(2).map(|pair| pair[0].range.end..pair[1].range.start);
        holes.rfind(|hole| hole.end < position)
    }

    /// How far WAL is known to have gone, stored or not: by the archive's end, the last fork, or the heartbeat.
    pub fn known_end(&self) -> Lsn {
        let last_fork = self.history.forks.last().map(|fork| fork.at);
        let heartbeat_position = self.heartbeat.map(|heartbeat| heartbeat.position);
        self.end().max(last_fork).max(heartbeat_position).unwrap_or_default()
    }

    /// Cuts `range` into parts whose objects are few enough to be listed into memory.
    pub fn listable_parts(&self, range: &Range<Lsn>) -> Vec<Range<Lsn>> {
        let mut cuts = vec![range.start];
        cuts.extend(self.milestones.iter().filter(|milestone| range.contains(*milestone)));
        cuts.push(range.end);
        let parts = cuts.windows(2).map(|pair| pair[0]..pair[1]);
        parts.filter(|part| !part.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::repository::archive::piece::PieceLink::{Ahead, Fresh, Next};
    use crate::repository::archive::piece::WalPiece;
    use crate::repository::archive::piece::examples::{history, piece};

    /// What an archive holds of each timeline.
    #[derive(Default)]
    struct Timelines(BTreeMap<String, TimelineCoverage>);

    impl Timelines {
        fn with(mut self, history: &History, pieces: &[WalPiece]) -> Self {
            let coverage = self.0.entry(history.id()).or_default();
            for piece in pieces {
                coverage.add(piece);
            }
            self
        }

        fn with_milestones(mut self, history: &History, milestones: &[u64]) -> Self {
            self.0.entry(history.id()).or_default().milestones = milestones.iter().copied().map(Lsn).collect();
            self
        }

        fn route(&self, history: &History) -> Route {
            Route::new(&"1".parse().unwrap(), history, &self.0, None)
        }
    }

    fn route_of_first_timeline(pieces: &[WalPiece]) -> Route {
        Timelines::default().with(&history(&[]), pieces).route(&history(&[]))
    }

    fn route_with_two_holes() -> Route {
        route_of_first_timeline(&[piece(10..20, Fresh), piece(30..40, Fresh), piece(50..60, Ahead)])
    }

    fn bounds(range: &Range<Lsn>) -> (u64, u64) {
        (range.start.0, range.end.0)
    }

    #[test]
    fn wal_reaches_to_the_end_of_the_span_that_holds_it() {
        let route = route_with_two_holes();
        for (position, reach, start_of_span_after) in [
            (9, 9, Some(10)),
            (10, 20, Some(10)),
            (19, 20, Some(10)),
            (20, 20, Some(30)),
            (29, 29, Some(30)),
            (30, 40, Some(30)),
            (50, 60, Some(50)),
            (60, 60, None),
        ] {
            assert_eq!(route.reach(Lsn(position)), Lsn(reach), "from {position}");
            let span_after = route.span_after(Lsn(position));
            assert_eq!(span_after.map(|span| span.range.start.0), start_of_span_after, "after {position}");
        }
        assert_eq!(route.first_span().map(|span| bounds(&span.range)), Some((10, 20)));
    }

    #[test]
    fn a_hole_counts_once_wal_goes_on_after_it() {
        let route = route_with_two_holes();
        for (position, hole) in
            [(25, None), (30, None), (31, Some((20, 30))), (50, Some((20, 30))), (51, Some((40, 50)))]
        {
            assert_eq!(route.last_hole_before(Lsn(position)).as_ref().map(bounds), hole, "before {position}");
        }
    }

    #[test]
    fn pieces_stored_ahead_move_the_end_once_the_wal_before_them_has_arrived() {
        let rows = [
            ("nothing", vec![], None),
            ("only ahead", vec![piece(10..20, Ahead)], None),
            ("still in flight", vec![piece(0..10, Next), piece(20..30, Ahead)], Some(10)),
            ("arrived", vec![piece(0..10, Next), piece(10..20, Next), piece(20..30, Ahead)], Some(30)),
            ("after a gap", vec![piece(0..10, Next), piece(20..30, Fresh)], Some(30)),
        ];
        for (name, pieces, end) in rows {
            assert_eq!(route_of_first_timeline(&pieces).end(), end.map(Lsn), "{name}");
        }
    }

    #[test]
    fn each_ancestor_is_cut_at_its_fork() {
        let timelines = Timelines::default()
            .with(&history(&[]), &[piece(0..100, Fresh), piece(100..190, Next), piece(400..500, Fresh)])
            .with(&history(&[150]), &[piece(100..200, Next), piece(200..280, Next)])
            .with(&history(&[150, 250]), &[piece(300..350, Fresh)])
            .with(&history(&[195, 600]), &[piece(600..650, Next)]);
        let rows = [
            ("the first timeline", history(&[]), vec![(0, 190), (400, 500)]),
            ("its child", history(&[150]), vec![(0, 280)]),
            ("a grandchild after a gap", history(&[150, 250]), vec![(0, 250), (300, 350)]),
            ("a child of the same number, with no WAL yet", history(&[120]), vec![(0, 120)]),
            ("a fork where the parent's WAL resumes", history(&[400]), vec![(0, 190)]),
            ("a later fork that lies earlier", history(&[150, 50]), vec![(0, 50)]),
            ("a parent with no WAL", history(&[195, 600]), vec![(0, 190), (600, 650)]),
        ];
        for (name, history, expected) in rows {
            let spans: Vec<_> = timelines.route(&history).spans.iter().map(|span| bounds(&span.range)).collect();
            assert_eq!(spans, expected, "{name}");
        }
    }

    #[test]
    fn the_known_end_is_the_furthest_of_wal_fork_and_heartbeat() {
        assert_eq!(route_of_first_timeline(&[]).known_end(), Lsn(0));
        let child = history(&[20, 50]);
        for (wal_end, heartbeat_position, known_end) in
            [(30, None, 50), (70, None, 70), (70, Some(60), 70), (70, Some(80), 80), (30, Some(40), 50)]
        {
            let mut route = Timelines::default().with(&child, &[piece(0..wal_end, Next)]).route(&child);
            route.heartbeat =
                heartbeat_position.map(|position| Heartbeat { position: Lsn(position), time: Timestamp::UNIX_EPOCH });
            assert_eq!(route.known_end(), Lsn(known_end), "WAL to {wal_end}, heartbeat at {heartbeat_position:?}");
        }
    }

    #[test]
    fn a_range_is_cut_at_forks_and_at_the_milestones_on_the_route() {
        let child = history(&[250]);
        let timelines =
            Timelines::default().with_milestones(&history(&[]), &[100, 300]).with_milestones(&child, &[200, 400]);
        let route = timelines.route(&child);
        let rows = [
            (0..500, vec![(0, 100), (100, 200), (200, 250), (250, 400), (400, 500)]),
            (100..200, vec![(100, 200)]),
            (150..220, vec![(150, 200), (200, 220)]),
            (100..100, vec![]),
        ];
        for (range, expected) in rows {
            let parts = route.listable_parts(&(Lsn(range.start)..Lsn(range.end)));
            assert_eq!(parts.iter().map(bounds).collect::<Vec<_>>(), expected, "{range:?}");
        }
    }
}
