//! Planning against tiptoe's real archive: where each target stops, and the wording of each refusal.

use super::fixture::{TestCluster, time};
use crate::recovery::plan::RecoveryStop;
use crate::recovery::planning::own_archive::OwnArchive;
use crate::recovery::request::RecoveryTarget::{self, Latest, Lsn, Name, Time, Xid};
use crate::recovery::window;
use crate::reporting::error::{Reason, Result};

/// Returns the backup's ID, and where the replay of archived WAL stops.
fn plan(cluster: &TestCluster, target: &RecoveryTarget, exclusive: bool) -> Result<(String, Option<RecoveryStop>)> {
    let manifests = cluster.manifests.iter().collect();
    let archive = OwnArchive { repository: &cluster.repository, route: cluster.route(), manifests };
    let recovery = archive.plan(target, exclusive)?;
    Ok((recovery.manifest.id.to_string(), recovery.replay.map(|replay| replay.stop)))
}

#[test]
fn targets_that_are_reached() {
    let mut cluster = TestCluster::new();
    let of_old = cluster.back_up("old", 10);
    let first = cluster.commit(20);
    let point = cluster.restore_point("point");
    let second = cluster.commit(30);
    cluster.back_up("new", 40);
    let third = cluster.commit(50);
    cluster.ship();
    cluster.heartbeat(60);

    let after = |record| Some(RecoveryStop::after(record));
    let before = |record| Some(RecoveryStop::before(record));
    // Each row has the target, whether it is exclusive, the backup, and the stop.
    let rows = [
        (Latest, false, "new", after(&third)),
        (Time(time(10)), false, "old", None),
        (Time(time(20)), false, "old", before(&second)),
        (Time(time(39)), false, "old", before(&third)),
        (Time(time(40)), false, "new", None),
        (Time(time(60)), false, "new", after(&third)),
        (Lsn(of_old.start), false, "old", None),
        (Lsn(first.start), false, "old", after(&first)),
        (Lsn(first.start), true, "old", None),
        (Name("point".into()), false, "old", after(&point)),
        (Name("point".into()), true, "old", before(&point)),
        (Xid(2), true, "old", before(&second)),
        (Xid(3), false, "new", after(&third)),
    ];
    for (target, exclusive, backup, stop) in rows {
        assert_eq!(plan(&cluster, &target, exclusive), Ok((backup.into(), stop)), "{target}, exclusive: {exclusive}");
    }
}

#[test]
fn targets_out_of_reach_name_the_windows() {
    let mut cluster = TestCluster::new();
    cluster.back_up("only", 10);
    let commit = cluster.commit(20);
    cluster.ship();
    let windows = window::windows_on_route(&cluster.repository, &cluster.route(), &cluster.manifests).unwrap();
    let rows = [
        (Time(time(9)), "2026-01-01T00:00:09Z: no backup had finished by then".to_owned()),
        (Time(time(21)), "2026-01-01T00:00:21Z: the archive is not known to be complete up to then".into()),
        (Xid(2), "transaction 2: the archive does not hold it after any backup".into()),
        (Name("a".into()), "restore point \"a\": the archive does not hold it after any backup".into()),
        (Lsn(commit.end.plus(1)), format!("LSN {}: the archive does not hold it after any backup", commit.end.plus(1))),
    ];
    for (target, message) in rows {
        let failure = plan(&cluster, &target, false).unwrap_err();
        assert_eq!(failure.reason, Reason::TargetUnreachable);
        assert_eq!(failure.message, format!("cannot recover to {message}"));
        assert_eq!(failure.hint, format!("choose a point from {}; with no target, the latest is taken", windows[0]));
    }
}

#[test]
fn a_gap_is_not_crossed_until_a_backup_follows_it() {
    let mut cluster = TestCluster::new();
    cluster.back_up("old", 10);
    let last_before_gap = cluster.commit(20);
    cluster.ship();
    let resumes = cluster.lose_wal();
    cluster.commit(30);
    cluster.ship();

    let end = last_before_gap.end;
    let failure = plan(&cluster, &Latest, false).unwrap_err();
    assert_eq!(failure.reason, Reason::WalGap);
    assert_eq!(
        failure.message,
        format!("cannot recover to the latest point: WAL is missing from {end} to {resumes}, and no backup follows")
    );
    assert_eq!(
        failure.hint,
        format!("to accept the loss of all after the gap, pass --target-lsn {end}, or --backup old")
    );
    assert_eq!(plan(&cluster, &Lsn(end), false), Ok(("old".into(), Some(RecoveryStop::after(&last_before_gap)))));

    // The archive lacks even this backup's own WAL, which it carries.
    cluster.back_up("new", 40);
    assert_eq!(plan(&cluster, &Latest, false), Ok(("new".into(), None)));
    assert_eq!(plan(&cluster, &Time(time(40)), false), Ok(("new".into(), None)));
}

#[test]
fn a_backup_beyond_the_fork_is_not_used() {
    let mut cluster = TestCluster::new();
    let before_any_backup = cluster.database.clone();
    cluster.back_up("shared", 10);
    let standby = cluster.database.clone();
    cluster.commit(20);
    cluster.back_up("abandoned", 30);
    cluster.ship();

    cluster.promote(standby, 2);
    let commit = cluster.commit(40);
    cluster.ship();
    assert_eq!(plan(&cluster, &Latest, false), Ok(("shared".into(), Some(RecoveryStop::after(&commit)))));

    cluster.promote(before_any_backup, 3);
    let failure = plan(&cluster, &Latest, false).unwrap_err();
    assert_eq!(failure.message, "cannot recover to the latest point: no online backup lies on timeline 3");
    assert_eq!(
        failure.hint,
        "no archived WAL follows a backup here; see `tiptoe list`, and restore a backup with --backup"
    );
}
