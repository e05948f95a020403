//! Mutating real inputs for every parser of stored or foreign bytes. Checksums are put right after each mutation, so
//! that it reaches the code behind them. Any answer will do but a panic, or a large allocation.
//!
//! `FUZZ_SEED` picks other mutations, and `FUZZ_SCALE` multiplies their number. `e2e/test fuzz` builds the same tests
//! with `--cfg fuzzing`, and libFuzzer then chooses the mutations.

mod allocator;
mod guided;
mod mutator;
mod postgres;
mod repository;
mod settings;
mod walg;

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use self::mutator::Mutator;
use super::simulation::store::{Bucket, SimulatedStore};
use super::simulation::world::files_under;
use crate::repository::Repository;
use crate::repository::keys::user_key::{UserKey, UserKeys};

/// `case` returns whether its input was accepted. Both answers must occur, or the mutations miss their mark.
fn fuzz(cases: u64, mut case: impl FnMut(&mut Mutator) -> bool) {
    if cfg!(fuzzing) {
        return guided::run(&mut case);
    }
    let setting = |name| std::env::var(name).map_or(1, |value| value.parse::<u64>().unwrap());
    let seed = setting("FUZZ_SEED");
    let cases = cases * setting("FUZZ_SCALE");
    let mut accepted = 0;
    for number in 0..cases {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| case(&mut Mutator::new(seed << 32 | number))));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("case {number} of seed {seed} panicked")));
    }
    println!("{accepted} of {cases} inputs were accepted");
    assert!(0 < accepted && accepted < cases);
}

/// A repository in memory, of which each case gets a copy.
struct Sample {
    bucket: Arc<Mutex<Bucket>>,
    keys: UserKeys,
}

impl Sample {
    fn empty() -> Self {
        Self { bucket: Arc::default(), keys: UserKeys { current: None, previous: None } }
    }

    fn fixture(name: &str) -> Self {
        let dir = Path::new("../e2e/fixtures/format-1");
        let mut sample = Self::empty();
        for (key, body) in files_under(&dir.join(name), "".as_ref()) {
            sample.put(key.to_str().unwrap(), body);
        }
        let key = std::fs::read(dir.join("key")).unwrap();
        sample.keys.current = (name == "encrypted").then(|| UserKey::parse(&key).unwrap());
        sample
    }

    fn copy(&self) -> Self {
        let objects = self.bucket.lock().unwrap().objects.clone();
        Self { bucket: Arc::new(Mutex::new(Bucket { objects, ..Bucket::default() })), keys: self.keys.clone() }
    }

    fn put(&self, key: &str, body: Vec<u8>) {
        self.bucket.lock().unwrap().objects.insert(key.into(), (body.into(), Timestamp::UNIX_EPOCH));
    }

    fn objects(&self) -> Vec<(String, bytes::Bytes)> {
        self.bucket.lock().unwrap().objects.iter().map(|(key, (body, _))| (key.clone(), body.clone())).collect()
    }

    fn open(&self) -> crate::reporting::error::Result<Repository> {
        Repository::open(Arc::new(SimulatedStore::new(&self.bucket, None)), self.keys.clone())
    }
}
