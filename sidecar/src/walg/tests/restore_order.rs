//! Whose backups a restore tries where wal-g and tiptoe share a prefix, and when it goes on to the other's.

use tiptoe_api::event::RestoreSummary;

use super::fixture::{archive_with_walg, back_up_with_walg, put};
use crate::recovery::request::{RecoveryRequest, RecoveryTarget};
use crate::recovery::tests::fixture::{CollectedWarnings, TestCluster, time};
use crate::reporting::error::Reason::{RepositoryDamaged, TargetUnreachable, WalGap};
use crate::reporting::error::{Failure, Reason, Result};
use crate::restore::request::RestoreRequest;
use crate::walg::coexistence::SharedPrefix;
use crate::walg::repository::backup::WalgBackup;
use crate::walg::restore_order::{
    RestoreOrder, choose_restore_order, restore_from_either, try_own_then_walg, try_walg_then_own,
};

/// Describes the order, and names a backup of wal-g's by the second at which it finished.
fn order(cluster: &TestCluster, request: &RecoveryRequest) -> Result<String> {
    let second = |backup: WalgBackup| backup.finished_at.duration_since(time(0)).as_secs();
    let prefix = SharedPrefix::open(&cluster.repository, request.cluster.as_ref())?;
    Ok(match choose_restore_order(&prefix, request)? {
        RestoreOrder::OwnOnly => "own".into(),
        RestoreOrder::WalgBare(backup) => format!("bare {}", second(backup)),
        RestoreOrder::WalgNamed(backup) => format!("named {}", second(backup)),
        RestoreOrder::WalgThenOwn(_) => "wal-g first".into(),
        RestoreOrder::OwnThenWalg(_) => "own first".into(),
    })
}

#[track_caller]
fn assert_orders(cluster: &TestCluster, rows: &[(RecoveryRequest, &str)]) {
    for (request, expected) in rows {
        let outcome = order(cluster, request).unwrap_or_else(|failure| failure.message);
        assert_eq!(outcome, *expected, "{request:?}");
    }
}

fn latest() -> RecoveryRequest {
    RecoveryRequest::default()
}

fn bare() -> RecoveryRequest {
    RecoveryRequest { bare: true, ..latest() }
}

fn named(id: &str) -> RecoveryRequest {
    RecoveryRequest { backup: Some(id.parse().unwrap()), ..latest() }
}

fn of_cluster(id: &str) -> RecoveryRequest {
    RecoveryRequest { cluster: Some(id.parse().unwrap()), ..latest() }
}

#[test]
fn the_tool_with_the_later_point_goes_first() {
    let mut cluster = TestCluster::new();
    assert_orders(&cluster, &[(latest(), "own"), (bare(), "own")]);

    back_up_with_walg(&mut cluster, 10);
    back_up_with_walg(&mut cluster, 20);
    archive_with_walg(&mut cluster);
    let first = "base_000000010000000000000002";
    assert_orders(
        &cluster,
        &[
            (latest(), "wal-g first"),
            (bare(), "bare 20"),
            (named(first), "named 10"),
            (RecoveryRequest { bare: true, ..named(first) }, "bare 10"),
            (named("other"), "own"),
            (of_cluster("2"), "own"),
        ],
    );

    cluster.back_up("own", 30);
    assert_orders(
        &cluster,
        &[(latest(), "own first"), (bare(), "own"), (named("own"), "own"), (named(first), "named 10")],
    );
    cluster.commit(40);
    archive_with_walg(&mut cluster);
    assert_orders(&cluster, &[(latest(), "wal-g first"), (bare(), "own")]);
    cluster.commit(50);
    cluster.ship();
    assert_orders(&cluster, &[(latest(), "own first")]);
    back_up_with_walg(&mut cluster, 60);
    assert_orders(&cluster, &[(latest(), "wal-g first"), (bare(), "bare 60")]);
    // Of two backups that finished together, tiptoe's is taken.
    cluster.back_up("tied", 60);
    assert_orders(&cluster, &[(latest(), "own first"), (bare(), "own")]);
}

#[test]
fn clusters_are_never_guessed_between() {
    let mut cluster = TestCluster::new();
    cluster.database.system_id = 2;
    back_up_with_walg(&mut cluster, 10);
    cluster.database.system_id = 3;
    back_up_with_walg(&mut cluster, 20);
    let several = "wal-g has backed up several clusters here";
    assert_orders(&cluster, &[(latest(), several), (bare(), "bare 20"), (of_cluster("2"), "wal-g first")]);

    let mut cluster = TestCluster::new();
    cluster.back_up("own", 10);
    cluster.database.system_id = 2;
    back_up_with_walg(&mut cluster, 20);
    let different = "wal-g and tiptoe have backed up different clusters here";
    assert_orders(&cluster, &[(latest(), different), (bare(), different), (of_cluster("1"), "own")]);
}

