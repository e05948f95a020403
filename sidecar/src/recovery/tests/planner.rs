//! The planner's decisions, against a fake source in both search orders.
//!
//! The fake's WAL has a record at every tenth position. Unless it is a restore point, the record at N commits
//! transaction N at second N. A backup takes 20 positions, and finishes at the second at which it ends.

use std::cell::RefCell;
use std::ops::Range;

use jiff::Timestamp;

use super::fixture::time;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::record::{WalRecord, WalRecordKind};
use crate::recovery::plan::RecoveryStop;
use crate::recovery::planning::planner::{BackupAndStop, plan_recovery};
use crate::recovery::planning::source::SearchOrder::{ByBackup, ByWindow};
use crate::recovery::planning::source::{
    CandidateBackup, RecoveryObstacle, RecoverySource, SearchOrder, StartingPoint, WalReach,
};
use crate::recovery::query::RecordQuery;
use crate::recovery::request::RecoveryTarget::{self, Latest, Xid};
use crate::reporting::error::{Failure, Reason, Result};

const RECORD_BYTES: u64 = 10;
const BACKUP_BYTES: u64 = 20;

type BackupName = &'static str;

#[derive(Default)]
struct FakeArchive {
    /// Each backup's name and start, the most wanted first.
    backups: &'static [(BackupName, u64)],
    /// The start and the end of each unbroken part of the WAL.
    spans: &'static [(u64, u64)],
    /// Where the restore points are, all of which are named "point".
    restore_points: &'static [u64],
    /// The archive is known to hold every commit up to this second.
    complete_until: i64,
}

/// By window it stands for tiptoe's archive, whose backups carry their own WAL. By backup it stands for wal-g's.
struct FakeSource<'a> {
    archive: &'a FakeArchive,
    order: SearchOrder,
    searched: RefCell<Vec<Range<u64>>>,
}

impl<'a> FakeSource<'a> {
    fn new(archive: &'a FakeArchive, order: SearchOrder) -> Self {
        Self { archive, order, searched: RefCell::default() }
    }

    fn records(&self, range: Range<u64>) -> Vec<WalRecord> {
        range.step_by(RECORD_BYTES as usize).map(|start| self.record_at(start)).collect()
    }

    fn record_at(&self, start: u64) -> WalRecord {
        let kind = if self.archive.restore_points.contains(&start) {
            WalRecordKind::RestorePoint { name: "point".into() }
        } else {
            WalRecordKind::TransactionEnd { time: time(start as i64), xid: Some(start as u32), is_commit: true }
        };
        WalRecord { start: Lsn(start), end: Lsn(start + RECORD_BYTES), previous: Lsn(start - RECORD_BYTES), kind }
    }

    /// The backup and the start of the last record to replay, or the obstacle.
    fn outcome(&self, target: &RecoveryTarget, exclusive: bool) -> String {
        match plan_recovery(self, target, exclusive) {
            Ok(BackupAndStop { backup, stop: Some(stop) }) => format!("{backup} to {}", stop.last_record.0),
            Ok(BackupAndStop { backup, stop: None }) => format!("{backup} alone"),
            Err(failure) => failure.message,
        }
    }
}

