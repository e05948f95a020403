//! From a request to a plan: whether WAL is replayed, along which timeline, on which backup, and with what warnings.

use super::fixture::{CollectedWarnings, TestCluster, time};
use crate::recovery::choice::ClusterBackups;
use crate::recovery::request::{RecoveryRequest, RecoveryTarget, RequestedTimeline};
use crate::recovery::window;
use crate::reporting::error::Result;
use crate::repository::archive::piece::PieceLink;

/// Describes the backup, the timeline and the warnings.
fn choose(cluster: &TestCluster, request: &RecoveryRequest) -> Result<String> {
    let warnings = CollectedWarnings::default();
    let backups = ClusterBackups::load(request, &cluster.repository, &warnings)?;
    let recovery = backups.plan_recovery(request, &cluster.repository, &warnings)?;
    let plan = match recovery.replay {
        Some(replay) => format!("{} along {}", recovery.manifest.id, replay.route.history.timeline.0),
        None => format!("{} alone", recovery.manifest.id),
    };
    Ok([vec![plan], warnings.reasons()].concat().join(", "))
}

#[track_caller]
fn assert_choices(cluster: &TestCluster, rows: &[(RecoveryRequest, &str)]) {
    for (request, expected) in rows {
        let outcome = choose(cluster, request).unwrap_or_else(|failure| failure.reason.to_string());
        assert_eq!(outcome, *expected, "{request:?}");
    }
}

fn latest() -> RecoveryRequest {
    RecoveryRequest::default()
}

fn backup(id: &str) -> RecoveryRequest {
    RecoveryRequest { backup: Some(id.parse().unwrap()), ..latest() }
}

fn second(seconds: i64) -> RecoveryRequest {
    RecoveryRequest { target: Some(RecoveryTarget::Time(time(seconds))), ..latest() }
}

fn along(timeline: &str, request: RecoveryRequest) -> RecoveryRequest {
    RecoveryRequest { timeline: Some(RequestedTimeline::Named(timeline.into())), ..request }
}

#[test]
fn wal_is_replayed_unless_a_backup_alone_is_asked_for() {
    let mut cluster = TestCluster::new();
    assert_choices(&cluster, &[(latest(), "BackupNotFound")]);
    cluster.back_up("old", 10);
    cluster.commit(20);
    cluster.back_up("new", 30);
    cluster.commit(40);
    assert_choices(&cluster, &[(latest(), "new alone"), (second(20), "TargetUnreachable")]);

    cluster.ship();
    assert_choices(
        &cluster,
        &[
            (latest(), "new along 1"),
            (second(20), "old along 1"),
            (RecoveryRequest { bare: true, ..latest() }, "new alone"),
            (backup("old"), "old alone"),
            (backup("other"), "BackupNotFound"),
            (RecoveryRequest { timeline: Some(RequestedTimeline::Latest), ..backup("old") }, "old along 1"),
            (RecoveryRequest { target: Some(RecoveryTarget::Xid(2)), ..backup("old") }, "old along 1"),
            (along("2", latest()), "InvalidSettings"),
        ],
    );
}

#[test]
fn a_damaged_backup_is_the_last_resort() {
    let mut cluster = TestCluster::new();
    cluster.back_up("old", 10);
    cluster.back_up("new", 20);
    cluster.commit(30);
    cluster.ship();
    cluster.mark_damaged("new");
    assert_choices(&cluster, &[(latest(), "old along 1"), (backup("new"), "new alone")]);
    cluster.mark_damaged("old");
    assert_choices(&cluster, &[(latest(), "new along 1")]);
}

#[test]
fn a_backup_of_a_stopped_cluster_gives_way_only_to_later_wal() {
    let mut cluster = TestCluster::new();
    cluster.back_up_stopped("first", 10);
    cluster.commit(20);
    cluster.ship();
    assert_choices(&cluster, &[(latest(), "first alone"), (second(20), "TargetUnreachable")]);

    cluster.back_up("online", 30);
    cluster.commit(40);
    cluster.ship();
    cluster.back_up_stopped("stopped", 50);
    assert_choices(&cluster, &[(latest(), "stopped alone"), (second(40), "online along 1")]);

    cluster.commit(60);
    cluster.ship();
    assert_choices(&cluster, &[(latest(), "online along 1")]);
}