#[test]
fn an_unreadable_backup_stops_a_restore_only_if_it_may_be_the_latest() {
    let mut cluster = TestCluster::new();
    back_up_with_walg(&mut cluster, 10);
    cluster.set_clock(20);
    put(&cluster, "basebackups_005/broken_backup_stop_sentinel.json", "{");
    assert_eq!(order(&cluster, &latest()).unwrap_err().reason, RepositoryDamaged);
    back_up_with_walg(&mut cluster, 30);
    assert_orders(&cluster, &[(latest(), "wal-g first")]);
}

/// An attempt that succeeds, or fails for `reason`. Either way its outcome holds `name`.
fn attempt(name: &'static str, reason: Option<Reason>) -> impl FnOnce() -> Result<String> {
    move || match reason {
        Some(reason) => Err(Failure::new(reason, format!("{name} failed"), "")),
        None => Ok(name.to_owned()),
    }
}

#[test]
fn after_walgs_backups_fail() {
    let without_own = TestCluster::new();
    let mut with_own = TestCluster::new();
    with_own.back_up("own", 10);
    // Each row has the repository, why wal-g's backups fail, and the outcome.
    let rows = [
        (&with_own, None, "wal-g"),
        (&with_own, Some(TargetUnreachable), "own"),
        (&with_own, Some(WalGap), "wal-g failed"),
        (&with_own, Some(RepositoryDamaged), "wal-g failed"),
        (&without_own, Some(TargetUnreachable), "wal-g failed"),
    ];
    for (cluster, walg_reason, expected) in rows {
        let prefix = SharedPrefix::open(&cluster.repository, None).unwrap();
        let outcome = try_walg_then_own(&prefix, attempt("wal-g", walg_reason), attempt("own", None));
        assert_eq!(outcome.unwrap_or_else(|failure| failure.message), expected, "{walg_reason:?}");
    }
}

#[test]
fn after_tiptoes_backups_fail() {
    let no_target = latest();
    let target = RecoveryRequest { target: Some(RecoveryTarget::Xid(7)), ..latest() };
    // Each row has the request, why tiptoe's backups fail, why wal-g's do, and the outcome.
    let rows = [
        (&target, None, None, "own"),
        (&target, Some(TargetUnreachable), None, "wal-g"),
        (&target, Some(WalGap), None, "wal-g"),
        (&target, Some(RepositoryDamaged), None, "own failed"),
        (&target, Some(TargetUnreachable), Some(WalGap), "own failed"),
        (&target, Some(TargetUnreachable), Some(RepositoryDamaged), "wal-g failed"),
        (&no_target, Some(WalGap), None, "own failed"),
    ];
    for (request, own_reason, walg_reason, expected) in rows {
        let outcome = try_own_then_walg(request, attempt("own", own_reason), attempt("wal-g", walg_reason));
        assert_eq!(outcome.unwrap_or_else(|failure| failure.message), expected, "{own_reason:?} {walg_reason:?}");
    }
}

#[test]
fn later_wal_of_walgs_is_warned_of_where_wal_is_replayed() {
    let warnings_for = |cluster: &TestCluster, wanted: RecoveryRequest| {
        let prefix = SharedPrefix::open(&cluster.repository, None).unwrap();
        let warnings = CollectedWarnings::default();
        let restore_own = || Err::<RestoreSummary, _>(Failure::new(RepositoryDamaged, "own was tried", ""));
        let failure =
            restore_from_either(&prefix, &wanted, &RestoreRequest::default(), &warnings, restore_own).unwrap_err();
        assert_eq!(failure.message, "own was tried");
        warnings.reasons()
    };
    let mut cluster = TestCluster::new();
    archive_with_walg(&mut cluster);
    assert!(warnings_for(&cluster, latest()).is_empty());
    cluster.back_up("own", 10);
    assert!(warnings_for(&cluster, latest()).is_empty());
    cluster.commit(20);
    archive_with_walg(&mut cluster);
    assert_eq!(warnings_for(&cluster, latest()), ["WalgArchivesLater"]);
    assert!(warnings_for(&cluster, named("own")).is_empty());
}
