//! When the WAL that is not yet stored was first seen, and which commits each part of it is known to hold.

use std::collections::VecDeque;
use std::time::Instant;

use jiff::Timestamp;

use crate::postgres::lsn::Lsn;

/// In a long outage the latest observations are joined, so that memory does not grow.
const MAX_OBSERVATIONS: usize = 1000;

#[derive(Clone, Copy)]
struct Observation {
    position: Lsn,
    first_seen_at: Instant,
    /// By a primary's clock: all that was committed by then lies before `position`.
    complete_until: Option<Timestamp>,
}

#[derive(Default)]
pub struct Backlog {
    /// Those beyond `stored`, in order.
    waiting: VecDeque<Observation>,
    /// The last position that was seen and is stored.
    stored: Lsn,
    stored_complete_until: Option<Timestamp>,
}

impl Backlog {
    pub fn observe(&mut self, position: Lsn, seen_at: Instant, complete_until: Option<Timestamp>) {
        // A standby that restarts replays from further back.
        if position < self.waiting.back().map_or(self.stored, |last| last.position) {
            *self = Self::default();
        }
        let is_full = self.waiting.len() == MAX_OBSERVATIONS;
        match self.waiting.back_mut() {
            Some(last) if last.position == position || is_full => {
                *last = Observation { position, complete_until, ..*last }
            }
            None if position == self.stored => self.stored_complete_until = complete_until,
            _ => self.waiting.push_back(Observation { position, first_seen_at: seen_at, complete_until }),
        }
    }

    pub fn mark_stored(&mut self, position: Lsn) {
        while let Some(first) = self.waiting.pop_front_if(|first| first.position <= position) {
            (self.stored, self.stored_complete_until) = (first.position, first.complete_until);
        }
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting.front().map(|first| first.first_seen_at)
    }

    /// The latest time by which all that was committed is known to lie before `position`.
    pub fn complete_until(&self, position: Lsn) -> Option<Timestamp> {
        let waiting = self.waiting.iter().rfind(|observation| observation.position <= position);
        waiting.map_or(self.stored_complete_until.filter(|_| self.stored <= position), |it| it.complete_until)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn no_time_is_claimed_for_wal_that_lies_beyond_a_position() {
        let (mut backlog, start) = (Backlog::default(), Instant::now());
        let time = |second| Timestamp::from_second(second).ok();
        for (position, second) in [(100, 1), (100, 2), (200, 3)].into_iter().chain((4..5000).map(|n| (100 * n, n))) {
            backlog.observe(Lsn(position), start + Duration::from_secs(second), time(second as i64));
        }
        assert_eq!([99, 100, 199, 200].map(|at| backlog.complete_until(Lsn(at))), [None, time(2), time(2), time(3)]);
        assert!(backlog.complete_until(Lsn(300_000)) <= time(3000) && backlog.waiting.len() == MAX_OBSERVATIONS);
        backlog.mark_stored(Lsn(150));
        assert_eq!(backlog.waiting_since(), Some(start + Duration::from_secs(3)));
        backlog.mark_stored(Lsn::MAX);
        assert_eq!((backlog.waiting_since(), backlog.complete_until(Lsn(499_900))), (None, time(4999)));
    }
}
