//! Pauses a command at a chosen request to its store, so that a scenario can act at exactly that point.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use super::message::{Reply, Request};
use super::server::serve;
use crate::wait;

/// A proxy that holds some requests back until it is opened, and forwards all others at once.
pub struct Gate {
    /// The endpoint to give to tiptoe in place of the server's.
    pub url: String,
    state: Arc<GateState>,
}

impl Gate {
    /// Starts a closed gate in front of the server at `port` on loopback. `holds` picks the requests to hold back.
    pub fn new(port: u16, holds: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        let state = Arc::<GateState>::default();
        let handler_state = Arc::clone(&state);
        let url = serve(move |request| {
            if holds(request) {
                handler_state.hold_until_open();
            }
            Reply::Bytes(request.forward(port))
        });
        Self { url, state }
    }

    /// Waits until the first of the requests to hold back has arrived.
    #[track_caller]
    pub fn wait_until_reached(&self) {
        wait::until("a request to reach the gate", || self.state.is_reached.load(Relaxed));
    }

    /// Lets the held requests through, and all later ones.
    pub fn open(&self) {
        self.state.is_open.store(true, Relaxed);
    }
}

/// What the scenario shares with the threads that serve requests.
#[derive(Default)]
struct GateState {
    is_open: AtomicBool,
    is_reached: AtomicBool,
}

impl GateState {
    fn hold_until_open(&self) {
        self.is_reached.store(true, Relaxed);
        while !self.is_open.load(Relaxed) {
            thread::sleep(Duration::from_millis(10));
        }
    }
}
