//! A Backup of several databases. Nothing here talks to the cluster.
//!
//! Such a parent has no Job. It has a member for each database, which is a Backup of its own. The parent ends when
//! all its members have, and one failure fails the whole.

use kube::ResourceExt;
use tiptoe_crds::backup::{Backup, BackupSpec, BackupStatus, Member, Phase};

use crate::cluster::names;
use crate::controllers::lifecycle::{Lifecycle, StatusUpdate};
use crate::controllers::retention;
use crate::reporting::problem::{Problem, ProblemKind};
use crate::reporting::reason::StatusReason;
use crate::reporting::{clock, conditions};
use crate::target::Target;

/// Lists a member for each target in the parent's status.
pub fn start(
    mut lifecycle: Lifecycle<BackupStatus>,
    parent: &Backup,
    targets: &[&Target],
) -> StatusUpdate<BackupStatus> {
    lifecycle.status.members = targets.iter().map(|target| new_member(parent, target)).collect();
    lifecycle.status.backup_id = None;
    lifecycle.status.start_time = Some(clock::to_api(lifecycle.now));
    wait_for_members(lifecycle)
}

fn new_member(parent: &Backup, target: &Target) -> Member {
    Member {
        target: target.name.clone(),
        backup: names::child(parent, &names::short_hash(&target.name)),
        phase: Phase::Pending,
        system_id: None,
    }
}

/// A member's Backup is like its parent, but names one target.
pub fn build_backup(parent: &Backup, member: &Member) -> Backup {
    Backup {
        metadata: names::child_meta(parent, member.backup.clone()),
        spec: BackupSpec { target: Some(member.target.clone()), ..parent.spec.clone() },
        status: None,
    }
}

/// Brings the parent's status up to date. `found` holds the Backups of those members that still exist.
pub fn follow(mut lifecycle: Lifecycle<BackupStatus>, found: &[Backup]) -> StatusUpdate<BackupStatus> {
    let status = &mut lifecycle.status;
    for member in &mut status.members {
        update_member(member, found);
    }
    if !status.members.iter().all(|member| member.phase.is_final()) {
        return wait_for_members(lifecycle);
    }

    record_totals(status, found);
    if let Some(failed) = status.members.iter().find(|member| member.phase == Phase::Failed) {
        let problem = failure_of(failed, found);
        return lifecycle.fail(problem);
    }
    let message = format!("backed up {} databases", status.members.len());
    lifecycle.succeed(message)
}

fn wait_for_members(lifecycle: Lifecycle<BackupStatus>) -> StatusUpdate<BackupStatus> {
    let message = format!("backing up {} databases, each with a Backup of its own", lifecycle.status.members.len());
    lifecycle.run(message)
}

fn find_backup<'a>(member: &Member, found: &'a [Backup]) -> Option<&'a Backup> {
    found.iter().find(|backup| backup.name_any() == member.backup)
}

/// A member whose Backup is deleted keeps its result if it had one, and else has failed.
fn update_member(member: &mut Member, found: &[Backup]) {
    let Some(backup) = find_backup(member, found) else {
        if !member.phase.is_final() {
            member.phase = Phase::Failed;
        }
        return;
    };
    member.phase = backup.phase();
    if let Some(system_id) = backup.status.as_ref().and_then(|status| status.system_id.clone()) {
        member.system_id = Some(system_id);
    }
}

/// Adds up the members' figures, and passes on a risk to retention, which the policy looks for only in the parent.
fn record_totals(parent: &mut BackupStatus, found: &[Backup]) {
    let members: Vec<_> = found.iter().filter_map(|backup| backup.status.as_ref()).collect();
    parent.read_bytes = Some(members.iter().filter_map(|member| member.read_bytes).sum());
    parent.stored_bytes = Some(members.iter().filter_map(|member| member.stored_bytes).sum());
    let corrupt_pages: i64 = members.iter().filter_map(|member| member.corrupt_pages).sum();
    parent.corrupt_pages = (corrupt_pages > 0).then_some(corrupt_pages);
    parent.warnings.clear();
    if let Some(risk) = members.into_iter().find_map(retention::gravest_risk) {
        parent.warnings.push(risk.clone());
    }
}

fn failure_of(member: &Member, found: &[Backup]) -> Problem {
    let status = find_backup(member, found).and_then(|backup| backup.status.as_ref());
    let recorded = status.and_then(|status| conditions::recorded_failure(&status.conditions));
    recorded.unwrap_or_else(member_deleted).prefixed(&member.target)
}

fn member_deleted() -> Problem {
    Problem {
        reason: StatusReason::MemberDeleted,
        message: "its Backup was deleted".into(),
        kind: ProblemKind::Stalled,
    }
}
