//! Undoing what a command has set up, such as a mount or a server, whether it ends by itself or on a signal.
//!
//! A signal ends the process without unwinding, so each undoing is kept in one list for the whole process.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use crate::reporting::error::Result;

type Undo = Box<dyn FnOnce() + Send>;

/// What is still to be undone, by the order in which it was set up.
static PENDING: Mutex<BTreeMap<u64, Undo>> = Mutex::new(BTreeMap::new());

/// Undoes one thing when it is dropped.
pub struct Teardown {
    number: u64,
}

impl Teardown {
    /// Runs `set_up`, and arranges for `undo` to be called on its result. No signal can come between the two.
    pub fn after<T: Clone + Send + 'static>(
        set_up: impl FnOnce() -> Result<T>,
        undo: impl FnOnce(T) + Send + 'static,
    ) -> Result<(T, Self)> {
        let mut pending = lock_pending();
        let made = set_up()?;
        let to_undo = made.clone();
        let number = pending.last_key_value().map_or(0, |(last, _)| last + 1);
        pending.insert(number, Box::new(move || undo(to_undo)));
        Ok((made, Self { number }))
    }

    /// Arranges for `undo` to be called.
    pub fn of(undo: impl FnOnce() + Send + 'static) -> Self {
        let (_, teardown) = Self::after(|| Ok(()), |()| undo()).expect("nothing is set up, so nothing fails");
        teardown
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        // The list stays locked meanwhile, so that a signal waits for this to finish.
        let mut pending = lock_pending();
        if let Some(undo) = pending.remove(&self.number) {
            undo();
        }
    }
}

/// Undoes everything, the latest first. The caller must then end the process, since any thread that goes on to set
/// something up or to undo it waits for ever.
pub fn undo_all() {
    let mut pending = lock_pending();
    while let Some((_, undo)) = pending.pop_last() {
        undo();
    }
    std::mem::forget(pending);
}

fn lock_pending() -> MutexGuard<'static, BTreeMap<u64, Undo>> {
    PENDING.lock().expect("no panic holds this lock")
}
