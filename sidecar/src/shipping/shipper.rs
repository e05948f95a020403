//! The handle on a running shipper, which its threads and its owner share.
//!
//! All that changes lies behind one lock, and no thread holds that lock while it waits for the server or the store.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tiptoe_api::wal::Shipping;

use super::settings::ShipperSettings;
use super::state::{ServerPosition, ShippedWal, ShipperState};
use super::status;
use crate::reporting::error::{Failure, Result};

const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(250);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(5);

/// A process that stores a running server's WAL in the archive.
pub struct Shipper {
    pub(super) settings: ShipperSettings,
    started_at: Instant,
    state: Mutex<ShipperState>,
}

impl Shipper {
    pub(super) fn new(settings: ShipperSettings) -> Self {
        Self { settings, started_at: Instant::now(), state: Mutex::default() }
    }

    pub fn status(&self) -> Shipping {
        status::status_at(&self.lock_state(), self.started_at, Instant::now())
    }

    /// Asks the shipper to store what the server has written so far, and then to end. It returns at once.
    pub fn ask_to_finish(&self) {
        self.lock_state().asked_to_finish_at.get_or_insert_with(Instant::now);
    }

    /// Whether the server has stopped, or has never answered.
    pub fn has_server_stopped(&self) -> bool {
        let state = self.lock_state();
        state.is_server_stopped || state.server.is_none()
    }

    /// How the shipper has ended, or `None` while it runs.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.lock_state().outcome.clone()
    }

    /// Says how the shipper has ended. The first thread to say so decides.
    pub(super) fn record_outcome(&self, outcome: Result<()>) {
        self.lock_state().outcome.get_or_insert(outcome);
    }

    pub(super) fn lock_state(&self) -> MutexGuard<'_, ShipperState> {
        self.state.lock().expect("no panic holds this lock")
    }

    /// `None` until the server has first answered.
    pub(super) fn server_position(&self) -> Option<ServerPosition> {
        self.lock_state().server.clone()
    }

    pub(super) fn shipped_wal(&self) -> Option<ShippedWal> {
        self.lock_state().shipped.clone()
    }

    /// Repeats `call`, with growing pauses, until it succeeds or fails in a way that is not worth retrying. The status
    /// shows each failure meanwhile.
    pub(super) fn retry_store_call<T>(
        &self,
        is_worth_retrying: impl Fn(&Failure) -> bool,
        mut call: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut pause = FIRST_RETRY_PAUSE;
        loop {
            match call() {
                Err(failure) if is_worth_retrying(&failure) => self.lock_state().upload_problem = Some(failure),
                outcome => return outcome,
            }
            std::thread::sleep(pause);
            pause = (2 * pause).min(MAX_RETRY_PAUSE);
        }
    }
}
