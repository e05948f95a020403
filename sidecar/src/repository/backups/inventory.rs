//! What a listing of `data/` shows: each run's objects, at 16 bytes of memory each.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::run::RunRef;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{self, ClusterId, DATA_PREFIX, RunId};
use crate::repository::leases::marks::Marks;
use crate::store::{Object, Scan};

#[derive(Default)]
pub struct Inventory {
    pub runs: BTreeMap<RunId, StoredRun>,
}

pub struct StoredRun {
    cluster: ClusterId,
    /// Sorted.
    objects: Vec<RunObject>,
    /// By the store's clock.
    pub first_written: Timestamp,
    pub last_written: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RunObject {
    number: u32,
    is_pack: bool,
    bytes: u64,
}

fn parse(key: &str, bytes: u64) -> Option<(ClusterId, RunId, RunObject)> {
    let [_, cluster, run, name] = key.split('/').collect::<Vec<_>>()[..] else { return None };
    let (number, kind @ ("pack" | "index")) = name.split_once('.')? else { return None };
    let object = RunObject { number: number.parse().ok()?, is_pack: kind == "pack", bytes };
    Some((cluster.parse().ok()?, run.parse().ok()?, object))
}

impl Repository {
    pub fn inventory(&self, cluster: Option<&ClusterId>) -> Result<Inventory> {
        let prefix = cluster.map_or(DATA_PREFIX.to_owned(), |cluster| format!("{DATA_PREFIX}{cluster}/"));
        let mut runs = BTreeMap::new();
        for object in self.store.scan(Scan::of(prefix)) {
            let Object { key, bytes, modified } = object?;
            let Some((cluster, id, object)) = parse(&key, bytes) else { continue };
            let new = StoredRun { cluster, objects: Vec::new(), first_written: modified, last_written: modified };
            let run = runs.entry(id).or_insert(new);
            run.objects.push(object);
            run.first_written = run.first_written.min(modified);
            run.last_written = run.last_written.max(modified);
        }
        runs.values_mut().for_each(|run| run.objects.sort_unstable());
        Ok(Inventory { runs })
    }
}

impl Inventory {
    /// Sorted by key. Each has the time of the run's last write.
    pub fn objects(&self, id: &RunId) -> Vec<Object> {
        let Some(run) = self.runs.get(id) else { return Vec::new() };
        let describe = |object: &RunObject| {
            let key_of = if object.is_pack { names::pack_key } else { names::index_key };
            Object { key: key_of(&run.cluster, id, object.number), bytes: object.bytes, modified: run.last_written }
        };
        run.objects.iter().map(describe).collect()
    }

    pub fn count(&self, id: &RunId) -> usize {
        self.runs.get(id).map_or(0, |run| run.objects.len())
    }

    pub fn bytes(&self, id: &RunId) -> u64 {
        self.runs.get(id).map_or(0, |run| run.objects.iter().map(|object| object.bytes).sum())
    }

    pub fn object_bytes(&self, key: &str) -> Option<u64> {
        let (_, id, wanted) = parse(key, 0)?;
        let objects = &self.runs.get(&id)?.objects;
        let at = objects.binary_search_by_key(&(wanted.number, wanted.is_pack), |it| (it.number, it.is_pack)).ok()?;
        Some(objects[at].bytes)
    }

    pub fn holds(&self, run: &RunRef) -> bool {
        self.count(&run.id) >= run.objects as usize && self.bytes(&run.id) >= run.bytes
    }

    pub fn holds_all_of(&self, manifest: &Manifest) -> bool {
        manifest.runs().all(|run| self.holds(run))
    }
}

/// What is known of backups without reading them.
pub struct BackupHealth {
    inventory: Inventory,
    pub marks: Marks,
}

impl Repository {
    /// Call after listing the manifests.
    pub fn backup_health(&self, cluster: Option<&ClusterId>) -> Result<BackupHealth> {
        Ok(BackupHealth { inventory: self.inventory(cluster)?, marks: self.marks()? })
    }
}

impl BackupHealth {
    /// No damage has been found in it, and none of its objects is missing.
    pub fn is_restorable(&self, manifest: &Manifest) -> bool {
        !self.marks.is_damaged(manifest) && self.inventory.holds_all_of(manifest)
    }
}
