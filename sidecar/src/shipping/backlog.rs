//! The WAL that the server has written and the archive lacks: when each part of it was first seen, and which commits
//! it is known to hold.
//!
//! The first gives the shipper's lag. The second lets the archive claim to be complete up to some time, and no such
//! claim may ever cover WAL that is not yet stored.

use std::collections::VecDeque;
use std::time::Instant;

use jiff::Timestamp;

use crate::postgres::lsn::Lsn;

/// In a long outage the latest observations are joined, so that memory does not grow.
const MAX_OBSERVATIONS: usize = 1000;

/// One answer of the server about how far its WAL goes.
#[derive(Clone, Copy)]
struct WalObservation {
    position: Lsn,
    first_seen_at: Instant,
    /// All that was committed by this time, by a primary's clock, lies before `position`.
    complete_until: Option<Timestamp>,
}

/// The positions that the server has reported, from the last one that is stored on.
#[derive(Default)]
pub struct Backlog {
    /// The observations beyond `stored_position`, in order.
    waiting: VecDeque<WalObservation>,
    /// The last position that was observed and is stored.
    stored_position: Lsn,
    /// The `complete_until` of that observation.
    stored_complete_until: Option<Timestamp>,
}

impl Backlog {
    /// Notes that the server's WAL went up to `position` at `seen_at`, and held every commit up to `complete_until`.
    pub fn observe(&mut self, position: Lsn, seen_at: Instant, complete_until: Option<Timestamp>) {
        let last_position = self.waiting.back().map_or(self.stored_position, |last| last.position);
        if position < last_position {
            // A standby that restarts replays from further back.
            *self = Self::default();
        }
        let is_full = self.waiting.len() == MAX_OBSERVATIONS;
        match self.waiting.back_mut() {
            Some(last) if last.position == position || is_full => {
                last.position = position;
                last.complete_until = complete_until;
            }
            None if position == self.stored_position => self.stored_complete_until = complete_until,
            _ => self.waiting.push_back(WalObservation { position, first_seen_at: seen_at, complete_until }),
        }
    }

    /// Notes that all WAL before `position` is stored.
    pub fn mark_stored(&mut self, position: Lsn) {
        while let Some(stored) = self.waiting.pop_front_if(|first| first.position <= position) {
            self.stored_position = stored.position;
            self.stored_complete_until = stored.complete_until;
        }
    }

    /// When the oldest WAL that is not stored was first seen. `None` if all is stored.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting.front().map(|first| first.first_seen_at)
    }

    /// The latest time by which all that was committed is known to lie before `position`.
    pub fn complete_until(&self, position: Lsn) -> Option<Timestamp> {
        match self.waiting.iter().rfind(|observation| observation.position <= position) {
            Some(observation) => observation.complete_until,
            None if self.stored_position <= position => self.stored_complete_until,
            None => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn time(second: u64) -> Option<Timestamp> {
        Timestamp::from_second(second as i64).ok()
    }

    #[test]
    fn no_time_is_claimed_for_wal_that_lies_beyond_a_position() {
        let mut backlog = Backlog::default();
        let start = Instant::now();
        let mut observe =
            |position, second| backlog.observe(Lsn(position), start + Duration::from_secs(second), time(second));
        observe(100, 1);
        observe(100, 2);
        observe(200, 3);
        for second in 4..5000 {
            observe(100 * second, second);
        }
        for (position, expected) in [(99, None), (100, time(2)), (199, time(2)), (200, time(3))] {
            assert_eq!(backlog.complete_until(Lsn(position)), expected, "at {position}");
        }
        assert!(backlog.complete_until(Lsn(300_000)) <= time(3000));
        assert_eq!(backlog.waiting.len(), MAX_OBSERVATIONS);

        backlog.mark_stored(Lsn(150));
        assert_eq!(backlog.waiting_since(), Some(start + Duration::from_secs(3)));
        backlog.mark_stored(Lsn::MAX);
        assert_eq!(backlog.waiting_since(), None);
        assert_eq!(backlog.complete_until(Lsn(499_900)), time(4999));
    }
}
