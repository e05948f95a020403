//! A store in memory, with a clock of its own, that does something sudden at a chosen operation.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Failure, Reason, Result};
use crate::store::{Location, Object, ObjectClass, Objects, ScanRequest, Store, missing, too_short};

const PAGE_OBJECTS: usize = 20;

#[derive(Default)]
pub struct Bucket {
    pub objects: BTreeMap<String, (Bytes, Timestamp)>,
    pub ahead: Duration,
    /// Where the clock stands, if it is not this machine's. Each write moves it on a little.
    pub virtual_time: Option<Timestamp>,
    pub is_down: bool,
    pub refuses_overwriting: bool,
    /// For planting bugs: what would overwrite, or delete, a key that holds this text does nothing.
    pub ignores_overwriting: Option<&'static str>,
    pub ignores_deleting: Option<&'static str>,
}

impl Bucket {
    pub fn now(&self) -> Timestamp {
        self.virtual_time.unwrap_or_else(Timestamp::now) + self.ahead
    }

    fn put(&mut self, key: &str, body: &[u8]) -> Result<()> {
        let is_taken = self.objects.contains_key(key);
        assert!(!is_taken || !key.starts_with("data/"), "{key} was written twice");
        if is_taken && self.refuses_overwriting {
            return Err(Failure::new(Reason::StoreRejected, "the key is taken", ""));
        }
        if !is_taken || self.ignores_overwriting.is_none_or(|text| !key.contains(text)) {
            self.virtual_time = self.virtual_time.map(|time| time + Duration::from_millis(1));
            self.objects.insert(key.into(), (Bytes::copy_from_slice(body), self.now()));
        }
        Ok(())
    }
}

/// Returns whether the process lives on.
pub type Sudden = Box<dyn FnOnce() -> bool + Send>;

/// One process's view of the bucket.
pub struct Connection {
    bucket: Arc<Mutex<Bucket>>,
    location: Location,
    /// Each operation has two steps: before it acts, and before it answers.
    steps_left: AtomicUsize,
    sudden: Mutex<Option<Sudden>>,
    is_dead: AtomicBool,
}

impl Connection {
    pub fn new(bucket: &Arc<Mutex<Bucket>>, sudden: Option<(usize, Sudden)>) -> Self {
        let (steps, sudden) = sudden.unzip();
        Self {
            bucket: bucket.clone(),
            location: "s3://simulated".parse().unwrap(),
            steps_left: steps.unwrap_or(usize::MAX).into(),
            sudden: sudden.into(),
            is_dead: false.into(),
        }
    }

    fn step(&self) -> Result<()> {
        // Held throughout, so that all of this process's threads stand still meanwhile.
        let mut sudden = self.sudden.lock().unwrap();
        if self.steps_left.fetch_sub(1, SeqCst) == 0 {
            self.is_dead.store(!sudden.take().unwrap()(), SeqCst);
        }
        if self.is_dead.load(SeqCst) { Err(Failure::new(Reason::Terminated, "crashed", "")) } else { Ok(()) }
    }

    fn operate<T>(&self, act: impl FnOnce(MutexGuard<Bucket>) -> T) -> Result<T> {
        self.step()?;
        let bucket = self.bucket.lock().unwrap();
        if bucket.is_down {
            return Err(Failure::new(Reason::BucketUnreachable, "the store is down", ""));
        }
        let answer = act(bucket);
        self.step().map(|()| answer)
    }
}

impl Store for Connection {
    fn location(&self) -> &Location {
        &self.location
    }

    fn put(&self, key: &str, body: Bytes, _: ObjectClass) -> Result<()> {
        self.operate(|mut bucket| bucket.put(key, &body))?
    }

    /// The invariants must hold on a store that ignores the condition.
    fn put_if_absent(&self, key: &str, body: Bytes) -> Result<bool> {
        self.put(key, body, ObjectClass::Metadata).map(|()| true)
    }

    fn get(&self, key: &str, _: u64) -> Result<Option<Vec<u8>>> {
        self.operate(|bucket| bucket.objects.get(key).map(|(body, _)| body.to_vec()))
    }

    fn get_range<'b>(&self, key: &str, offset: u64, len: usize, buffer: &'b mut AlignedBuf) -> Result<&'b [u8]> {
        let body =
            self.operate(|bucket| bucket.objects.get(key).cloned())?.ok_or_else(|| missing(&self.location, key))?;
        let range = body.0.get(offset as usize..).and_then(|rest| rest.get(..len));
        buffer[..len].copy_from_slice(range.ok_or_else(|| too_short(&self.location, key))?);
        Ok(&buffer[..len])
    }

    fn scan(&self, scan: ScanRequest) -> Objects<'_> {
        let mut after = Some(scan.after.unwrap_or_default().max(scan.prefix.clone()));
        // Pages are short, so that a rival can get between two of them.
        let next_page = move || {
            let start = Bound::Excluded(after.take()?);
            let page = self.operate(|bucket| {
                let later = bucket.objects.range((start, Bound::Unbounded));
                let matching = later.take_while(|(key, _)| key.starts_with(&scan.prefix)).take(PAGE_OBJECTS);
                let describe = |(key, (body, at)): (&String, &(Bytes, _))| Object {
                    key: key.clone(),
                    bytes: body.len() as u64,
                    modified: *at,
                };
                matching.map(describe).collect::<Vec<_>>()
            });
            after = page.iter().flatten().nth(PAGE_OBJECTS - 1).map(|last| last.key.clone());
            Some(page.map_or_else(|failure| vec![Err(failure)], |page| page.into_iter().map(Ok).collect()))
        };
        Box::new(std::iter::from_fn(next_page).flatten())
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.operate(|mut bucket| {
            if bucket.ignores_deleting.is_none_or(|text| !key.contains(text)) {
                bucket.objects.remove(key);
            }
        })
    }
}
