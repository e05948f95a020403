//! What a shipper says of itself. What it does not know counts against it.

use std::time::{Duration, Instant};

use tiptoe_api::wal::{Shipping, Survey};

use super::heartbeats::HEARTBEAT_INTERVAL;
use super::{Shipper, State};
use crate::reporting::error::{Failure, Reason};

/// The store is asked something at least at each heartbeat's time.
const STORE_SILENCE: Duration = HEARTBEAT_INTERVAL.saturating_add(Duration::from_secs(10));
/// The server is asked at least once a second.
const SERVER_SILENCE: Duration = Duration::from_secs(5);

impl Shipper {
    pub fn status(&self) -> Shipping {
        self.state().status(self.started_at, Instant::now())
    }
}

impl State {
    fn status(&self, started_at: Instant, now: Instant) -> Shipping {
        let since = |moment: Option<Instant>| now.saturating_duration_since(moment.unwrap_or(started_at));
        let store_silence = since(self.last_store_answer);
        let store_problem = self.upload_problem.clone().or_else(|| self.heartbeat_problem.clone());
        let store_problem = store_problem.or_else(|| (store_silence > STORE_SILENCE).then(silent_store));
        let server_silence = since(self.server.as_ref().map(|server| server.taken_at));
        let is_server_known =
            self.server.is_some() && self.database_problem.is_none() && server_silence < SERVER_SILENCE;

        // Anything may have been committed since the server last answered.
        let lags = [
            self.backlog.waiting_since().map(|seen_at| since(Some(seen_at))),
            (!is_server_known).then_some(server_silence),
            store_problem.as_ref().map(|_| store_silence),
        ];
        let unstored_bytes =
            self.server.as_ref().zip(self.stored).map(|(server, stored)| server.position.since(stored));
        let others = [&self.database_problem, &self.key_problem, &self.survey_problem];
        Shipping {
            problem: store_problem.or_else(|| others.into_iter().find_map(Clone::clone)),
            holds_wal: self.holds_wal,
            stored_lsn: self.stored.map(|lsn| lsn.to_string()),
            lag_bytes: unstored_bytes.unwrap_or(0),
            is_lag_bytes_unknown: !is_server_known || unstored_bytes.is_none(),
            lag_millis: lags.into_iter().flatten().max().unwrap_or_default().as_millis() as u64,
            is_cut_off: self.is_cut_off,
            gaps: self.gaps,
            survey: self.survey.clone().map(|survey| self.extend_last_window(survey)),
        }
    }

    /// A gap discards the survey, so all that was stored since it continues the window that was open then.
    fn extend_last_window(&self, mut survey: Survey) -> Survey {
        let open =
            survey.windows.last_mut().filter(|last| survey.needs_backup.is_none() && last.gap_until_lsn.is_none());
        if let Some((window, shipped)) = open.zip(self.shipped.as_ref())
            && window.timeline_id == shipped.history.id()
            && window.until_lsn.parse().is_ok_and(|until| shipped.position >= until)
        {
            window.until = self.stored_until.unwrap_or(window.until).max(window.until);
            window.until_lsn = shipped.position.to_string();
        }
        survey
    }
}

fn silent_store() -> Failure {
    let message = format!("the store has not answered for over {} s", STORE_SILENCE.as_secs());
    Failure::new(Reason::BucketUnreachable, message, "check the endpoint, the network and any NetworkPolicy")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shipper_that_has_heard_from_nobody_has_a_lag_that_grows_and_soon_a_problem() {
        let (state, started_at) = (State::default(), Instant::now());
        let after = |seconds| state.status(started_at, started_at + Duration::from_secs(seconds));
        assert_eq!((after(3).lag_millis, after(3).problem, after(3).is_lag_bytes_unknown), (3000, None, true));
        assert_eq!((after(41).lag_millis, after(41).problem), (41_000, Some(silent_store())));
    }
}
