//! Choosing a timeline by its number, by its ID, or as the highest.

use crate::postgres::lsn::Timeline;
use crate::postgres::on_disk::wal::history::History;
use crate::recovery::planning::timeline::choose_timeline;

/// Timeline 1, two of its children that are both numbered 2, and another child that is numbered 3.
fn histories() -> [History; 4] {
    let child = |timeline, file: &str| History::parse(Timeline(timeline), file.as_bytes()).unwrap();
    [
        History::without_forks(Timeline(1)),
        child(2, "1\t0/100\tpromoted"),
        child(2, "1\t0/200\trestored"),
        child(3, "1\t0/300\tpromoted"),
    ]
}

#[test]
fn a_timeline_is_chosen() {
    let histories = histories();
    let upper_case_id = histories[2].id().to_uppercase();
    // Each row has the name, the indexes of the eligible timelines, and the index of the one that is chosen.
    let rows: [(Option<&str>, &[usize], usize); 6] = [
        (None, &[0, 1, 2, 3], 3),
        (None, &[0, 1], 1),
        (None, &[0], 0),
        (Some("1"), &[3], 0),
        (Some("3"), &[], 3),
        (Some(&upper_case_id), &[], 2),
    ];
    for (name, eligible, expected) in rows {
        let is_eligible = |history: &History| eligible.iter().any(|index| histories[*index] == *history);
        assert_eq!(choose_timeline(&histories, name, is_eligible), Ok(&histories[expected]), "{name:?} {eligible:?}");
    }
}

#[test]
fn namesakes_are_left_to_the_user() {
    let histories = histories();
    let hint = format!(
        "choose with --timeline: {} (forked at 0/100, promoted); {} (forked at 0/200, restored)",
        histories[1].id(),
        histories[2].id()
    );
    for name in [None, Some("2")] {
        let failure = choose_timeline(&histories, name, |history| history.timeline < Timeline(3)).unwrap_err();
        assert_eq!(failure.message, "several timelines are numbered 2");
        assert_eq!(failure.hint, hint);
    }
}

#[test]
fn an_unknown_timeline_is_refused() {
    let histories = histories();
    let failure = choose_timeline(&histories[..1], Some("2"), |_| true).unwrap_err();
    assert_eq!(failure.message, "there is no timeline 2");
    assert_eq!(failure.hint, format!("choose with --timeline: {}", histories[0].id()));
}
