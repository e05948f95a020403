//! Keeping the parts of a backup's indexes that were read last, for a reader that comes back to them.
//!
//! An index is stored as objects of up to a few megabytes. Threads that want the same object share one request for it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::reporting::error::Result;
use crate::repository::format::index::IndexObject;

/// The raw bytes of one object. It stays locked while they are fetched, and is empty if that failed.
type CacheSlot = Arc<Mutex<Option<Arc<Vec<u8>>>>>;

/// By default it keeps nothing.
#[derive(Default)]
pub struct IndexCache {
    max_bytes: usize,
    /// The one that was used last comes last.
    objects: Mutex<VecDeque<CachedObject>>,
}

struct CachedObject {
    run_position: u16,
    object: IndexObject,
    slot: CacheSlot,
}

impl IndexCache {
    pub fn holding_up_to(max_bytes: usize) -> Self {
        Self { max_bytes, objects: Mutex::default() }
    }

    /// Returns the object's raw bytes, and calls `load` for them unless they are here.
    pub(super) fn get_or_load(
        &self,
        run_position: u16,
        object: IndexObject,
        load: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Arc<Vec<u8>>> {
        let slot = self.slot_for(run_position, object);
        let mut raw = slot.lock().expect("no panic holds this lock");
        match &*raw {
            Some(raw) => Ok(raw.clone()),
            None => Ok(raw.insert(Arc::new(load()?)).clone()),
        }
    }

    /// Finds or makes the object's slot, and forgets the objects that have gone unused longest until the rest fit.
    fn slot_for(&self, run_position: u16, object: IndexObject) -> CacheSlot {
        let mut objects = self.objects.lock().expect("no panic holds this lock");
        let position = objects.iter().position(|cached| cached.run_position == run_position && cached.object == object);
        let slot = position.and_then(|position| objects.remove(position)).map(|cached| cached.slot).unwrap_or_default();
        objects.push_back(CachedObject { run_position, object, slot: slot.clone() });

        let mut held_bytes: usize = objects.iter().map(|cached| cached.object.raw_bytes as usize).sum();
        while held_bytes > self.max_bytes
            && let Some(oldest) = objects.pop_front()
        {
            held_bytes -= oldest.object.raw_bytes as usize;
        }
        slot
    }
}
