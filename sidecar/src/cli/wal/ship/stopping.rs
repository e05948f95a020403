//! When a shipper ends after a signal.
//!
//! In a shutdown, PostgreSQL and the shipper are often signalled together, and the server's last WAL is yet to come.
//! So after one SIGTERM the shipper goes on until the server has stopped, or for a grace period. SIGINT or a second
//! SIGTERM skips that wait. Either way, it then has a few seconds for its last upload.

use std::time::{Duration, Instant};

/// How long the last upload may take, once it has been decided to end.
const LAST_UPLOAD_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
pub enum StopSignal {
    /// SIGTERM.
    Terminate,
    /// SIGINT.
    Interrupt,
}

/// What the signals so far ask for.
#[derive(Clone, Copy)]
enum StopRequest {
    None,
    /// The shipper is to end when the server has stopped, or when the grace period that began then is over.
    AfterServer {
        signalled_at: Instant,
    },
    AtOnce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopAction {
    KeepShipping,
    /// The shipper is to store what the server has written, and end.
    Finish,
    /// The last upload has taken too long, and the process ends without it.
    GiveUp,
}

/// Decides when the shipper is to finish, and when to stop waiting for that.
pub struct StopSchedule {
    grace: Duration,
    request: StopRequest,
    /// When the shipper was first told to finish.
    finishing_since: Option<Instant>,
}

impl StopSchedule {
    pub fn new(grace: Duration) -> Self {
        Self { grace, request: StopRequest::None, finishing_since: None }
    }

    pub fn note_signal(&mut self, signal: StopSignal, now: Instant) {
        self.request = match (self.request, signal) {
            (StopRequest::None, StopSignal::Terminate) => StopRequest::AfterServer { signalled_at: now },
            _ => StopRequest::AtOnce,
        };
    }

    /// `has_server_stopped` is asked only when the answer matters.
    pub fn next_action(&mut self, has_server_stopped: impl FnOnce() -> bool, now: Instant) -> StopAction {
        let is_time_to_finish = match self.request {
            StopRequest::None => false,
            StopRequest::AfterServer { signalled_at } => {
                now.saturating_duration_since(signalled_at) >= self.grace || has_server_stopped()
            }
            StopRequest::AtOnce => true,
        };
        if !is_time_to_finish {
            return StopAction::KeepShipping;
        }
        let finishing_since = *self.finishing_since.get_or_insert(now);
        if now.saturating_duration_since(finishing_since) > LAST_UPLOAD_TIMEOUT {
            StopAction::GiveUp
        } else {
            StopAction::Finish
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StopAction::{Finish, GiveUp, KeepShipping};
    use super::StopSignal::{Interrupt, Terminate};
    use super::*;

    const GRACE: Duration = Duration::from_secs(20);

    #[test]
    fn one_sigterm_waits_for_the_server_and_anything_more_does_not() {
        let start = Instant::now();
        for (what, signals, seconds, has_server_stopped, expected) in [
            ("no signal", vec![], 100, false, KeepShipping),
            ("no signal, though the server has stopped", vec![], 100, true, KeepShipping),
            ("within the grace period", vec![Terminate], 19, false, KeepShipping),
            ("at its end", vec![Terminate], 20, false, Finish),
            ("the server has stopped", vec![Terminate], 0, true, Finish),
            ("a second SIGTERM", vec![Terminate, Terminate], 0, false, Finish),
            ("SIGINT", vec![Interrupt], 0, false, Finish),
            ("SIGINT after SIGTERM", vec![Terminate, Interrupt], 0, false, Finish),
            ("SIGTERM after SIGINT", vec![Interrupt, Terminate], 0, false, Finish),
        ] {
            let mut schedule = StopSchedule::new(GRACE);
            for signal in signals {
                schedule.note_signal(signal, start);
            }
            let action = schedule.next_action(|| has_server_stopped, start + Duration::from_secs(seconds));
            assert_eq!(action, expected, "{what}");
        }
    }

    #[test]
    fn the_last_upload_is_timed_from_the_decision_to_finish_and_not_from_the_signal() {
        let start = Instant::now();
        let mut schedule = StopSchedule::new(GRACE);
        schedule.note_signal(Terminate, start);
        for (seconds, expected) in [(19, KeepShipping), (20, Finish), (28, Finish), (29, GiveUp)] {
            let action = schedule.next_action(|| false, start + Duration::from_secs(seconds));
            assert_eq!(action, expected, "after {seconds} s");
        }
    }
}