impl RecoverySource for FakeSource<'_> {
    type Backup = BackupName;

    fn search_order(&self) -> SearchOrder {
        self.order
    }

    fn candidates(&self) -> Vec<CandidateBackup<BackupName>> {
        let mut candidates = Vec::new();
        for &(backup, start) in self.archive.backups {
            let end = start + BACKUP_BYTES;
            candidates.push(CandidateBackup {
                backup,
                finished_at: time(end as i64),
                start: Lsn(start),
                end: Lsn(end),
            });
        }
        candidates
    }

    fn reach(&self, candidate: &CandidateBackup<BackupName>) -> WalReach {
        let spans = self.archive.spans;
        let span = spans.iter().find(|(start, end)| (*start..*end).contains(&candidate.start.0));
        let archived_until = span.map_or(candidate.start, |(_, end)| Lsn(*end));
        let end = match self.order {
            ByWindow => archived_until.max(candidate.end),
            ByBackup => archived_until,
        };
        WalReach { archived_until, end, has_gap: spans.iter().any(|(start, _)| *start > end.0) }
    }

    fn stop_after_last_record(&self, from: &StartingPoint<BackupName>, limit: Lsn) -> Result<Option<RecoveryStop>> {
        let records = self.records(from.candidate.start.0..from.reach.archived_until.0);
        Ok(records.iter().rfind(|record| record.start <= limit).map(RecoveryStop::after))
    }

    fn find_record(
        &self,
        from: &StartingPoint<BackupName>,
        query: RecordQuery,
        searched_from: Lsn,
    ) -> Result<Option<WalRecord>> {
        let is_for_time = matches!(query, RecordQuery::FirstCommitAfter(_));
        let start = if is_for_time || self.order == ByBackup { from.candidate.end } else { from.candidate.start };
        let range = start.0..from.reach.archived_until.min(searched_from).0;
        self.searched.borrow_mut().push(range.clone());
        let mut matches = self.records(range).into_iter().filter(|record| query.matches(record));
        Ok(if is_for_time { matches.next() } else { matches.next_back() })
    }

    fn is_complete_until(&self, from: &StartingPoint<BackupName>, wanted: Timestamp) -> Result<bool> {
        Ok(!from.reach.has_gap && wanted <= time(self.archive.complete_until))
    }

    fn explain(&self, _: &RecoveryTarget, obstacle: RecoveryObstacle<BackupName>) -> Failure {
        let message = match obstacle {
            RecoveryObstacle::NoBackupOnTimeline => "no backup".into(),
            RecoveryObstacle::NoBackupEarlyEnough => "too early".into(),
            RecoveryObstacle::OwnWalMissing => "own WAL missing".into(),
            RecoveryObstacle::GapBeforeLatest(from) => format!("gap after {}", from.candidate.backup),
            RecoveryObstacle::BeyondReach(reach) => format!("beyond {}", reach.end.0),
            RecoveryObstacle::NotFound => "not found".into(),
        };
        Failure::new(Reason::TargetUnreachable, message, "")
    }
}

/// A target, the outcome by window, and the outcome by backup.
type Row = (RecoveryTarget, &'static str, &'static str);

#[track_caller]
fn assert_outcomes(archive: &FakeArchive, exclusive: bool, rows: &[Row]) {
    for (target, by_window, by_backup) in rows {
        for (order, expected) in [(ByWindow, by_window), (ByBackup, by_backup)] {
            assert_eq!(FakeSource::new(archive, order).outcome(target, exclusive), *expected, "{target}, {order:?}");
        }
    }
}

#[track_caller]
fn assert_inclusive(archive: &FakeArchive, rows: &[Row]) {
    assert_outcomes(archive, false, rows);
}

#[track_caller]
fn assert_exclusive(archive: &FakeArchive, rows: &[Row]) {
    assert_outcomes(archive, true, rows);
}

fn second(seconds: i64) -> RecoveryTarget {
    RecoveryTarget::Time(time(seconds))
}

fn lsn(position: u64) -> RecoveryTarget {
    RecoveryTarget::Lsn(Lsn(position))
}

fn point() -> RecoveryTarget {
    RecoveryTarget::Name("point".into())
}

fn unbroken() -> FakeArchive {
    FakeArchive { backups: &[("new", 300), ("old", 100)], spans: &[(100, 500)], ..FakeArchive::default() }
}

#[test]
fn the_latest_point_and_times() {
    assert_inclusive(
        &FakeArchive { complete_until: 600, ..unbroken() },
        &[
            (Latest, "new to 490", "new to 490"),
            (second(119), "too early", "too early"),
            (second(120), "old to 120", "old to 120"),
            (second(319), "old to 310", "old to 310"),
            (second(320), "new to 320", "new to 320"),
            (second(489), "new to 480", "new to 480"),
            // No commit follows these two, so they rest on the archive being known to be complete.
            (second(600), "new to 490", "new to 490"),
            (second(601), "beyond 500", "beyond 500"),
        ],
    );
}

#[test]
fn positions() {
    assert_inclusive(
        &unbroken(),
        &[
            (lsn(99), "not found", "too early"),
            (lsn(100), "too early", "too early"),
            // Only a search by window sees that the record there is the one which makes a backup consistent.
            (lsn(119), "old to 110", "too early"),
            (lsn(120), "old to 120", "old to 120"),
            (lsn(309), "old to 300", "old to 300"),
            (lsn(310), "new to 310", "old to 310"),
            (lsn(320), "new to 320", "new to 320"),
            (lsn(500), "new to 490", "new to 490"),
            (lsn(501), "not found", "beyond 500"),
        ],
    );
    assert_exclusive(
        &unbroken(),
        &[
            (lsn(310), "old to 300", "old to 300"),
            (lsn(400), "new to 390", "new to 390"),
            (lsn(401), "new to 400", "new to 400"),
        ],
    );
}

