//! A repository in memory, of which each case gets a copy.

use std::path::Path;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::keys::user_key::{UserKey, UserKeys};
use crate::testing::simulation::store::{Bucket, SimulatedStore};
use crate::testing::simulation::world::files_under;

pub struct Sample {
    bucket: Arc<Mutex<Bucket>>,
    keys: UserKeys,
}

impl Sample {
    pub fn empty() -> Self {
        Self { bucket: Arc::default(), keys: UserKeys { current: None, previous: None } }
    }

    pub fn fixture(name: &str) -> Self {
        let dir = Path::new("../e2e/fixtures/format-1");
        let mut sample = Self::empty();
        for (key, body) in files_under(&dir.join(name), "".as_ref()) {
            sample.put(key.to_str().unwrap(), body);
        }
        let key = std::fs::read(dir.join("key")).unwrap();
        sample.keys.current = (name == "encrypted").then(|| UserKey::parse(&key).unwrap());
        sample
    }

    pub fn copy(&self) -> Self {
        let objects = self.bucket.lock().unwrap().objects.clone();
        Self { bucket: Arc::new(Mutex::new(Bucket { objects, ..Bucket::default() })), keys: self.keys.clone() }
    }

    pub fn put(&self, key: &str, body: Vec<u8>) {
        self.bucket.lock().unwrap().objects.insert(key.into(), (body.into(), Timestamp::UNIX_EPOCH));
    }

    pub fn objects(&self) -> Vec<(String, bytes::Bytes)> {
        self.bucket.lock().unwrap().objects.iter().map(|(key, (body, _))| (key.clone(), body.clone())).collect()
    }

    pub fn open(&self) -> Result<Repository> {
        Repository::open(Arc::new(SimulatedStore::new(&self.bucket, None)), self.keys.clone())
    }
}
