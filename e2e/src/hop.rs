//! A hop is an HTTP proxy in front of a real S3 server. It counts the requests that pass, and a scenario can make it
//! answer some of them itself while it runs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use crate::http::{self, Reply, Request};

/// Gives the reply to a request that is not to reach the server, and `None` for one that is.
type Interference = Arc<dyn Fn(&Request) -> Option<Reply> + Send + Sync>;

/// A proxy that serves until the test program ends, even if this handle is dropped.
pub struct Hop {
    /// The endpoint to give to tiptoe in place of the server's.
    pub url: String,
    state: Arc<HopState>,
}

/// What has reached a hop, whether or not it went on to the server.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub requests: u64,
    /// The requests that put a piece, which is an object of the WAL archive.
    pub pieces: u64,
    pub uploaded_bytes: u64,
    /// The length of the server's answers to reads of backups' packs and indexes.
    pub downloaded_bytes: u64,
}

/// Returns the reply with which S3 refuses a request that its policy forbids.
pub fn access_denied() -> Reply {
    Reply::s3_error(403, "AccessDenied", "Access Denied")
}

/// Says whether the request deletes anything, be it one object or many.
pub fn is_deletion(request: &Request) -> bool {
    request.is("DELETE", "/") || request.is("POST", "?delete")
}

impl Hop {
    /// Starts a hop in front of the server at `port` on loopback.
    pub fn to(port: u16) -> Self {
        Self::on("127.0.0.1", port)
    }

    /// Starts a hop in front of the server at `host` and `port`. The hop listens on the server's own address.
    pub fn on(host: &'static str, port: u16) -> Self {
        let state = Arc::<HopState>::default();
        let handler_state = Arc::clone(&state);
        let url = http::serve_on(host, move |request| {
            handler_state.count(request);
            handler_state.intercept(request).unwrap_or_else(|| {
                let answer = request.forward_to(host, port);
                if request.is("GET", "/data/") {
                    handler_state.downloaded_bytes.fetch_add(answer.len() as u64, Relaxed);
                }
                Reply::Bytes(answer)
            })
        });
        Self { url, state }
    }

    /// Shows each later request to `interference`, in place of any earlier one. Where that gives a reply, the client
    /// gets it and the hop does not forward the request.
    pub fn interfere(&self, interference: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) {
        *self.state.interference.write().expect("no panic holds this lock") = Some(Arc::new(interference));
    }

    /// Holds each later read of a pack back for so long.
    pub fn delay_packs(&self, delay: Duration) {
        self.interfere(move |request| {
            if request.is("GET", ".pack") {
                std::thread::sleep(delay);
            }
            None
        });
    }

    /// Lets every request through again.
    pub fn mend(&self) {
        self.interfere(|_| None);
    }

    /// Returns what has reached the hop since the last call, and starts counting from zero.
    pub fn take_traffic(&self) -> Traffic {
        Traffic {
            requests: self.state.requests.swap(0, Relaxed),
            pieces: self.state.pieces.swap(0, Relaxed),
            uploaded_bytes: self.state.uploaded_bytes.swap(0, Relaxed),
            downloaded_bytes: self.state.downloaded_bytes.swap(0, Relaxed),
        }
    }
}

/// What the scenario shares with the threads that serve requests.
#[derive(Default)]
struct HopState {
    interference: RwLock<Option<Interference>>,
    requests: AtomicU64,
    pieces: AtomicU64,
    uploaded_bytes: AtomicU64,
    downloaded_bytes: AtomicU64,
}

impl HopState {
    fn count(&self, request: &Request) {
        self.requests.fetch_add(1, Relaxed);
        if request.is("PUT", ".wal") {
            self.pieces.fetch_add(1, Relaxed);
        }
        self.uploaded_bytes.fetch_add(request.body.len() as u64, Relaxed);
    }

    /// Returns the scenario's own reply to the request, if it has one.
    fn intercept(&self, request: &Request) -> Option<Reply> {
        // The lock is released before the call, since an interference may block for long.
        let interference = self.interference.read().expect("no panic holds this lock").clone()?;
        interference(request)
    }
}
