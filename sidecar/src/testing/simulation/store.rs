//! A store in memory, with a clock of its own, that can interrupt its client at a chosen operation.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Failure, Reason, Result};
use crate::store::{Location, Object, ObjectClass, Objects, ScanRequest, Store, WriteOutcome, missing, too_short};

const PAGE_OBJECTS: usize = 20;

#[derive(Default)]
pub struct Bucket {
    /// Each key has its body, and the time at which it was written.
    pub objects: BTreeMap<String, (Bytes, Timestamp)>,
    /// This is added to the clock.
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

/// What becomes of a process that was interrupted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    LivesOn,
    Dies,
}

/// Something that happens in the middle of a process's work on the store, while the process stands still.
pub struct Interruption {
    /// Each operation has two steps: one before it acts, and one before it answers.
    pub after_steps: usize,
    pub happen: Box<dyn FnOnce() -> Fate + Send>,
}

/// One process's view of the bucket.
pub struct SimulatedStore {
    bucket: Arc<Mutex<Bucket>>,
    location: Location,
    steps_taken: AtomicUsize,
    interruption: Mutex<Option<Interruption>>,
    is_dead: AtomicBool,
}

impl SimulatedStore {
    pub fn new(bucket: &Arc<Mutex<Bucket>>, interruption: Option<Interruption>) -> Self {
        Self {
            bucket: bucket.clone(),
            location: "s3://simulated".parse().unwrap(),
            steps_taken: 0.into(),
            interruption: interruption.into(),
            is_dead: false.into(),
        }
    }

    /// Runs the interruption if it is due, and fails once the process has died.
    fn step(&self) -> Result<()> {
        // The lock is held throughout, so that all of this process's threads stand still meanwhile.
        let mut pending = self.interruption.lock().unwrap();
        let steps_before = self.steps_taken.fetch_add(1, SeqCst);
        if let Some(due) = pending.take_if(|pending| pending.after_steps == steps_before) {
            let fate = (due.happen)();
            self.is_dead.store(fate == Fate::Dies, SeqCst);
        }
        if self.is_dead.load(SeqCst) {
            return Err(Failure::new(Reason::Terminated, "crashed", ""));
        }
        Ok(())
    }

    /// Does `act` as one request, which an interruption may precede or follow.
    fn operate<T>(&self, act: impl FnOnce(MutexGuard<Bucket>) -> T) -> Result<T> {
        self.step()?;
        let bucket = self.bucket.lock().unwrap();
        if bucket.is_down {
            return Err(Failure::new(Reason::BucketUnreachable, "the store is down", ""));
        }
        let answer = act(bucket);
        self.step()?;
        Ok(answer)
    }
}

impl Store for SimulatedStore {
    fn location(&self) -> &Location {
        &self.location
    }

    fn put(&self, key: &str, body: Bytes, _: ObjectClass) -> Result<()> {
        self.operate(|mut bucket| bucket.put(key, &body))?
    }

    /// The invariants must hold on a store that ignores the condition.
    fn put_if_absent(&self, key: &str, body: Bytes) -> Result<WriteOutcome> {
        self.put(key, body, ObjectClass::Metadata)?;
        Ok(WriteOutcome::Written)
    }

    fn get(&self, key: &str, _: u64) -> Result<Option<Vec<u8>>> {
        self.operate(|bucket| bucket.objects.get(key).map(|(body, _)| body.to_vec()))
    }

    fn get_range<'b>(&self, key: &str, offset: u64, len: usize, buffer: &'b mut AlignedBuf) -> Result<&'b [u8]> {
        let stored = self.operate(|bucket| bucket.objects.get(key).map(|(body, _written)| body.clone()))?;
        let body = stored.ok_or_else(|| missing(&self.location, key))?;
        let range = body.get(offset as usize..).and_then(|rest| rest.get(..len));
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
                let describe =
                    |(key, (body, at)): (&String, &(Bytes, _))| Object::new(key.clone(), body.len() as u64, *at);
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
