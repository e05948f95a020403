//! A hop in front of the real store, which spoils some requests while a fault is on.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tiptoe_e2e::hop::{access_denied, is_deletion};
use tiptoe_e2e::http::{self, Reply, Request};

use crate::dice::Dice;
use crate::fault::StoreFault;

/// tiptoe's, for one small request.
pub const TIMEOUT: Duration = Duration::from_secs(2);

struct Spell {
    fault: StoreFault,
    dice: Dice,
    one_in: u64,
    spoiled: u64,
}

pub struct Hop {
    pub url: String,
    spell: Arc<Mutex<Option<Spell>>>,
}

impl Hop {
    pub fn new(port: u16) -> Self {
        let spell = Arc::<Mutex<Option<Spell>>>::default();
        let shared = spell.clone();
        let url = http::serve(move |request| {
            let roll = shared.lock().expect("no panic holds this lock").as_mut().and_then(|spell| spell.roll(request));
            match roll {
                Some((fault, mut dice)) => spoil(fault, &mut dice, request, port),
                None => Reply::Bytes(request.forward(port)),
            }
        });
        Self { url, spell }
    }

    pub fn begin(&self, fault: StoreFault, mut dice: Dice) {
        let spell = Spell { fault, one_in: dice.pick(&[1, 2, 3, 6]), dice, spoiled: 0 };
        *self.spell.lock().expect("no panic holds this lock") = Some(spell);
    }

    /// Returns whether any request was spoiled.
    pub fn end(&self) -> bool {
        self.spell.lock().expect("no panic holds this lock").take().is_some_and(|spell| spell.spoiled > 0)
    }
}

impl Spell {
    fn roll(&mut self, request: &Request) -> Option<(StoreFault, Dice)> {
        let applies = match self.fault {
            StoreFault::Full => request.is("PUT", ""),
            StoreFault::RefuseDeleting => is_deletion(request),
            _ => true,
        };
        (applies && self.dice.one_in(self.one_in)).then(|| {
            self.spoiled += 1;
            (self.fault, self.dice.split())
        })
    }
}

fn spoil(fault: StoreFault, dice: &mut Dice, request: &Request, port: u16) -> Reply {
    match fault {
        StoreFault::Reset => Reply::Reset,
        StoreFault::Throttle => Reply::s3_error(503, "SlowDown", "later"),
        StoreFault::Full => Reply::s3_error(507, "XMinioStorageFull", "there is no room"),
        StoreFault::RevokeKeys => Reply::s3_error(403, "InvalidAccessKeyId", "there is no such key"),
        StoreFault::RefuseDeleting => access_denied(),
        StoreFault::Stall if dice.one_in(2) => Reply::Hang,
        // The store acts after its client has given up, and perhaps after the client's next try.
        StoreFault::Stall => {
            thread::sleep(TIMEOUT + dice.millis(0..1500));
            Reply::Bytes(request.forward(port))
        }
        StoreFault::LoseReply => {
            request.forward(port);
            Reply::Bytes(Vec::new())
        }
        StoreFault::Truncate if request.body.is_empty() => {
            let mut answer = request.forward(port);
            let head = answer.windows(4).position(|it| it == b"\r\n\r\n").map_or(0, |at| at + 4);
            // Where there is no body, the head is cut.
            let from = if head < answer.len() { head } else { 0 };
            answer.truncate(dice.within(from as u64..answer.len().max(1) as u64) as usize);
            Reply::Bytes(answer)
        }
        StoreFault::Truncate => {
            let body = request.body[..dice.within(0..request.body.len() as u64) as usize].to_vec();
            Reply::Bytes(Request { head: request.head.clone(), body }.forward_and_hang_up(port))
        }
    }
}
