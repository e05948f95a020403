//! Causes the faults of the store, with a proxy in front of the real S3 server that spoils some requests.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tiptoe_e2e::hop::{access_denied, is_deletion};
use tiptoe_e2e::http::{self, Reply, Request};

use super::kinds::{Landing, StoreFault};
use crate::dice::Dice;

/// How long tiptoe is told to wait for the answer to one small request.
pub const S3_TIMEOUT: Duration = Duration::from_secs(2);

/// A proxy that forwards every request, except between [`Self::begin`] and [`Self::end`].
pub struct FaultyProxy {
    pub url: String,
    active_fault: Arc<Mutex<Option<ActiveFault>>>,
}

impl FaultyProxy {
    /// Starts a proxy in front of the S3 server at `store_port` on loopback.
    pub fn start(store_port: u16) -> Self {
        let active_fault = Arc::<Mutex<Option<ActiveFault>>>::default();
        let handlers_fault = Arc::clone(&active_fault);
        let url = http::serve(move |request| match choose_spoiler(&handlers_fault, request) {
            Some(spoiler) => spoiler.spoil(request, store_port),
            None => Reply::Bytes(request.forward(store_port)),
        });
        Self { url, active_fault }
    }

    /// Starts spoiling requests. The dice choose what share of them, and which.
    pub fn begin(&self, fault: StoreFault, mut dice: Dice) {
        let spoils_one_in = dice.pick(&[1, 2, 3, 6]);
        let active_fault = ActiveFault { fault, dice, spoils_one_in, landing: Landing::Missed };
        *self.active_fault.lock().expect("no panic holds this lock") = Some(active_fault);
    }

    /// Stops spoiling requests. The fault has landed if it spoiled any.
    pub fn end(&self) -> Landing {
        let ended_fault = self.active_fault.lock().expect("no panic holds this lock").take();
        ended_fault.map_or(Landing::Missed, |fault| fault.landing)
    }
}

/// A fault that has begun and not ended.
struct ActiveFault {
    fault: StoreFault,
    dice: Dice,
    /// Of the requests that the fault can hit, it spoils one in so many.
    spoils_one_in: u64,
    landing: Landing,
}

/// Decides whether to spoil a request. The lock is not held while it is spoiled, which may take seconds.
fn choose_spoiler(active_fault: &Mutex<Option<ActiveFault>>, request: &Request) -> Option<RequestSpoiler> {
    let mut guard = active_fault.lock().expect("no panic holds this lock");
    let active = guard.as_mut()?;
    let can_hit = match active.fault {
        StoreFault::Full => request.is("PUT", ""),
        StoreFault::RefuseDeleting => is_deletion(request),
        _ => true,
    };
    if !can_hit || !active.dice.one_in(active.spoils_one_in) {
        return None;
    }
    active.landing = Landing::Landed;
    Some(RequestSpoiler { fault: active.fault, dice: active.dice.split() })
}

/// The fault for one request, with dice of its own.
struct RequestSpoiler {
    fault: StoreFault,
    dice: Dice,
}

impl RequestSpoiler {
    fn spoil(mut self, request: &Request, store_port: u16) -> Reply {
        match self.fault {
            StoreFault::Reset => Reply::Reset,
            StoreFault::Throttle => Reply::s3_error(503, "SlowDown", "later"),
            StoreFault::Full => Reply::s3_error(507, "XMinioStorageFull", "there is no room"),
            StoreFault::RevokeKeys => Reply::s3_error(403, "InvalidAccessKeyId", "there is no such key"),
            StoreFault::RefuseDeleting => access_denied(),
            StoreFault::Stall => self.stall(request, store_port),
            StoreFault::LoseReply => {
                request.forward(store_port);
                Reply::Bytes(Vec::new())
            }
            StoreFault::Truncate if request.body.is_empty() => self.truncate_answer(request, store_port),
            StoreFault::Truncate => self.truncate_request(request, store_port),
        }
    }

    fn stall(&mut self, request: &Request, store_port: u16) -> Reply {
        if self.dice.one_in(2) {
            return Reply::Hang;
        }
        // The store acts after its client has given up, and perhaps after the client's next try.
        thread::sleep(S3_TIMEOUT + self.dice.millis(0..1500));
        Reply::Bytes(request.forward(store_port))
    }

    /// Cuts the store's answer somewhere in its body, or in its head if it has no body.
    fn truncate_answer(&mut self, request: &Request, store_port: u16) -> Reply {
        let mut answer = request.forward(store_port);
        let blank_line = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n");
        let body_start = blank_line.map_or(0, |offset| offset + 4);
        let has_body = body_start < answer.len();
        let earliest_cut = if has_body { body_start } else { 0 };
        let cut = self.dice.within(earliest_cut as u64..answer.len().max(1) as u64);
        answer.truncate(cut as usize);
        Reply::Bytes(answer)
    }

    /// Gives the store only the start of the request's body.
    fn truncate_request(&mut self, request: &Request, store_port: u16) -> Reply {
        let cut = self.dice.within(0..request.body.len() as u64) as usize;
        let truncated = Request { head: request.head.clone(), body: request.body[..cut].to_vec() };
        Reply::Bytes(truncated.forward_and_hang_up(store_port))
    }
}
