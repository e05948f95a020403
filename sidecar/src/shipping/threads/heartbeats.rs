//! The thread that asks the store something whenever no WAL has been stored for a while.
//!
//! For a primary it writes a heartbeat: a small object that says that the archive holds every commit up to some time.
//! That lets an idle database's recovery window go on. For a standby it only reads. Either way, a store that has begun
//! to refuse the shipper is found out before there is WAL to lose.

use std::time::{Duration, Instant};

use super::TICK;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::{Archive, Heartbeat, HeartbeatWriter};
use crate::shipping::shipper::Shipper;
use crate::shipping::state::{ShippedWal, ShipperState};
use crate::shipping::status::STORE_CONTACT_INTERVAL;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// Right after an upload, heartbeats come early. Each of those must have been earned by this many uploads, or a
/// database that commits every few seconds would pay more for heartbeats than for WAL.
const UPLOADS_PER_EARLY_HEARTBEAT: u64 = 6;
/// No more than three early heartbeats can be saved up.
const MAX_UNSPENT_UPLOADS: u64 = 3 * UPLOADS_PER_EARLY_HEARTBEAT;

pub fn run(shipper: &Shipper, repository: &Repository) {
    let mut writer = HeartbeatWriter::default();
    let mut schedule = HeartbeatSchedule::new(shipper.settings.max_delay, Instant::now());
    loop {
        std::thread::sleep(2 * TICK);
        let facts = HeartbeatFacts::from_state(&shipper.lock_state());
        schedule.note_uploads(facts.uploads, Instant::now());
        let Some(kind) = schedule.due_heartbeat(&facts, Instant::now()) else { continue };
        let problem = send(shipper, repository, &mut writer).err();
        shipper.lock_state().heartbeat_problem = problem;
        schedule.note_attempt(kind, Instant::now());
    }
}

/// Writes a heartbeat for what has been shipped. A standby cannot know that its primary is idle, and only reads.
pub fn send(shipper: &Shipper, repository: &Repository, writer: &mut HeartbeatWriter) -> Result<()> {
    if let Some(ShippedWal { cluster, history, position, complete_until: Some(time), .. }) = shipper.shipped_wal() {
        writer.write(Archive { repository, cluster: &cluster }, &history, Heartbeat { position, time })?;
        let mut state = shipper.lock_state();
        // A gap may have come meanwhile, and this heartbeat says nothing of the WAL after that.
        if state.shipped.is_some() {
            state.archive_complete_until = state.archive_complete_until.max(Some(time));
        }
    } else {
        repository.exists()?;
    }
    shipper.lock_state().store_answered_at = Some(Instant::now());
    Ok(())
}

/// What the schedule needs to know of the shipper.
#[derive(Clone, Copy)]
struct HeartbeatFacts {
    /// How many uploads there have been in all.
    uploads: u64,
    /// Whether WAL is waiting, whose upload will soon say more than a heartbeat could.
    is_wal_waiting: bool,
    /// Whether a heartbeat would prove the archive complete up to a later time than it does yet.
    has_later_time: bool,
    has_last_attempt_failed: bool,
}

