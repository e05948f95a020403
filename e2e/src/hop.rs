//! A hop in front of a real S3 server, whose behaviour a scenario changes while it runs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use crate::http::{self, Reply, Request};

/// Gives the reply to a request that is not to reach the server.
type Interference = Arc<dyn Fn(&Request) -> Option<Reply> + Send + Sync>;

#[derive(Default)]
struct Shared {
    interference: RwLock<Option<Interference>>,
    requests: AtomicU64,
    pieces: AtomicU64,
    uploaded_bytes: AtomicU64,
}

pub struct Hop {
    pub url: String,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub requests: u64,
    /// The requests that put a piece of WAL.
    pub pieces: u64,
    pub uploaded_bytes: u64,
}

pub fn access_denied() -> Reply {
    Reply::s3_error(403, "AccessDenied", "Access Denied")
}

/// Whether it deletes one object or many.
pub fn is_deletion(request: &Request) -> bool {
    request.is("DELETE", "/") || request.is("POST", "?delete")
}

impl Hop {
    pub fn to(port: u16) -> Self {
        Self::on("127.0.0.1", port)
    }

    /// It listens on the server's own address.
    pub fn on(host: &'static str, port: u16) -> Self {
        let shared = Arc::<Shared>::default();
        let serving = shared.clone();
        let url = http::serve_on(host, move |request| {
            serving.requests.fetch_add(1, Relaxed);
            serving.pieces.fetch_add(request.is("PUT", ".wal").into(), Relaxed);
            serving.uploaded_bytes.fetch_add(request.body.len() as u64, Relaxed);
            let interference = serving.interference.read().expect("no panic holds this lock").clone();
            let reply = interference.and_then(|interfere| interfere(request));
            reply.unwrap_or_else(|| Reply::Bytes(request.forward_to(host, port)))
        });
        Self { url, shared }
    }

    pub fn interfere(&self, interference: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) {
        *self.shared.interference.write().expect("no panic holds this lock") = Some(Arc::new(interference));
    }

    pub fn mend(&self) {
        self.interfere(|_| None);
    }

    /// What has passed since the last call.
    pub fn take_traffic(&self) -> Traffic {
        let Shared { requests, pieces, uploaded_bytes, .. } = &*self.shared;
        let [requests, pieces, uploaded_bytes] = [requests, pieces, uploaded_bytes].map(|count| count.swap(0, Relaxed));
        Traffic { requests, pieces, uploaded_bytes }
    }
}
