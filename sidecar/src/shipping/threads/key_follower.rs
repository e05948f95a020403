//! The thread that follows a change of the user's encryption key, and puts back data keys that the store has lost.
//!
//! WAL is encrypted with data keys, which the store holds wrapped by the user's key. A wrong user's key is reported,
//! but stops nothing: the data keys in memory stay good whichever key wraps them.

use std::time::{Duration, Instant};

use crate::reporting::error::{Reason, Result};
use crate::repository::Repository;
use crate::shipping::settings::RepositoryAccess;
use crate::shipping::shipper::Shipper;

/// How often the user's key files are read.
const FILE_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How often the store's data keys are checked while those files stay the same.
const STORE_POLL_INTERVAL: Duration = Duration::from_secs(45);

pub fn run(shipper: &Shipper, repository: &Repository, access: &dyn RepositoryAccess) {
    let mut last_keys = access.keys();
    let mut reloaded_at = Instant::now();
    loop {
        std::thread::sleep(FILE_POLL_INTERVAL);
        let keys = access.keys();
        if keys == last_keys && reloaded_at.elapsed() < STORE_POLL_INTERVAL {
            continue;
        }
        let outcome = keys.clone().and_then(|keys| repository.reload_keys(keys));
        report_reload(shipper, outcome);
        last_keys = keys;
        reloaded_at = Instant::now();
    }
}

fn report_reload(shipper: &Shipper, outcome: Result<()>) {
    match outcome {
        Ok(()) => shipper.lock_state().key_problem = None,
        Err(failure) if matches!(failure.reason, Reason::KeyWrong | Reason::KeyMissing) => {
            shipper.lock_state().key_problem = Some(failure);
        }
        // The other threads report a store that fails.
        Err(_) => {}
    }
}
