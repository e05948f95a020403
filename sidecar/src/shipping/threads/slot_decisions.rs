//! What the slot holder decides, apart from its I/O: what to do with the replication slot, how soon to ask the server
//! again or to log in again, and whether the server has stopped.

use std::time::{Duration, Instant};

use crate::postgres::client::shutdown::PostmasterStatus;
use crate::postgres::lsn::Lsn;
use crate::reporting::error::Reason;

const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(200);
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The pause between logins that the server rejects, or that end at once, doubles up to this.
const MAX_LOGIN_PAUSE: Duration = Duration::from_secs(15);
/// A server that has not answered for this long, with its pid file still there, has most likely crashed.
const CRASH_SILENCE: Duration = Duration::from_secs(10);
/// A session that has lasted this long shows that logging in works.
const STABLE_SESSION: Duration = Duration::from_secs(10);

/// All that bears on the replication slot, which keeps the server from removing WAL that is not yet stored.
#[derive(Clone, Copy)]
pub struct SlotFacts {
    /// Whether the slot exists, and the server has not invalidated it.
    pub is_holding_wal: bool,
    /// Whether the database's disk can afford the WAL that is not yet stored.
    pub may_hold_wal: bool,
    /// All WAL before this is stored. `None` until the store has said where to go on.
    pub stored_lsn: Option<Lsn>,
    /// The `stored_lsn` that this slot was last advanced to.
    pub advanced_to: Option<Lsn>,
    /// Whether the server invalidates a slot that is not advanced for some time.
    pub expires_idle_slots: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SlotAction {
    Leave,
    /// The server may remove what has been stored.
    Advance,
    /// The database's life outranks its archive, so the server may remove WAL that is not stored.
    Drop,
    Create,
}

pub fn choose_slot_action(facts: &SlotFacts) -> SlotAction {
    if !facts.may_hold_wal {
        return if facts.is_holding_wal { SlotAction::Drop } else { SlotAction::Leave };
    }
    if !facts.is_holding_wal {
        return SlotAction::Create;
    }
    let has_more_been_stored = facts.stored_lsn != facts.advanced_to;
    if has_more_been_stored || facts.expires_idle_slots { SlotAction::Advance } else { SlotAction::Leave }
}

/// How long after one question the server is asked again. It is at most a fifth of the delay that a commit may have,
/// which leaves the rest for the upload.
pub fn poll_interval(previous_position: Lsn, position: Lsn, max_delay: Duration) -> Duration {
    let interval = if position == previous_position { IDLE_POLL_INTERVAL } else { BUSY_POLL_INTERVAL };
    interval.min(max_delay / 5)
}

/// Whether a server has stopped, given its pid file and how long the shipper has been without a session.
pub fn has_server_stopped(postmaster: PostmasterStatus, without_session_for: Duration) -> bool {
    match postmaster {
        PostmasterStatus::Gone => true,
        PostmasterStatus::Stopping => false,
        PostmasterStatus::Present => without_session_for > CRASH_SILENCE,
    }
}

/// Decides how long to wait before the next login.
pub struct LoginSchedule {
    /// When the last session ended in which the server answered.
    pub session_lost_at: Instant,
    /// The pause after the next failure that is not a server out of reach.
    next_login_pause: Duration,
}

impl LoginSchedule {
    pub fn new(now: Instant) -> Self {
        Self { session_lost_at: now, next_login_pause: BUSY_POLL_INTERVAL }
    }

    /// Notes that a session has ended, whose last answer came `lasted` after its login began.
    pub fn note_session_lost(&mut self, lasted: Duration, now: Instant) {
        self.session_lost_at = now;
        if lasted >= STABLE_SESSION {
            self.next_login_pause = BUSY_POLL_INTERVAL;
        }
    }

