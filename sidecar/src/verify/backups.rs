//! Verifying backups, and recording in the repository which of them are damaged.
//!
//! A damaged backup gets a *mark*, which keeps later backups from building on its *chain* (a full backup and its
//! incrementals). Only a deep check can clear a mark. A *lease* keeps prunes away from the backups meanwhile.

use tiptoe_api::event::Warning;

use super::findings::{BackupFinding, VerifyDepth};
use super::verifier::Verifier;
use crate::reporting::error::Result;
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::catalog::{LoadedManifests, UnreadableManifest};
use crate::repository::backups::thawing::ThawCheck;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::BackupName;
use crate::repository::leases::claims::{LeaseClaims, LeaseIntent};
use crate::repository::leases::lease::Lease;
use crate::repository::leases::marks::Marks;
use crate::repository::leases::reading::with_lease;

/// How the user chose the backups to verify.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VerifyScope {
    /// The user gave an ID. If that backup is damaged, the others of its chain are checked too.
    NamedBackup,
    AllBackups,
}

/// One check of some of the repository's backups.
pub struct BackupVerification<'a> {
    pub repository: &'a Repository,
    pub names: &'a [BackupName],
    pub scope: VerifyScope,
    pub depth: VerifyDepth,
    /// Says how many threads may fetch and decode. That can fail on a small machine, so only a deep check asks.
    pub plan_threads: fn() -> Result<u32>,
    pub observer: &'a dyn Observer,
}

impl BackupVerification<'_> {
    /// Checks the backups, under a lease if the credentials allow one, and updates their marks.
    pub fn run(&self) -> Result<Vec<BackupFinding>> {
        with_lease(self.lease_backups(), self.observer, || self.check_and_mark())
    }

    fn lease_backups(&self) -> Result<Lease> {
        let loaded = self.repository.load_manifests(self.names);
        let lease = self.repository.take_lease(LeaseIntent::Use, LeaseClaims::for_backups(&loaded.manifests))?;
        lease.wait_for_prunes()?;
        Ok(lease)
    }

    fn check_and_mark(&self) -> Result<Vec<BackupFinding>> {
        // The manifests are loaded again, since a prune may have taken some before the lease was there.
        let LoadedManifests { manifests, unreadable } = self.repository.load_manifests(self.names);
        let mut findings: Vec<BackupFinding> = unreadable.into_iter().map(unreadable_finding).collect::<Result<_>>()?;
        let mut verifier = Verifier::new(self.repository)?;
        let marks = self.repository.marks()?;
        let manifests = self.set_archived_aside(manifests, &verifier, &mut findings)?;
        if self.depth == VerifyDepth::Deep {
            let threads = (self.plan_threads)()?;
            verifier.decode_frames(&manifests, threads, self.observer)?;
        }

        let mut damaged = Vec::new();
        for manifest in manifests {
            let problems = verifier.problems(&manifest)?;
            if problems.is_empty() {
                findings.push(self.review_earlier_mark(&manifest, &marks));
            } else {
                findings.push(BackupFinding { id: manifest.id.to_string(), problems });
                damaged.push(manifest);
            }
        }
        if self.scope == VerifyScope::NamedBackup
            && let [named] = &damaged[..]
        {
            let also_damaged = self.check_rest_of_chain(named, &mut verifier, &mut findings)?;
            damaged.extend(also_damaged);
        }
        for manifest in &damaged {
            self.warn_unless_recorded(self.repository.mark_damaged(manifest));
        }
        Ok(findings)
    }

    /// Returns the backups that can be read, and adds a finding for each other one. Those are not marked, since thawing
    /// mends them.
    fn set_archived_aside(
        &self,
        manifests: Vec<Manifest>,
        verifier: &Verifier,
        findings: &mut Vec<BackupFinding>,
    ) -> Result<Vec<Manifest>> {
        let mut thaw_check = ThawCheck::new(self.repository, &verifier.inventory);
        let mut readable = Vec::new();
        for manifest in manifests {
            match thaw_check.find_archived(&manifest)? {
                Some(failure) => {
                    findings.push(BackupFinding {
                        id: manifest.id.to_string(),
                        problems: vec![failure.message, failure.hint],
                    });
                }
                None => readable.push(manifest),
            }
        }
        Ok(readable)
    }

    /// Returns the finding for a backup in which this check found nothing wrong. If it is marked as damaged, a deep
    /// check clears the mark, and a quick check, which may have missed the damage, reports it.
    fn review_earlier_mark(&self, manifest: &Manifest, marks: &Marks) -> BackupFinding {
        let mut problems = Vec::new();
        if marks.is_damaged(manifest) {
            match self.depth {
                VerifyDepth::Quick => problems.push("damage was found earlier; verify it without --quick".into()),
                VerifyDepth::Deep => self.warn_unless_recorded(self.repository.clear_damage_mark(manifest)),
            }
        }
        BackupFinding { id: manifest.id.to_string(), problems }
    }

    /// What hurts one backup may hurt the others of its chain. Returns those that it does, and adds their findings.
    fn check_rest_of_chain(
        &self,
        damaged: &Manifest,
        verifier: &mut Verifier,
        findings: &mut Vec<BackupFinding>,
    ) -> Result<Vec<Manifest>> {
        let names = self.repository.find_backups(Some(&damaged.cluster), None)?;
        let of_cluster = self.repository.load_manifests(&names).manifests;
        verifier.refresh_inventory()?;
        let mut also_damaged = Vec::new();
        for other in of_cluster {
            // The backups of a chain all start with the objects of the same full backup.
            let is_same_chain = other.data.runs[0].id == damaged.data.runs[0].id;
            if other.id == damaged.id || !is_same_chain {
                continue;
            }
            let problems = verifier.problems(&other)?;
            if !problems.is_empty() {
                findings.push(BackupFinding { id: other.id.to_string(), problems });
                also_damaged.push(other);
            }
        }
        Ok(also_damaged)
    }

    /// The credentials may be read-only, so a mark that cannot be changed does not fail the check.
    fn warn_unless_recorded(&self, recorded: Result<()>) {
        if let Err(failure) = recorded {
            let message = format!("later backups will not know of this: {}", failure.message);
            self.observer.warn(Warning::new("NotRecorded", message));
        }
    }
}

/// A damaged manifest is a finding. One that did not load for another reason fails the check.
fn unreadable_finding(manifest: UnreadableManifest) -> Result<BackupFinding> {
    if !manifest.failure.reason.is_damage() {
        return Err(manifest.failure);
    }
    Ok(BackupFinding { id: manifest.id.to_string(), problems: vec![manifest.failure.message] })
}