#[test]
fn transactions() {
    assert_inclusive(
        &unbroken(),
        &[
            (Xid(100), "too early", "not found"),
            (Xid(200), "old to 200", "old to 200"),
            (Xid(310), "new to 310", "old to 310"),
            (Xid(400), "new to 400", "new to 400"),
            (Xid((7 << 32) + 400), "new to 400", "new to 400"),
            (Xid(405), "not found", "not found"),
        ],
    );
    assert_exclusive(&unbroken(), &[(Xid(310), "old to 300", "old to 300"), (Xid(320), "new to 310", "new to 310")]);
}

#[test]
fn restore_points() {
    let twice = FakeArchive { restore_points: &[200, 400], ..unbroken() };
    assert_inclusive(&twice, &[(point(), "new to 400", "new to 400")]);
    assert_exclusive(&twice, &[(point(), "new to 390", "new to 390")]);
    assert_inclusive(&FakeArchive { restore_points: &[200], ..unbroken() }, &[(point(), "old to 200", "old to 200")]);
    assert_inclusive(&unbroken(), &[(point(), "not found", "not found")]);
}

#[test]
fn a_gap_between_backups() {
    let archive = FakeArchive { spans: &[(100, 250), (300, 500)], restore_points: &[200, 400], ..unbroken() };
    assert_inclusive(
        &archive,
        &[
            (Latest, "new to 490", "new to 490"),
            (second(200), "old to 200", "old to 200"),
            (second(270), "beyond 250", "beyond 250"),
            (lsn(250), "old to 240", "old to 240"),
            (lsn(270), "not found", "beyond 250"),
            // The old backup is early enough, but lies in another window.
            (lsn(300), "too early", "beyond 250"),
            (Xid(210), "old to 210", "old to 210"),
            (Xid(270), "not found", "not found"),
            (point(), "new to 400", "new to 400"),
        ],
    );
}

#[test]
fn a_gap_that_no_backup_follows() {
    assert_inclusive(
        &FakeArchive { spans: &[(100, 400), (450, 500)], ..unbroken() },
        &[
            (Latest, "gap after new", "gap after new"),
            (lsn(400), "new to 390", "new to 390"),
            (second(460), "beyond 400", "beyond 400"),
            (Xid(460), "not found", "not found"),
        ],
    );
}

#[test]
fn backups_whose_wal_the_archive_lacks() {
    assert_inclusive(
        &FakeArchive { spans: &[(100, 250)], ..unbroken() },
        &[
            (Latest, "new alone", "old to 240"),
            (lsn(310), "not found", "beyond 250"),
            (Xid(200), "old to 200", "old to 200"),
            (Xid(205), "not found", "not found"),
        ],
    );
    assert_inclusive(
        &FakeArchive { spans: &[(300, 500)], ..unbroken() },
        &[
            (second(200), "beyond 120", "own WAL missing"),
            (lsn(200), "not found", "own WAL missing"),
            (Xid(200), "not found", "own WAL missing"),
        ],
    );
    // WAL that ends exactly where the backup does is enough.
    assert_inclusive(&FakeArchive { spans: &[(100, 320)], ..unbroken() }, &[(Latest, "new to 310", "new to 310")]);
}

#[test]
fn a_less_wanted_backup_is_taken_only_if_it_alone_reaches_the_target() {
    let backups = &[("sound", 100), ("damaged", 300)];
    assert_inclusive(
        &FakeArchive { backups, ..unbroken() },
        &[
            (Latest, "sound to 490", "sound to 490"),
            (second(400), "sound to 400", "sound to 400"),
            (Xid(400), "sound to 400", "sound to 400"),
        ],
    );
    assert_inclusive(
        &FakeArchive { backups, spans: &[(100, 250), (300, 500)], ..unbroken() },
        &[(Latest, "damaged to 490", "gap after sound"), (second(400), "damaged to 400", "beyond 250")],
    );
}

#[test]
fn no_backup_on_the_timeline() {
    let rows = [Latest, second(200), lsn(200), point(), Xid(200)].map(|target| (target, "no backup", "no backup"));
    assert_inclusive(&FakeArchive { backups: &[], ..unbroken() }, &rows);
}

#[test]
fn no_wal_is_searched_twice() {
    let backups = &[("new", 400), ("middle", 300), ("old", 100)];
    let archive = FakeArchive { backups, spans: &[(100, 250), (300, 500)], ..unbroken() };
    for (order, expected) in [(ByWindow, vec![300..500, 100..250]), (ByBackup, vec![420..500, 320..420, 120..250])] {
        let source = FakeSource::new(&archive, order);
        assert_eq!(source.outcome(&point(), false), "not found");
        assert_eq!(source.searched.into_inner(), expected);
    }
}