impl HeartbeatFacts {
    fn from_state(state: &ShipperState) -> Self {
        let known_complete_until = state.shipped.as_ref().and_then(|shipped| shipped.complete_until);
        Self {
            uploads: state.uploads,
            is_wal_waiting: state.backlog.waiting_since().is_some(),
            has_later_time: known_complete_until > state.archive_complete_until,
            has_last_attempt_failed: state.heartbeat_problem.is_some(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HeartbeatKind {
    /// The store has not been asked anything for the whole interval.
    Regular,
    /// It follows an upload, so that the time just after the last commit can soon be restored to.
    Early,
}

/// Decides when a heartbeat is due.
struct HeartbeatSchedule {
    max_delay: Duration,
    uploads_seen: u64,
    /// The uploads that have not yet paid for an early heartbeat.
    unspent_uploads: u64,
    /// When the last upload was noticed, or the last heartbeat was tried.
    quiet_since: Instant,
    /// How long after `quiet_since` an early heartbeat may come. It doubles with each heartbeat.
    early_interval: Duration,
}

impl HeartbeatSchedule {
    fn new(max_delay: Duration, now: Instant) -> Self {
        Self {
            max_delay,
            uploads_seen: 0,
            unspent_uploads: MAX_UNSPENT_UPLOADS,
            quiet_since: now,
            early_interval: STORE_CONTACT_INTERVAL,
        }
    }

    /// `uploads` is how many there have been in all.
    fn note_uploads(&mut self, uploads: u64, now: Instant) {
        if uploads <= self.uploads_seen {
            return;
        }
        self.unspent_uploads = (self.unspent_uploads + uploads - self.uploads_seen).min(MAX_UNSPENT_UPLOADS);
        self.uploads_seen = uploads;
        self.quiet_since = now;
        self.early_interval = self.max_delay / 2;
    }

    fn due_heartbeat(&self, facts: &HeartbeatFacts, now: Instant) -> Option<HeartbeatKind> {
        let quiet_for = now.saturating_duration_since(self.quiet_since);
        let interval = if facts.has_last_attempt_failed { RETRY_INTERVAL } else { STORE_CONTACT_INTERVAL };
        if quiet_for >= interval {
            return Some(HeartbeatKind::Regular);
        }
        let is_useful = !facts.is_wal_waiting && facts.has_later_time;
        let is_earned = self.unspent_uploads >= UPLOADS_PER_EARLY_HEARTBEAT;
        (is_useful && is_earned && quiet_for >= self.early_interval).then_some(HeartbeatKind::Early)
    }

    /// Notes that a heartbeat has been tried, whether or not it was written.
    fn note_attempt(&mut self, kind: HeartbeatKind, now: Instant) {
        if kind == HeartbeatKind::Early {
            self.unspent_uploads -= UPLOADS_PER_EARLY_HEARTBEAT;
        }
        self.quiet_since = now;
        self.early_interval = (2 * self.early_interval).min(STORE_CONTACT_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::HeartbeatKind::{Early, Regular};
    use super::*;

    const MAX_DELAY: Duration = Duration::from_secs(10);
    const IDLE: HeartbeatFacts =
        HeartbeatFacts { uploads: 1, is_wal_waiting: false, has_later_time: true, has_last_attempt_failed: false };

    #[test]
    fn after_an_upload_a_heartbeat_is_due_early_only_if_it_has_something_to_say() {
        let start = Instant::now();
        let mut schedule = HeartbeatSchedule::new(MAX_DELAY, start);
        schedule.note_uploads(1, start);
        let busy = HeartbeatFacts { is_wal_waiting: true, ..IDLE };
        let standby = HeartbeatFacts { has_later_time: false, ..IDLE };
        let failing = HeartbeatFacts { has_last_attempt_failed: true, ..IDLE };
        for (what, facts, quiet_seconds, expected) in [
            ("too soon", IDLE, 4, None),
            ("after half the delay", IDLE, 5, Some(Early)),
            ("after the whole interval", IDLE, 30, Some(Regular)),
            ("WAL is waiting", busy, 29, None),
            ("WAL has waited for long", busy, 30, Some(Regular)),
            ("no later time is known", standby, 29, None),
            ("the store is asked even so", standby, 30, Some(Regular)),
            ("just after a failure", failing, 1, None),
            ("a failure is retried soon", failing, 2, Some(Regular)),
        ] {
            assert_eq!(schedule.due_heartbeat(&facts, start + Duration::from_secs(quiet_seconds)), expected, "{what}");
        }
    }

    /// The seconds, among the first 100, at which heartbeats are sent if there is an upload at each of `upload_seconds`.
    fn heartbeat_seconds(upload_seconds: &[u64]) -> Vec<u64> {
        let start = Instant::now();
        let mut schedule = HeartbeatSchedule::new(MAX_DELAY, start);
        let mut sent = Vec::new();
        for second in 0..100 {
            let now = start + Duration::from_secs(second);
            schedule.note_uploads(upload_seconds.iter().filter(|upload| **upload <= second).count() as u64, now);
            if let Some(kind) = schedule.due_heartbeat(&IDLE, now) {
                schedule.note_attempt(kind, now);
                sent.push(second);
            }
        }
        sent
    }

    #[test]
    fn early_heartbeats_thin_out_and_must_be_earned() {
        let every_six_seconds: Vec<_> = (0..100).step_by(6).collect();
        let rows: [(&str, &[u64], &[u64]); 3] = [
            ("no upload", &[], &[30, 60, 90]),
            ("one upload", &[0], &[5, 15, 35, 65, 95]),
            ("steady commits get one in six, once the first three are spent", &every_six_seconds, &[5, 11, 17, 41, 77]),
        ];
        for (what, upload_seconds, expected) in rows {
            assert_eq!(heartbeat_seconds(upload_seconds), expected, "{what}");
        }
    }
}
