//! Deleting expired backups and the debris of dead runs, beside whatever else is running.
//!
//! A prune decides, says in a lease what it means to delete, looks again, and deletes only what both looks allow.
//! Manifests go before data, so a prune that dies leaves nothing but more debris.

mod branches;
mod decision;
pub mod expiry;
pub mod rules;
mod wal;

use tiptoe_api::event::{PruneSummary, Warning};

pub use self::decision::Verdict;
use self::decision::{Decision, Stock};
use self::rules::Rules;
use crate::concurrency::pipeline::{self, Abort};
use crate::reporting::error::Result;
use crate::repository::format::names::{BackupId, ClusterId};
use crate::repository::leases::lease::{Claims, Intent, Lease};
use crate::repository::{REQUESTS_AT_ONCE, Repository};
use crate::store::{MAX_DELETE_KEYS, Object, PARTIAL_PREFIX};

pub enum Selection {
    Rules(Rules),
    Backup(BackupId),
}

pub struct Pruned {
    pub verdicts: Vec<Verdict>,
    pub summary: PruneSummary,
    pub warnings: Vec<Warning>,
}

/// With rules, `cluster` brings the clusters along that it has replaced.
pub fn prune(
    repository: &Repository,
    cluster: Option<&ClusterId>,
    selection: &Selection,
    dry_run: bool,
) -> Result<Pruned> {
    let stock = Stock::take(repository, cluster, selection)?;
    let decide = |users, earlier: Option<&Claims>| Decision::make(repository, selection, &stock, users, earlier);
    // The second test keeps a mistyped address from becoming a directory with a lease in it.
    if dry_run || stock.is_empty() && stock.backups(repository)?.is_empty() {
        let decision = decide(repository.leases(Intent::Use)?, None)?;
        let mut deleter = Deleter::new(repository, None);
        if dry_run {
            deleter.carry_out(selection, &stock, &decision)?;
        }
        return Ok(deleter.conclude(decision, dry_run));
    }
    let lease = repository.lease(Intent::Delete, Claims::default())?;
    let attempt = || {
        let intended = decide(lease.others(Intent::Use)?, None)?.claims();
        lease.set_claims(intended.clone())?;
        let decision = decide(lease.others(Intent::Use)?, Some(&intended))?;
        if decision.claims() != intended {
            lease.set_claims(decision.claims())?;
        }
        let mut deleter = Deleter::new(repository, Some(&lease));
        deleter.carry_out(selection, &stock, &decision)?;
        Ok(deleter.conclude(decision, false))
    };
    let outcome = attempt();
    lease.release_after(outcome)
}

/// Deletes in the order that the format prescribes, and counts what it deletes.
struct Deleter<'a> {
    repository: &'a Repository,
    /// `None` only counts.
    lease: Option<&'a Lease>,
    objects: u64,
    bytes: u64,
}

impl<'a> Deleter<'a> {
    fn new(repository: &'a Repository, lease: Option<&'a Lease>) -> Self {
        Self { repository, lease, objects: 0, bytes: 0 }
    }

    fn carry_out(&mut self, selection: &Selection, stock: &Stock, decision: &Decision) -> Result<()> {
        let (repository, store) = (self.repository, self.repository.store());
        let expired: Vec<_> = decision.expired().collect();
        self.each(&expired, |verdict| repository.remove_manifest(&verdict.cluster, &verdict.id))?;

        let committed = Claims::of(&decision.kept).runs;
        let mut ended = stock.announced.clone();
        ended.retain(|(_, run)| decision.runs.contains(run) || committed.contains(run));
        self.each(&ended, |(cluster, run)| repository.remove_announcement(cluster, run))?;

        let mut abandoned = store.list(PARTIAL_PREFIX)?;
        let timeout_seconds = repository.lease_timeout.as_secs() as i64;
        abandoned.retain(|partial| decision.users.now.duration_since(partial.modified).as_secs() > timeout_seconds);
        for objects in [abandoned].into_iter().chain(decision.runs.iter().map(|run| stock.inventory.objects(run))) {
            self.each(&objects, |object| store.delete(&object.key))?;
            self.count(&objects);
        }
        if let Selection::Rules(rules) = selection {
            self.delete_wal(rules, decision)?;
        }

        let notes: Vec<_> = decision.runs.iter().flat_map(|run| decision.marks.notes_about(run)).collect();
        self.each(&notes, |key| store.delete(key))?;
        // An expired lease holds nothing off, so one that the store will not delete is no reason to fail.
        self.each(&decision.users.expired, |key| store.delete(key)).ok();
        Ok(())
    }

    /// There may be millions of pieces, so they are deleted in batches as they are listed.
    fn delete_wal(&mut self, rules: &Rules, decision: &Decision) -> Result<()> {
        let mut batch = Vec::new();
        wal::for_each_unneeded(self.repository, rules, decision, &mut |object| {
            batch.push(object);
            if batch.len() < MAX_DELETE_KEYS { Ok(()) } else { self.delete_batch(std::mem::take(&mut batch)) }
        })?;
        self.delete_batch(batch)
    }

    fn delete_batch(&mut self, objects: Vec<Object>) -> Result<()> {
        self.count(&objects);
        let keys: Vec<_> = objects.into_iter().map(|object| object.key).collect();
        self.each(&[keys], |keys| self.repository.store().delete_all(keys))
    }

    fn count(&mut self, objects: &[Object]) {
        self.objects += objects.len() as u64;
        self.bytes += objects.iter().map(|object| object.bytes).sum::<u64>();
    }

    /// Stops at the first failure, or once others may be ignoring the lease.
    fn each<T: Sync>(&self, items: &[T], delete: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
        let Some(lease) = self.lease else { return Ok(()) };
        let abort = Abort::default();
        let attempt = |item| abort.check().and_then(|()| lease.check_unbroken()).and_then(|()| delete(item));
        pipeline::map(items, REQUESTS_AT_ONCE, |item| abort.on_failure(attempt(item)));
        abort.check()
    }

    fn conclude(self, decision: Decision, dry_run: bool) -> Pruned {
        let summary = PruneSummary {
            kept: decision.kept.len() as u64,
            expired: decision.expired().count() as u64,
            deleted_objects: self.objects,
            deleted_bytes: self.bytes,
            dry_run,
        };
        Pruned { verdicts: decision.verdicts, summary, warnings: decision.warnings }
    }
}
