//! Planning against wal-g's archive: where each target stops, and the wording of each refusal.

use super::fixture::{archive_with_walg, back_up_with_walg};
use crate::postgres::on_disk::wal::record::WalRecord;
use crate::recovery::plan::RecoveryStop;
use crate::recovery::request::RecoveryTarget::{self, Latest, Lsn, Name, Time, Xid};
use crate::recovery::request::{RecoveryRequest, RequestedTimeline};
use crate::recovery::tests::fixture::{TestCluster, time};
use crate::reporting::error::{Reason, Result};
use crate::testing::simulation::year::database::SEGMENT_BYTES;
use crate::walg::operations::recovery::plan_recovery;
use crate::walg::repository::catalog::WalgCatalog;
use crate::walg::repository::wal_archive::WalgWalArchive;

#[derive(Debug, PartialEq)]
struct PlanOutline {
    /// The second at which the chosen backup finished.
    backup: i64,
    timeline: u32,
    stop: RecoveryStop,
}

fn plan(cluster: &TestCluster, request: &RecoveryRequest) -> Result<PlanOutline> {
    let backups = WalgCatalog::open(cluster.repository.store())?.load_backups(None).backups;
    let archive = WalgWalArchive::open(&cluster.repository, &backups)?;
    let recovery = plan_recovery(&archive, &backups, request)?;
    let backup = recovery.backup.finished_at.duration_since(time(0)).as_secs();
    Ok(PlanOutline { backup, timeline: recovery.history.timeline.0, stop: recovery.stop })
}

fn to(target: RecoveryTarget) -> RecoveryRequest {
    RecoveryRequest { target: Some(target), ..RecoveryRequest::default() }
}

fn up_to(target: RecoveryTarget) -> RecoveryRequest {
    RecoveryRequest { exclusive: true, ..to(target) }
}

fn backup_alone() -> RecoveryRequest {
    RecoveryRequest { backup: Some("any".parse().unwrap()), ..RecoveryRequest::default() }
}

fn after(backup: i64, record: &WalRecord) -> PlanOutline {
    PlanOutline { backup, timeline: 1, stop: RecoveryStop::after(record) }
}

fn before(backup: i64, record: &WalRecord) -> PlanOutline {
    PlanOutline { backup, timeline: 1, stop: RecoveryStop::before(record) }
}

#[track_caller]
fn assert_plans<const N: usize>(cluster: &TestCluster, rows: [(RecoveryRequest, PlanOutline); N]) {
    for (request, expected) in rows {
        assert_eq!(plan(cluster, &request), Ok(expected), "{request:?}");
    }
}

#[track_caller]
fn assert_refusals(cluster: &TestCluster, reason: Reason, rows: &[(RecoveryTarget, &str)]) {
    for (target, cause) in rows {
        let failure = plan(cluster, &to(target.clone())).unwrap_err();
        assert_eq!(failure.message, format!("cannot recover to {target}: {cause}"));
        assert_eq!(failure.reason, reason, "{target}");
    }
}

#[test]
fn targets_in_unbroken_wal() {
    let mut cluster = TestCluster::new();
    back_up_with_walg(&mut cluster, 10);
    let first = cluster.commit(20);
    cluster.restore_point("point");
    let point = cluster.restore_point("point");
    let long = cluster.filler(3 * SEGMENT_BYTES);
    let second = cluster.commit(30);
    let of_new = back_up_with_walg(&mut cluster, 40);
    let third = cluster.commit(50);
    let last = archive_with_walg(&mut cluster);
    let end = cluster.database.position;

    assert_plans(
        &cluster,
        [
            (RecoveryRequest::default(), after(40, &last)),
            (backup_alone(), after(40, &of_new)),
            (to(Time(time(19))), before(10, &first)),
            (to(Time(time(20))), before(10, &second)),
            (to(Time(time(40))), before(40, &third)),
            (to(Lsn(second.start)), after(10, &second)),
            (up_to(Lsn(second.start)), after(10, &long)),
            (to(Lsn(end)), after(40, &last)),
            (to(Name("point".into())), after(10, &point)),
            (up_to(Name("point".into())), before(10, &point)),
            (to(Xid(1)), after(10, &first)),
            (up_to(Xid(3)), before(40, &third)),
        ],
    );
    let not_held = "the archive does not hold it, or any commit after it";
    assert_refusals(
        &cluster,
        Reason::TargetUnreachable,
        &[
            (Time(time(9)), "no backup had finished by then"),
            (Time(time(50)), not_held),
            (Lsn(end.plus(1)), not_held),
            (Xid(4), not_held),
        ],
    );
}

#[test]
fn a_gap_is_not_crossed() {
    let mut cluster = TestCluster::new();
    back_up_with_walg(&mut cluster, 10);
    let last = archive_with_walg(&mut cluster);
    let gap = cluster.database.position;
    cluster.lose_wal();
    cluster.commit(30);
    archive_with_walg(&mut cluster);

    let missing = &format!("WAL is missing at {gap}");
    assert_refusals(
        &cluster,
        Reason::WalGap,
        &[(Latest, missing), (Time(time(20)), missing), (Lsn(gap.plus(1)), missing)],
    );
    assert_refusals(
        &cluster,
        Reason::TargetUnreachable,
        &[(Xid(1), "the archive does not hold it, or any commit after it")],
    );
    assert_plans(&cluster, [(to(Lsn(gap)), after(10, &last))]);
}

#[test]
fn a_backup_needs_its_own_wal_from_the_archive() {
    let mut cluster = TestCluster::new();
    back_up_with_walg(&mut cluster, 10);
    cluster.lose_wal();
    back_up_with_walg(&mut cluster, 20);
    let last = archive_with_walg(&mut cluster);
    back_up_with_walg(&mut cluster, 30);

    assert_plans(&cluster, [(to(Latest), after(20, &last))]);
    assert_refusals(&cluster, Reason::TargetUnreachable, &[(Time(time(15)), "the archive lacks the backup's own WAL")]);
    let failure = plan(&cluster, &backup_alone()).unwrap_err();
    assert!(failure.message.ends_with("which the archive lacks"), "{failure}");
}

#[test]
fn tiptoes_archive_continues_walgs() {
    let mut cluster = TestCluster::new();
    let of_backup = back_up_with_walg(&mut cluster, 10);
    archive_with_walg(&mut cluster);
    assert_plans(&cluster, [(backup_alone(), after(10, &of_backup))]);
    let commit = cluster.commit(20);
    cluster.ship();
    assert_plans(&cluster, [(to(Latest), after(10, &commit))]);

    cluster.lose_wal();
    cluster.commit(30);
    cluster.ship();
    assert_refusals(&cluster, Reason::WalGap, &[(Latest, &format!("WAL is missing at {}", commit.end))]);
}

#[test]
fn a_fork_is_followed_from_a_backup_before_it() {
    let mut cluster = TestCluster::new();
    back_up_with_walg(&mut cluster, 10);
    let shared = cluster.commit(20);
    let standby = cluster.database.clone();
    back_up_with_walg(&mut cluster, 30);
    let last_on_first = archive_with_walg(&mut cluster);
    cluster.promote(standby, 2);
    let last_on_second = archive_with_walg(&mut cluster);

    let on_first = RecoveryRequest { timeline: Some(RequestedTimeline::Named("1".into())), ..to(Latest) };
    assert_plans(
        &cluster,
        [
            (to(Latest), PlanOutline { timeline: 2, ..after(10, &last_on_second) }),
            (to(Xid(1)), after(10, &shared)),
            (on_first, after(30, &last_on_first)),
        ],
    );
}
