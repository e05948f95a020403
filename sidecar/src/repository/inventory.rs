//! What a listing of `data/` shows: each run's objects.

use std::collections::BTreeMap;

use super::Repository;
use super::manifest::Manifest;
use super::names::{ClusterId, DATA_PREFIX, RunId};
use super::run::RunRef;
use crate::error::Result;
use crate::store::Object;

pub struct Inventory {
    /// Each run's objects are sorted by key.
    pub runs: BTreeMap<RunId, Vec<Object>>,
}

fn run_of(key: &str) -> Option<RunId> {
    match key.split('/').collect::<Vec<_>>()[..] {
        [_, _, run, name] if name.ends_with(".pack") || name.ends_with(".index") => run.parse().ok(),
        _ => None,
    }
}

impl Repository {
    pub fn inventory(&self, cluster: Option<&ClusterId>) -> Result<Inventory> {
        let prefix = cluster.map_or(DATA_PREFIX.to_owned(), |cluster| format!("{DATA_PREFIX}{cluster}/"));
        let mut runs = BTreeMap::<RunId, Vec<Object>>::new();
        for object in self.store.list(&prefix)? {
            if let Some(run) = run_of(&object.key) {
                runs.entry(run).or_default().push(object);
            }
        }
        Ok(Inventory { runs })
    }
}

impl Inventory {
    pub fn objects(&self, run: &RunId) -> &[Object] {
        self.runs.get(run).map_or(&[], Vec::as_slice)
    }

    pub fn bytes(&self, run: &RunId) -> u64 {
        self.objects(run).iter().map(|object| object.bytes).sum()
    }

    pub fn object_bytes(&self, key: &str) -> Option<u64> {
        let objects = self.objects(&run_of(key)?);
        objects.binary_search_by(|object| object.key.as_str().cmp(key)).ok().map(|at| objects[at].bytes)
    }

    pub fn holds(&self, run: &RunRef) -> bool {
        self.objects(&run.id).len() >= run.objects as usize && self.bytes(&run.id) >= run.bytes
    }

    pub fn holds_all_of(&self, manifest: &Manifest) -> bool {
        manifest.runs().all(|run| self.holds(run))
    }
}