    /// The pause after a login or a session has failed for `reason`.
    pub fn pause_after(&mut self, reason: Reason, now: Instant) -> Duration {
        if reason == Reason::DatabaseUnreachable {
            // A server that is down costs nothing to ask, and its WAL is unguarded from its start until the login.
            let may_be_restarting = now.saturating_duration_since(self.session_lost_at) < CRASH_SILENCE;
            return if may_be_restarting { BUSY_POLL_INTERVAL } else { IDLE_POLL_INTERVAL };
        }
        let pause = self.next_login_pause;
        self.next_login_pause = (2 * pause).min(MAX_LOGIN_PAUSE);
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn the_slot_follows_what_is_stored_for_as_long_as_the_disk_can_afford_it() {
        let steady = SlotFacts {
            is_holding_wal: true,
            may_hold_wal: true,
            stored_lsn: Some(Lsn(100)),
            advanced_to: Some(Lsn(100)),
            expires_idle_slots: false,
        };
        let behind = SlotFacts { stored_lsn: Some(Lsn(200)), ..steady };
        for (what, facts, expected) in [
            ("nothing new is stored", steady, SlotAction::Leave),
            ("more is stored", behind, SlotAction::Advance),
            ("the slot is new", SlotFacts { advanced_to: None, ..steady }, SlotAction::Advance),
            (
                "the store has not answered",
                SlotFacts { stored_lsn: None, advanced_to: None, ..steady },
                SlotAction::Leave,
            ),
            ("an idle slot would expire", SlotFacts { expires_idle_slots: true, ..steady }, SlotAction::Advance),
            ("the disk is threatened", SlotFacts { may_hold_wal: false, ..behind }, SlotAction::Drop),
            ("it still is", SlotFacts { may_hold_wal: false, is_holding_wal: false, ..behind }, SlotAction::Leave),
            ("it no longer is", SlotFacts { is_holding_wal: false, ..steady }, SlotAction::Create),
        ] {
            assert_eq!(choose_slot_action(&facts), expected, "{what}");
        }
    }

    #[test]
    fn a_busy_server_or_a_short_delay_means_more_questions() {
        for (position, max_delay_seconds, expected_millis) in [(1, 10, 1000), (2, 10, 200), (1, 2, 400), (2, 2, 200)] {
            let interval = poll_interval(Lsn(1), Lsn(position), seconds(max_delay_seconds));
            assert_eq!(interval, Duration::from_millis(expected_millis), "{position}, {max_delay_seconds} s");
        }
    }

    #[test]
    fn a_server_has_stopped_once_its_pid_file_is_gone_or_stale() {
        for (postmaster, silent_seconds, expected) in [
            (PostmasterStatus::Gone, 0, true),
            (PostmasterStatus::Stopping, 600, false),
            (PostmasterStatus::Present, 10, false),
            (PostmasterStatus::Present, 11, true),
        ] {
            let has_stopped = has_server_stopped(postmaster, seconds(silent_seconds));
            assert_eq!(has_stopped, expected, "{postmaster:?} after {silent_seconds} s");
        }
    }

    #[test]
    fn a_server_that_is_down_is_asked_often_at_first() {
        let start = Instant::now();
        let mut schedule = LoginSchedule::new(start);
        schedule.note_session_lost(seconds(100), start + seconds(100));
        for (second, expected) in [(100, BUSY_POLL_INTERVAL), (109, BUSY_POLL_INTERVAL), (110, IDLE_POLL_INTERVAL)] {
            assert_eq!(
                schedule.pause_after(Reason::DatabaseUnreachable, start + seconds(second)),
                expected,
                "{second}"
            );
        }
    }

    #[test]
    fn rejected_logins_slow_down_until_a_session_lasts() {
        let now = Instant::now();
        let mut schedule = LoginSchedule::new(now);
        for expected_millis in [200, 400, 800, 1600, 3200, 6400, 12_800, 15_000, 15_000] {
            assert_eq!(schedule.pause_after(Reason::MissingPrivilege, now).as_millis(), expected_millis);
        }
        for (session_seconds, expected_millis) in [(9, 15_000), (10, 200)] {
            schedule.note_session_lost(seconds(session_seconds), now);
            assert_eq!(schedule.pause_after(Reason::MissingPrivilege, now).as_millis(), expected_millis);
        }
    }
}
