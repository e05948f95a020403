//! The recovery windows of a route, and of each backup in the overview.

use tiptoe_api::wal::Window;

use super::fixture::{TestCluster, time};
use crate::postgres::lsn::Lsn;
use crate::recovery::overview::load_overview;
use crate::recovery::window;

/// The window's times in seconds, and its timeline.
fn describe(window: &Window) -> String {
    let from = window.from.duration_since(time(0)).as_secs();
    let until = window.until.duration_since(time(0)).as_secs();
    format!("{from} to {until} on {}", window.timeline)
}

fn windows(cluster: &TestCluster) -> Vec<Window> {
    window::windows_on_route(&cluster.repository, &cluster.route(), &cluster.manifests).unwrap()
}

#[track_caller]
fn assert_windows(cluster: &TestCluster, expected: &[&str]) {
    assert_eq!(windows(cluster).iter().map(describe).collect::<Vec<_>>(), expected);
}

#[test]
fn a_window_grows_with_each_proof() {
    let mut cluster = TestCluster::new();
    cluster.commit(5);
    cluster.ship();
    cluster.back_up("old", 10);
    assert_windows(&cluster, &[]);
    cluster.ship();
    assert_windows(&cluster, &["10 to 10 on 1"]);

    cluster.commit(20);
    cluster.ship();
    assert_windows(&cluster, &["10 to 20 on 1"]);
    cluster.heartbeat(30);
    assert_windows(&cluster, &["10 to 30 on 1"]);
    cluster.commit(40);
    cluster.back_up("new", 50);
    cluster.ship();
    assert_windows(&cluster, &["10 to 40 on 1"]);

    // A heartbeat proves nothing while the WAL before it is missing.
    cluster.commit(60);
    cluster.heartbeat(70);
    assert_windows(&cluster, &["10 to 40 on 1"]);
}

#[test]
fn only_the_last_sixteen_pieces_are_asked_for_a_time() {
    let mut cluster = TestCluster::new();
    cluster.back_up("only", 10);
    cluster.commit(20);
    cluster.ship();
    for _ in 0..15 {
        cluster.filler(8);
        cluster.ship();
    }
    assert_windows(&cluster, &["10 to 20 on 1"]);
    cluster.filler(8);
    cluster.ship();
    assert_windows(&cluster, &["10 to 10 on 1"]);
}

#[test]
fn a_gap_parts_two_windows() {
    let mut cluster = TestCluster::new();
    let of_old = cluster.back_up("old", 10);
    let before_gap = cluster.commit(20);
    cluster.ship();
    let resumes = cluster.lose_wal();
    cluster.back_up("new", 30);
    let last = cluster.commit(40);
    cluster.ship();

    assert_windows(&cluster, &["10 to 20 on 1", "30 to 40 on 1"]);
    let [first, second] = &windows(&cluster)[..] else { unreachable!() };
    assert_eq!(first.from_lsn, of_old.end.to_string());
    assert_eq!(first.until_lsn, before_gap.end.to_string());
    assert_eq!(first.gap_until_lsn, Some(resumes.to_string()));
    assert_eq!(second.gap_until_lsn, None);

    // This heartbeat shows that WAL has gone on which was never stored.
    let unstored = cluster.commit(50);
    cluster.heartbeat(60);
    let rows: [(Lsn, Option<Lsn>); 4] = [
        (before_gap.end, Some(resumes)),
        (last.start, Some(last.start)),
        (last.end, Some(unstored.end)),
        (unstored.end, None),
    ];
    for (end, expected) in rows {
        assert_eq!(window::gap_after(&cluster.route(), end), expected, "at {end}");
    }
}

#[test]
fn commits_beyond_a_fork_prove_nothing() {
    let mut cluster = TestCluster::new();
    cluster.back_up("only", 10);
    cluster.commit(20);
    cluster.ship();
    cluster.filler(8);
    let standby = cluster.database.clone();
    cluster.commit(30);
    cluster.ship();
    cluster.promote(standby, 2);
    assert_windows(&cluster, &["10 to 20 on 2"]);
}

#[test]
fn a_timeline_that_only_leads_to_another_is_no_branch() {
    let branches = |cluster: &TestCluster| -> Vec<u32> {
        window::branches(&cluster.listing()).iter().map(|history| history.timeline.0).collect()
    };
    let mut cluster = TestCluster::new();
    cluster.ship();
    assert_eq!(branches(&cluster), [1]);
    cluster.promote(cluster.database.clone(), 2);
    let standby = cluster.database.clone();
    cluster.commit(10);
    cluster.ship();
    assert_eq!(branches(&cluster), [2]);
    cluster.promote(standby, 3);
    assert_eq!(branches(&cluster), [3, 2]);
}

#[test]
fn each_sound_backup_gets_its_window_on_the_highest_timeline() {
    let mut cluster = TestCluster::new();
    cluster.back_up("damaged", 5);
    cluster.back_up("old", 10);
    let of_new = cluster.back_up("new", 20);
    let standby = cluster.database.clone();
    cluster.commit(30);
    cluster.back_up("abandoned", 40);
    cluster.ship();
    cluster.promote(standby, 2);
    cluster.commit(50);
    cluster.ship();
    cluster.back_up_stopped("stopped", 60);
    cluster.mark_damaged("damaged");

    let overview = load_overview(&cluster.repository, None).unwrap();
    assert_eq!(overview.failures, []);
    assert_eq!(overview.windows.iter().map(describe).collect::<Vec<_>>(), ["10 to 50 on 2", "10 to 30 on 1"]);
    let expected = [None, Some("10 to 50 on 2"), Some("20 to 50 on 2"), Some("40 to 40 on 1"), None];
    assert_eq!(overview.summaries.len(), expected.len());
    for (summary, expected) in overview.summaries.iter().zip(expected) {
        assert_eq!(summary.recoverable.as_ref().map(describe).as_deref(), expected, "{}", summary.id);
        assert_eq!(summary.damaged, summary.id == "damaged");
    }
    assert_eq!(overview.summaries[2].recoverable.as_ref().unwrap().from_lsn, of_new.end.to_string());
}
