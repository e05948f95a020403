//! Shipping WAL from `pg_wal` to the archive, beside a running server.
//!
//! The keeper talks to the server and never waits on the store, so the database's disk is guarded whatever the
//! store does. The carrier reads and uploads. The surveyor says what can be restored. They meet in [`Shared`].

mod carrier;
mod guard;
mod keeper;
mod segments;
mod surveyor;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tiptoe_api::wal::{Shipping, Survey};

pub use self::guard::Limits;
use self::segments::Segments;
use crate::backup::source::Address;
use crate::error::{Failure, Result};
use crate::postgres::history::History;
use crate::postgres::lsn::Lsn;
use crate::repository::Repository;
use crate::repository::codec::Codec;
use crate::repository::names::ClusterId;

const TICK: Duration = Duration::from_millis(50);

pub struct Settings {
    pub address: Address,
    pub codec: Codec,
    /// From a commit until it is in the store.
    pub max_delay: Duration,
    pub limits: Limits,
    pub persistent_slot: Option<String>,
}

/// What the keeper last learned from the server.
#[derive(Clone)]
struct Sight {
    /// Another for each connection, since anything may have happened to the directory in between.
    segments: Arc<Segments>,
    history: Arc<History>,
    position: Lsn,
    /// By a primary's clock: all that was committed by then lies before `position`.
    complete_until: Option<Timestamp>,
    taken_at: Instant,
}

#[derive(Default)]
struct State {
    sight: Option<Sight>,
    holds_wal: bool,
    database_problem: Option<Failure>,
    /// The server has stopped, and `sight` says where its WAL ends as far as that is known.
    is_stopped: bool,
    /// All before it is in the archive, or lost.
    stored: Option<Lsn>,
    /// Stands in for `stored` when files are held open.
    guessed_start: Option<Lsn>,
    /// What the backlog is measured from.
    held_from: Lsn,
    /// When the oldest WAL that is not stored was first seen.
    pending_since: Option<Instant>,
    store_problem: Option<Failure>,
    gaps: u64,
    survey: Option<Survey>,
    /// What the carrier last stored: it tells the surveyor where to look.
    shipped: Option<(ClusterId, Arc<History>)>,
    finishing_since: Option<Instant>,
    outcome: Option<Result<()>>,
}

pub struct Shared {
    settings: Settings,
    state: Mutex<State>,
}

/// Its threads end with the process.
pub fn start(settings: Settings, open: impl Fn() -> Result<Repository> + Send + 'static) -> Arc<Shared> {
    let shared = Arc::new(Shared { settings, state: Mutex::default() });
    let (for_keeper, for_carrier) = (shared.clone(), shared.clone());
    std::thread::spawn(move || for_keeper.end(keeper::run(&for_keeper)));
    std::thread::spawn(move || {
        let shared = for_carrier;
        // A mistake in the settings shows at once. Later ones may be mended while it runs.
        let opened = shared.retry(|failure| failure.reason.is_transient(), &open).map(Arc::new);
        let outcome = opened.and_then(|repository| {
            let (for_surveyor, its_repository) = (shared.clone(), repository.clone());
            std::thread::spawn(move || surveyor::run(&for_surveyor, &its_repository));
            carrier::run(&shared, &repository)
        });
        shared.end(outcome);
    });
    shared
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds this lock")
    }

    fn sight(&self) -> Option<Sight> {
        self.state().sight.clone()
    }

    fn end(&self, outcome: Result<()>) {
        self.state().outcome.get_or_insert(outcome);
    }

    fn retry<T>(&self, is_worth_it: impl Fn(&Failure) -> bool, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let mut pause = Duration::from_millis(250);
        loop {
            let outcome = attempt();
            self.state().store_problem = outcome.as_ref().err().cloned();
            if !outcome.as_ref().is_err_and(&is_worth_it) {
                return outcome;
            }
            std::thread::sleep(pause);
            pause = (2 * pause).min(Duration::from_secs(5));
        }
    }

    /// Stores what the server has written so far, and ends.
    pub fn finish(&self) {
        self.state().finishing_since.get_or_insert_with(Instant::now);
    }

    pub fn has_server_stopped(&self) -> bool {
        let state = self.state();
        state.is_stopped || state.sight.is_none()
    }

    pub fn outcome(&self) -> Option<Result<()>> {
        self.state().outcome.clone()
    }

    pub fn status(&self) -> Shipping {
        let state = self.state();
        Shipping {
            problem: state.store_problem.clone().or_else(|| state.database_problem.clone()),
            holds_wal: state.holds_wal,
            stored_lsn: state.stored.map(|lsn| lsn.to_string()),
            lag_bytes: state.sight.as_ref().zip(state.stored).map_or(0, |(sight, stored)| sight.position.since(stored)),
            lag_millis: state.pending_since.map_or(0, |since| since.elapsed().as_millis() as u64),
            gaps: state.gaps,
            survey: state.survey.clone(),
        }
    }
}
