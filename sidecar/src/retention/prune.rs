//! The steps of one prune, which may run beside backups, restores and other prunes.
//!
//! They keep out of each other's way with leases. A lease is an object in which a process names the backups and runs
//! (one attempt's objects) that it uses or is about to delete. A prune decides, names in its lease what it means to
//! delete, decides again, and deletes only what both decisions allow. So whoever starts to use a backup meanwhile is
//! either seen by the second decision, or sees the prune's lease.

use tiptoe_api::event::PruneSummary;

use super::decide::backups::{PruneDecision, decide_prune};
use super::deleter::{DeletedTotals, Deleter, DeletionMode};
use super::observe::observe_repository;
use super::request::{PruneMode, PruneOutcome, PruneRequest};
use super::scope::PruneScope;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::leases::claims::{LeaseClaims, LeaseIntent};
use crate::repository::leases::lease::Lease;

/// Deletes the selected backups, the WAL that no other needs, and all data that no backup refers to.
pub fn run_prune(repository: &Repository, request: &PruneRequest) -> Result<PruneOutcome> {
    let scope = PruneScope::list(repository, request.cluster, request.selection)?;
    // Taking a lease at a mistyped address would create a directory there, so an empty scope gets none.
    if request.mode == PruneMode::DryRun || scope.is_empty(repository)? {
        return prune_without_writing(repository, request, &scope);
    }
    let lease = repository.take_lease(LeaseIntent::Delete, LeaseClaims::default())?;
    let outcome = prune_under_lease(repository, request, &scope, &lease);
    lease.release_after(outcome)
}

/// Decides once and deletes nothing. A dry run counts what it would delete.
fn prune_without_writing(repository: &Repository, request: &PruneRequest, scope: &PruneScope) -> Result<PruneOutcome> {
    let selection = request.selection;
    let leases = repository.read_leases_by_local_clock(LeaseIntent::Use)?;
    let observed = observe_repository(repository, scope, selection, leases)?;
    let decision = decide_prune(&observed.facts, selection, None)?;
    let deleted = match request.mode {
        PruneMode::DryRun => {
            let deleter = Deleter { repository, scope, observed: &observed, mode: DeletionMode::CountOnly };
            deleter.carry_out(&decision, selection)?
        }
        PruneMode::Delete => DeletedTotals::default(),
    };
    Ok(summarise(decision, deleted, request.mode))
}

/// `lease` has just been written, and names nothing yet.
fn prune_under_lease(
    repository: &Repository,
    request: &PruneRequest,
    scope: &PruneScope,
    lease: &Lease,
) -> Result<PruneOutcome> {
    let selection = request.selection;
    let observe = || observe_repository(repository, scope, selection, lease.read_leases(LeaseIntent::Use)?);

    let intended = decide_prune(&observe()?.facts, selection, None)?.claims();
    lease.set_claims(intended.clone())?;

    let observed = observe()?;
    let decision = decide_prune(&observed.facts, selection, Some(&intended))?;
    if decision.claims() != intended {
        // Whoever has started to use a backup is waiting for this lease to let go of it.
        lease.set_claims(decision.claims())?;
    }

    let deleter = Deleter { repository, scope, observed: &observed, mode: DeletionMode::UnderLease(lease) };
    let deleted = deleter.carry_out(&decision, selection)?;
    Ok(summarise(decision, deleted, request.mode))
}

fn summarise(decision: PruneDecision, deleted: DeletedTotals, mode: PruneMode) -> PruneOutcome {
    let summary = PruneSummary {
        kept: decision.kept_backups.len() as u64,
        expired: decision.expired_backups().count() as u64,
        deleted_objects: deleted.objects,
        deleted_bytes: deleted.bytes,
        dry_run: mode == PruneMode::DryRun,
    };
    PruneOutcome { verdicts: decision.verdicts, summary, warnings: decision.warnings }
}
