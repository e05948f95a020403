//! The thread that follows a change of the encryption key, and puts back data keys that the store has lost.
//!
//! A wrong key is reported, but stops nothing: the data keys in memory stay good whichever user's key wraps them.

use std::time::{Duration, Instant};

use super::{RepositoryAccess, Shipper};
use crate::reporting::error::Reason;
use crate::repository::Repository;

const FILE_POLL: Duration = Duration::from_secs(2);
const STORE_POLL: Duration = Duration::from_secs(45);

pub fn run(shipper: &Shipper, repository: &Repository, access: &dyn RepositoryAccess) {
    let (mut last_keys, mut loaded_at) = (access.keys(), Instant::now());
    loop {
        std::thread::sleep(FILE_POLL);
        let keys = access.keys();
        if keys == last_keys && loaded_at.elapsed() < STORE_POLL {
            continue;
        }
        let problem = keys.clone().and_then(|keys| repository.reload_keys(keys)).err();
        // The other threads report a store that fails.
        if problem.as_ref().is_none_or(|failure| matches!(failure.reason, Reason::KeyWrong | Reason::KeyMissing)) {
            shipper.state().key_problem = problem;
        }
        (last_keys, loaded_at) = (keys, Instant::now());
    }
}
