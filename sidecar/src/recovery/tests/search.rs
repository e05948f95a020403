//! Finding records in tiptoe's archive, across pieces and segments, and among records that are longer than either.

use super::fixture::{TestCluster, time};
use crate::postgres::lsn::Lsn;
use crate::recovery::query::RecordQuery::{self, FirstCommitAfter, RestorePoint, TransactionEnd};
use crate::recovery::search::RouteSearch;
use crate::repository::archive::piece::PieceNotes;
use crate::repository::archive::route::Route;
use crate::testing::simulation::year::database::SEGMENT_BYTES;

/// A record this long reaches beyond the margin that is first scanned around a piece.
const HUGE_BYTES: u64 = 20 * SEGMENT_BYTES;

fn search_all<'a>(cluster: &'a TestCluster, route: &'a Route) -> RouteSearch<'a> {
    RouteSearch::starting_at(&cluster.repository, route, SEGMENT_BYTES, cluster.database.oldest_segment)
}

#[test]
fn the_last_record_at_a_position() {
    let mut cluster = TestCluster::new();
    let first = cluster.commit(1);
    let long = cluster.filler(5 * SEGMENT_BYTES);
    let second = cluster.commit(2);
    let last = cluster.filler(3 * SEGMENT_BYTES);
    cluster.ship();
    let route = cluster.route();
    let rows = [
        (cluster.database.oldest_segment, None),
        (first.start, Some(&first)),
        (Lsn(long.start.0 - 1), Some(&first)),
        (long.start, Some(&long)),
        (long.start.plus(3 * SEGMENT_BYTES), Some(&long)),
        (Lsn(second.start.0 - 1), Some(&long)),
        (second.start, Some(&second)),
        (last.end, Some(&last)),
        (Lsn::MAX, Some(&last)),
    ];
    for (limit, expected) in rows {
        assert_eq!(search_all(&cluster, &route).last_record(limit).unwrap().as_ref(), expected, "at {limit}");
    }
}

#[test]
fn a_record_whose_end_is_not_stored_does_not_count() {
    let mut cluster = TestCluster::new();
    let commit = cluster.commit(1);
    cluster.filler(3 * SEGMENT_BYTES);
    cluster.database.position = cluster.database.position.segment_start(SEGMENT_BYTES);
    cluster.ship();
    assert_eq!(search_all(&cluster, &cluster.route()).last_record(Lsn::MAX), Ok(Some(commit)));
}

#[test]
fn the_first_and_the_last_match() {
    let mut cluster = TestCluster::new();
    let first = cluster.commit(10);
    let second = cluster.commit(20);
    cluster.restore_point("twice");
    let once = cluster.restore_point("once");
    cluster.filler(HUGE_BYTES);
    let third = cluster.commit(30);
    cluster.filler(HUGE_BYTES);
    cluster.restore_point("twice");
    let twice = cluster.restore_point("twice");
    let fourth = cluster.commit(40);
    cluster.ship();
    let route = cluster.route();
    let search = search_all(&cluster, &route);

    // Each row has the position to start at, the second to look beyond, and the commit that is found.
    let first_commits = [
        (first.start, 9, Some(&first)),
        (first.end, 9, Some(&second)),
        (first.start, 10, Some(&second)),
        (first.start, 20, Some(&third)),
        (first.start, 39, Some(&fourth)),
        (first.start, 40, None),
    ];
    for (start, seconds, expected) in first_commits {
        let found = search.find_first(start, FirstCommitAfter(time(seconds))).unwrap();
        assert_eq!(found.as_ref(), expected, "from {start}, after second {seconds}");
    }
    let last_matches = [
        (RestorePoint("once"), Some(&once)),
        (RestorePoint("twice"), Some(&twice)),
        (RestorePoint("never"), None),
        (TransactionEnd(1), Some(&first)),
        (TransactionEnd(3), Some(&third)),
        (TransactionEnd(5), None),
    ];
    for (query, expected) in last_matches {
        assert_eq!(search.find_last(query).unwrap().as_ref(), expected, "{query:?}");
    }
}

#[test]
fn matches_that_no_one_scan_sees_together_are_taken_in_order() {
    // The nearer ones lie in one part of the route, and the farther ones in several.
    for tenths_of_a_segment_apart in [31, 70] {
        let mut cluster = TestCluster::new();
        let mut points = Vec::new();
        for _ in 0..2 {
            points.push(cluster.restore_point("often"));
            for _ in 0..tenths_of_a_segment_apart {
                cluster.filler(SEGMENT_BYTES / 10);
            }
        }
        cluster.ship();
        let route = cluster.route();
        let search = search_all(&cluster, &route);
        assert_eq!(search.find_first(points[0].start, RestorePoint("often")).unwrap().as_ref(), points.first());
        assert_eq!(search.find_last(RestorePoint("often")).unwrap().as_ref(), points.last());
    }
}

#[test]
fn the_last_of_thousands_of_matches_in_one_scan() {
    let mut cluster = TestCluster::new();
    let mut points: Vec<_> = (0..3000).map(|_| cluster.restore_point("often")).collect();
    cluster.ship();
    assert_eq!(search_all(&cluster, &cluster.route()).find_last(RestorePoint("often")), Ok(points.pop()));
}

#[test]
fn a_match_is_found_however_far_before_its_piece_it_starts() {
    let mut cluster = TestCluster::new();
    cluster.filler(2 * SEGMENT_BYTES);
    let long = cluster.long_restore_point("long", 6 * SEGMENT_BYTES);
    for _ in 0..40 {
        cluster.filler(SEGMENT_BYTES / 10);
    }
    cluster.ship();
    assert_eq!(search_all(&cluster, &cluster.route()).find_last(RestorePoint("long")), Ok(Some(long)));
}

#[test]
fn notes_rule_pieces_out() {
    let notes = PieceNotes {
        last_commit: Some(time(10)),
        xids: Some((5, 7)),
        restore_points: vec!["here".into()],
        ..PieceNotes::default()
    };
    let unsure = PieceNotes { is_unsure: true, ..PieceNotes::default() };
    let rows: [(RecordQuery, bool); 8] = [
        (FirstCommitAfter(time(9)), true),
        (FirstCommitAfter(time(10)), false),
        (RestorePoint("here"), true),
        (RestorePoint("elsewhere"), false),
        (TransactionEnd(4), false),
        (TransactionEnd(5), true),
        (TransactionEnd(7), true),
        (TransactionEnd(8), false),
    ];
    for (query, may_match) in rows {
        assert_eq!(query.may_match_in(&notes), may_match, "{query:?}");
        assert!(query.may_match_in(&unsure), "{query:?}");
        assert!(!query.may_match_in(&PieceNotes::default()), "{query:?}");
    }
}
