//! Made-up facts for tables of tests. Times are counted in days before a fixed present.

use std::time::Duration;

use jiff::Timestamp;

use super::facts::{BackupFacts, BackupWalFacts, PruneFacts, RunFacts, TimelineActivity};
use crate::postgres::lsn::Lsn;
use crate::repository::archive::piece::examples::{SEGMENT_BYTES, history};
use crate::repository::format::names::{BackupName, ClusterId};

pub const DAY: Duration = Duration::from_hours(24);
/// How long each backup takes.
pub const BACKUP_DURATION: Duration = Duration::from_hours(1);

pub fn days_ago(days: u32) -> Timestamp {
    "2026-03-01T12:00Z".parse::<Timestamp>().unwrap() - DAY * days
}

pub fn cluster(name: &str) -> ClusterId {
    name.parse().unwrap()
}

/// A good offline backup of cluster `1`. It needs one run, whose ID is the same as its own.
pub fn backup(id: &str, age_days: u32) -> BackupFacts {
    BackupFacts {
        name: BackupName { cluster: cluster("1"), id: id.parse().unwrap() },
        current_cluster: cluster("1"),
        plain_directory: None,
        started_at: days_ago(age_days) - BACKUP_DURATION,
        finished_at: days_ago(age_days),
        runs: [id.parse().unwrap()].into(),
        is_good: true,
        is_chain_damaged: false,
        wal: None,
    }
}

/// The WAL of a backup that lies between `start` and `end`, on the timeline that has these forks behind it.
pub fn backup_wal(fork_positions: &[u64], start: u64, end: u64) -> BackupWalFacts {
    let first_segment = Some(Lsn(start).segment_start(SEGMENT_BYTES));
    BackupWalFacts { history: history(fork_positions), first_segment, end: Lsn(end) }
}

impl BackupFacts {
    /// Makes it an online backup that ends at `end`, on the timeline that has these forks behind it.
    pub fn online(self, fork_positions: &[u64], end: u64) -> Self {
        Self { wal: Some(backup_wal(fork_positions, end - 1, end)), ..self }
    }

    pub fn flawed(self) -> Self {
        Self { is_good: false, ..self }
    }

    /// Makes it a backup of cluster `own`, whose database is cluster `current` today.
    pub fn of_cluster(self, own: &str, current: &str) -> Self {
        Self { name: BackupName { cluster: cluster(own), ..self.name }, current_cluster: cluster(current), ..self }
    }
}

/// A heartbeat of cluster `1`, on the timeline that has these forks behind it.
pub fn heartbeat(fork_positions: &[u64], age_days: u32) -> TimelineActivity {
    TimelineActivity { cluster: cluster("1"), history: history(fork_positions), time: days_ago(age_days) }
}

/// A repository that holds these backups, oldest first, and their runs.
pub fn facts_of(backups: Vec<BackupFacts>) -> PruneFacts {
    let mut facts = PruneFacts { now: days_ago(0), ..PruneFacts::default() };
    for backup in &backups {
        facts.listed_backups.push(backup.name.clone());
        for run in &backup.runs {
            facts.runs.push(RunFacts { id: run.clone(), first_written: Some(backup.started_at) });
        }
    }
    PruneFacts { backups, ..facts }
}

/// Joins IDs with spaces, so that a table can spell them out.
pub fn joined<T: ToString>(ids: impl IntoIterator<Item = T>) -> String {
    ids.into_iter().map(|id| id.to_string()).collect::<Vec<_>>().join(" ")
}
