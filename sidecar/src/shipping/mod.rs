//! Shipping WAL from `pg_wal` to the archive, beside a running server.
//!
//! Each job has a thread, and they meet in [`Shipper`]. The slot holder talks to the server and never waits on the
//! store, so the database's disk is guarded whatever the store does. The upload loop waits for nothing but its own
//! pieces, so heartbeats, merging and reports never hold up WAL.

mod backlog;
mod heartbeats;
mod key_follower;
mod merger;
mod segments;
mod slot_holder;
mod status;
mod upload_loop;
pub mod uploader;
pub mod window_reporter;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tiptoe_api::wal::Survey;

use self::backlog::Backlog;
use self::segments::Segments;
use crate::postgres::client::wal_guard::Limits;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::reporting::error::{Failure, Result};
use crate::repository::Repository;
use crate::repository::archive::writer::Mergeable;
use crate::repository::format::codec::Codec;
use crate::repository::format::names::ClusterId;
use crate::repository::keys::user_key::UserKeys;
use crate::source::Address;

const TICK: Duration = Duration::from_millis(50);

pub struct Settings {
    pub address: Address,
    pub codec: Codec,
    /// From a commit until it is in the store.
    pub max_delay: Duration,
    pub limits: Limits,
    pub persistent_slot: Option<String>,
}

/// The way to the repository. Both calls read the user's settings as they are at that moment.
pub trait RepositoryAccess: Send + Sync + 'static {
    fn open(&self) -> Result<Repository>;
    fn keys(&self) -> Result<UserKeys>;
}

/// What the slot holder last learned from the server.
#[derive(Clone)]
struct ServerPosition {
    /// Another for each connection, since anything may have happened to the directory in between.
    segments: Arc<Segments>,
    history: Arc<History>,
    position: Lsn,
    /// By a primary's clock: all that was committed by then lies before `position`.
    complete_until: Option<Timestamp>,
    taken_at: Instant,
}

/// The end of what this shipper has stored, or found stored.
#[derive(Clone, PartialEq)]
struct Shipped {
    cluster: ClusterId,
    history: Arc<History>,
    segment_bytes: u64,
    position: Lsn,
    /// By a primary's clock: all that was committed by then lies before `position`.
    complete_until: Option<Timestamp>,
}

#[derive(Default)]
struct State {
    server: Option<ServerPosition>,
    holds_wal: bool,
    is_cut_off: bool,
    /// The server has stopped, and `server` says where its WAL ends as far as that is known.
    is_stopped: bool,
    backlog: Backlog,

    /// All before it is in the archive, or lost.
    stored: Option<Lsn>,
    shipped: Option<Shipped>,
    /// The latest moment that the archive itself is known to prove complete.
    stored_until: Option<Timestamp>,
    /// How often pieces have been stored.
    uploads: u64,
    last_store_answer: Option<Instant>,
    gaps: u64,
    /// WAL that the archive lacks and this server still has. It is set until shipping has caught up from there.
    hole_to_fill: Option<Lsn>,
    survey: Option<Survey>,

    mergeable: VecDeque<Mergeable>,
    is_deleting_refused: bool,

    database_problem: Option<Failure>,
    upload_problem: Option<Failure>,
    heartbeat_problem: Option<Failure>,
    key_problem: Option<Failure>,
    survey_problem: Option<Failure>,

    finishing_since: Option<Instant>,
    outcome: Option<Result<()>>,
}

pub struct Shipper {
    settings: Settings,
    started_at: Instant,
    state: Mutex<State>,
}

/// Its threads end with the process.
pub fn start(settings: Settings, access: impl RepositoryAccess) -> Arc<Shipper> {
    let shipper = Arc::new(Shipper { settings, started_at: Instant::now(), state: Mutex::default() });
    let (for_server, for_store) = (shipper.clone(), shipper.clone());
    std::thread::spawn(move || for_server.end(Err(slot_holder::run(&for_server))));
    std::thread::spawn(move || {
        let shipper = &*for_store;
        // A mistake in the settings shows at once. Later ones may be mended while it runs.
        let repository = match shipper.retry_upload(|failure| failure.reason.is_transient(), || access.open()) {
            Ok(repository) => repository,
            Err(failure) => return shipper.end(Err(failure)),
        };
        std::thread::scope(|scope| {
            scope.spawn(|| heartbeats::run(shipper, &repository));
            scope.spawn(|| key_follower::run(shipper, &repository, &access));
            scope.spawn(|| merger::run(shipper, &repository));
            scope.spawn(|| window_reporter::run(shipper, &repository));
            shipper.end(upload_loop::run(shipper, &repository));
        });
    });
    shipper
}

impl Shipper {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds this lock")
    }

    fn server(&self) -> Option<ServerPosition> {
        self.state().server.clone()
    }

    fn shipped(&self) -> Option<Shipped> {
        self.state().shipped.clone()
    }

    fn end(&self, outcome: Result<()>) {
        self.state().outcome.get_or_insert(outcome);
    }

    /// Shows each failure in the status while it tries again.
    fn retry_upload<T>(
        &self,
        is_worth_it: impl Fn(&Failure) -> bool,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut pause = Duration::from_millis(250);
        loop {
            match attempt() {
                Err(failure) if is_worth_it(&failure) => self.state().upload_problem = Some(failure),
                outcome => return outcome,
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
        state.is_stopped || state.server.is_none()
    }

    pub fn outcome(&self) -> Option<Result<()>> {
        self.state().outcome.clone()
    }
}
