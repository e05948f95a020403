//! Deleting expired backups and the debris of dead runs, beside whatever else is running.
//!
//! A prune decides, says in a lease what it means to delete, looks again, and deletes only what both looks allow.
//! Manifests go before data, so a prune that dies leaves nothing but more debris.

mod decision;
pub mod rules;
mod wal;

use tiptoe_api::event::PruneSummary;

pub use self::decision::Verdict;
use self::decision::{Decision, Stock};
use self::rules::Rules;
use crate::error::Result;
use crate::pipeline::{self, Abort};
use crate::repository::lease::{Claims, Intent, Lease};
use crate::repository::names::{BackupId, ClusterId};
use crate::repository::{REQUESTS_AT_ONCE, Repository};
use crate::store::{Object, PARTIAL_PREFIX};

pub enum Selection {
    Rules(Rules),
    Backup(BackupId),
}

pub struct Pruned {
    pub verdicts: Vec<Verdict>,
    pub summary: PruneSummary,
}

pub fn prune(
    repository: &Repository,
    cluster: Option<&ClusterId>,
    selection: &Selection,
    dry_run: bool,
) -> Result<Pruned> {
    let stock = Stock { inventory: repository.inventory(cluster)?, announced: repository.announced(cluster)? };
    let decide =
        |users, earlier: Option<&Claims>| Decision::make(repository, (cluster, selection), &stock, users, earlier);
    // The second test keeps a mistyped address from becoming a directory with a lease in it.
    if dry_run
        || stock.inventory.runs.is_empty() && stock.announced.is_empty() && repository.find(cluster, None)?.is_empty()
    {
        let decision = decide(repository.leases(Intent::Use)?, None)?;
        let doomed = doomed_objects(repository, selection, &stock, &decision)?;
        return Ok(conclude(decision, if dry_run { &doomed } else { &[] }, dry_run));
    }
    let lease = repository.lease(Intent::Delete, Claims::default())?;
    let attempt = || {
        let intended = decide(lease.others(Intent::Use)?, None)?.claims();
        lease.set_claims(intended.clone())?;
        let decision = decide(lease.others(Intent::Use)?, Some(&intended))?;
        if decision.claims() != intended {
            lease.set_claims(decision.claims())?;
        }
        let doomed = doomed_objects(repository, selection, &stock, &decision)?;
        delete(repository, &lease, &stock, &decision, &doomed)?;
        Ok(conclude(decision, &doomed, false))
    };
    let outcome = attempt();
    lease.release_after(outcome)
}

fn doomed_objects(
    repository: &Repository,
    selection: &Selection,
    stock: &Stock,
    decision: &Decision,
) -> Result<Vec<Object>> {
    let mut objects = repository.store().list(PARTIAL_PREFIX)?;
    let timeout = repository.lease_timeout.as_secs() as i64;
    objects.retain(|partial| decision.users.now.duration_since(partial.modified).as_secs() > timeout);
    objects.extend(decision.runs.iter().flat_map(|run| stock.inventory.objects(run)).cloned());
    if let Selection::Rules(rules) = selection {
        objects.extend(wal::doomed(repository, rules, decision)?);
    }
    Ok(objects)
}

fn delete(repository: &Repository, lease: &Lease, stock: &Stock, decision: &Decision, doomed: &[Object]) -> Result<()> {
    let expired: Vec<_> = decision.expired().collect();
    each(lease, &expired, |verdict| repository.remove_manifest(&verdict.cluster, &verdict.id))?;
    let committed = Claims::of(&decision.kept).runs;
    let ended: Vec<_> =
        stock.announced.iter().filter(|(_, run)| decision.runs.contains(run) || committed.contains(run)).collect();
    each(lease, &ended, |(cluster, run)| repository.remove_announcement(cluster, run))?;
    each(lease, doomed, |object| repository.store().delete(&object.key))?;
    let notes = decision.runs.iter().flat_map(|run| decision.marks.notes_about(run));
    each(lease, &notes.chain(&decision.users.expired).collect::<Vec<_>>(), |key| repository.store().delete(key))
}

/// Stops at the first failure, or once others may be ignoring the lease.
fn each<T: Sync>(lease: &Lease, items: &[T], delete: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let abort = Abort::default();
    let step = |item| abort.on_failure(abort.check().and_then(|()| lease.check_unbroken()).and_then(|()| delete(item)));
    pipeline::map(items, REQUESTS_AT_ONCE, step);
    abort.check()
}

fn conclude(decision: Decision, doomed: &[Object], dry_run: bool) -> Pruned {
    let summary = PruneSummary {
        kept: decision.kept.len() as u64,
        expired: decision.expired().count() as u64,
        deleted_objects: doomed.len() as u64,
        deleted_bytes: doomed.iter().map(|object| object.bytes).sum(),
        dry_run,
    };
    Pruned { verdicts: decision.verdicts, summary }
}
