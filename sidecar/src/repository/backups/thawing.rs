//! Finding out whether a backup needs objects that the store has archived, and so will not serve.
//!
//! A listing gives an object's storage class, but not whether it has been thawed. So one byte is read of each object in
//! a cold class. Where there is none, this makes no request.

use std::collections::BTreeMap;

use tiptoe_api::failure::Reason;

use super::inventory::Inventory;
use crate::concurrency::pipeline;
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Failure, Result};
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::RunId;
use crate::repository::{REQUESTS_AT_ONCE, Repository};
use crate::store::{Object, RANGE_SLACK_BYTES};

/// Remembers what it has found of each *run*, the objects that one attempt wrote, since backups share those.
pub struct ThawCheck<'a> {
    repository: &'a Repository,
    inventory: &'a Inventory,
    refusals_by_run: BTreeMap<RunId, Vec<Failure>>,
}

impl<'a> ThawCheck<'a> {
    pub fn new(repository: &'a Repository, inventory: &'a Inventory) -> Self {
        Self { repository, inventory, refusals_by_run: BTreeMap::new() }
    }

    /// Says how many of the backup's objects are archived, and names the first. Gives `None` if none is.
    pub fn find_archived(&mut self, manifest: &Manifest) -> Result<Option<Failure>> {
        for run in manifest.runs() {
            if !self.refusals_by_run.contains_key(&run.id) {
                let refusals = self.probe_run(&run.id)?;
                self.refusals_by_run.insert(run.id.clone(), refusals);
            }
        }
        let runs: BTreeMap<_, _> = manifest.runs().map(|run| (&run.id, &self.refusals_by_run[&run.id])).collect();
        let refusals: Vec<_> = runs.into_values().flatten().collect();
        let Some(first) = refusals.first() else { return Ok(None) };
        let message = format!(
            "backup {} needs objects that are archived, {} in all: {}",
            manifest.id,
            refusals.len(),
            first.message
        );
        Ok(Some(Failure::new(Reason::ObjectArchived, message, &first.hint)))
    }

    fn probe_run(&self, run_id: &RunId) -> Result<Vec<Failure>> {
        let mut cold = self.inventory.objects(run_id);
        cold.retain(|object| object.is_cold && object.bytes > 0);
        // Each share stops at its first error, so an outage is not waited out once for every object.
        let shares: Vec<_> = cold.chunks(cold.len().div_ceil(REQUESTS_AT_ONCE).max(1)).collect();
        let mut refusals = Vec::new();
        for found in pipeline::map(&shares, REQUESTS_AT_ONCE, |share| self.probe_objects(share)) {
            refusals.extend(found?);
        }
        Ok(refusals)
    }

    fn probe_objects(&self, objects: &[Object]) -> Result<Vec<Failure>> {
        let mut buffer = AlignedBuf::new(2 * RANGE_SLACK_BYTES);
        let mut refusals = Vec::new();
        for object in objects {
            match self.repository.store.get_range(&object.key, 0, 1, &mut buffer) {
                Ok(_) => {}
                Err(failure) if failure.reason == Reason::ObjectArchived => refusals.push(failure),
                Err(failure) => return Err(failure),
            }
        }
        Ok(refusals)
    }
}

impl Repository {
    /// Fails if the backup needs an object that is archived.
    pub fn refuse_archived(&self, manifest: &Manifest) -> Result<()> {
        let inventory = self.inventory(Some(&manifest.cluster))?;
        ThawCheck::new(self, &inventory).find_archived(manifest)?.map_or(Ok(()), Err)
    }
}