#[test]
fn the_highest_timeline_that_a_backup_leads_to_is_followed() {
    let mut cluster = TestCluster::new();
    let before_any_backup = cluster.database.clone();
    cluster.back_up("only", 10);
    cluster.commit(20);
    cluster.ship();
    cluster.promote(cluster.database.clone(), 2);
    cluster.commit(30);
    cluster.ship();
    assert_choices(&cluster, &[(latest(), "only along 2"), (along("1", latest()), "only along 1")]);

    cluster.promote(before_any_backup, 3);
    cluster.commit(40);
    cluster.ship();
    assert_choices(&cluster, &[(latest(), "only along 2, NewerBranch"), (along("3", latest()), "TargetUnreachable")]);

    // Even a backup alone must know which timelines are taken, so that the restored server chooses a free one.
    let alone = ClusterBackups::load(&backup("only"), &cluster.repository, &CollectedWarnings::default()).unwrap();
    assert_eq!(alone.listing.histories.len(), 3);
}

#[test]
fn a_newer_backup_on_a_lower_timeline_is_warned_of() {
    let mut cluster = TestCluster::new();
    cluster.back_up("shared", 10);
    let copy = cluster.database.clone();
    cluster.commit(20);
    cluster.ship();
    let original = cluster.database.clone();
    cluster.promote(copy, 2);
    cluster.commit(30);
    cluster.ship();
    assert_choices(&cluster, &[(latest(), "shared along 2")]);

    cluster.database = original;
    cluster.back_up("of-original", 40);
    assert_choices(&cluster, &[(latest(), "shared along 2, NewerBranch"), (along("2", latest()), "shared along 2")]);
}

#[test]
fn commits_that_a_timeline_has_left_behind_are_warned_of() {
    let mut cluster = TestCluster::new();
    cluster.back_up("only", 10);
    cluster.commit(20);
    let first_try = cluster.database.clone();
    cluster.commit(30);
    cluster.ship();
    cluster.promote(first_try, 2);
    cluster.commit(50);
    cluster.ship();
    assert_choices(
        &cluster,
        &[
            (second(29), "only along 2"),
            (second(30), "only along 2, AbandonedCommits"),
            (second(49), "only along 2, AbandonedCommits"),
            (second(50), "only along 2"),
            (along("2", second(30)), "only along 2"),
        ],
    );
}

#[test]
fn wal_beyond_a_hole_is_warned_of() {
    let mut cluster = TestCluster::new();
    cluster.back_up("only", 10);
    cluster.commit(20);
    cluster.ship();
    cluster.lose_wal();
    cluster.commit(30);
    cluster.ship_as(PieceLink::Ahead);
    assert_choices(&cluster, &[(latest(), "only along 1, WalAfterHole"), (second(20), "only along 1")]);
}

#[test]
fn a_replay_since_a_time_starts_from_the_last_backup_by_then_that_leads_to_the_end() {
    let mut cluster = TestCluster::new();
    cluster.back_up("before-the-gap", 10);
    cluster.ship();
    cluster.commit(15);
    cluster.lose_wal();
    for (id, seconds) in [("first", 20), ("second", 30), ("third", 40)] {
        cluster.back_up(id, seconds);
        cluster.commit(seconds + 5);
    }
    cluster.ship_as(PieceLink::Fresh);
    let backups = ClusterBackups::load(&latest(), &cluster.repository, &CollectedWarnings::default()).unwrap();
    for (since, expected) in [(0, "first"), (12, "first"), (29, "first"), (30, "second"), (99, "third")] {
        let recovery = backups.plan_replay_since(time(since), &latest(), &cluster.repository).unwrap();
        assert_eq!(recovery.manifest.id.to_string(), expected, "since second {since}");
    }
}

#[test]
fn a_timeline_that_only_a_backup_knows_of_is_listed() {
    let mut cluster = TestCluster::new();
    cluster.back_up("old", 10);
    cluster.ship();
    cluster.promote(cluster.database.clone(), 2);
    cluster.back_up("promoted", 20);
    let listing = window::list_archive(cluster.archive(), &cluster.manifests).unwrap();
    assert_eq!(listing.histories.last(), Some(&cluster.database.history));
}
