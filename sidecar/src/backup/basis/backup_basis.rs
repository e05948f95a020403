//! The stored data that a backup builds on, and the runs that it writes itself.
//!
//! A run is the objects that one attempt uploads, and it is dead if that attempt wrote no manifest. A frame, which is a
//! few pages compressed together, names its run by a position in the manifest's list of runs. That list holds the
//! parent's runs, then this backup's own, and then the dead ones.

use super::parent::BackupKind;
use crate::repository::backups::inventory::Inventory;
use crate::repository::backups::writing::run::Run;
use crate::repository::format::Format;
use crate::repository::format::encoding::fingerprint::FingerprintKey;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::RunId;
use crate::repository::format::run::{RunAnnouncement, RunRef};

pub struct BackupBasis {
    /// The format that the backup is written in.
    pub format: Format,
    pub kind: BackupKind,
    /// The key of the hashes by which pages are compared. The parent and the dead runs have the same one.
    pub fingerprint_key: FingerprintKey,
    /// The cluster's objects, as they were listed just after the lease was taken.
    pub inventory: Inventory,
    /// The run that takes the source's files.
    pub data_run: Run,
    /// The run that takes the WAL. It is apart from the data, since no later backup needs it.
    pub wal_run: Run,
    /// The dead runs whose frames may be reused, newest first.
    pub(super) dead_runs: Vec<RunAnnouncement>,
    /// The dead runs that are too old to be resumed.
    pub(super) stale_runs: Vec<RunId>,
}

/// A dead run whose frames may be reused.
pub struct ResumableRun<'a> {
    pub run: &'a RunAnnouncement,
    /// Its position among the new backup's runs.
    pub position: u16,
}

impl BackupBasis {
    /// The backup that this one builds on, or `None` if this one is full.
    pub fn parent(&self) -> Option<&Manifest> {
        self.kind.parent()
    }

    pub fn resumable_runs(&self) -> impl Iterator<Item = ResumableRun<'_>> {
        let positions = self.data_run.position + 1..;
        self.dead_runs.iter().zip(positions).map(|(run, position)| ResumableRun { run, position })
    }

    /// Lists the runs that hold the backup's files, for its manifest. `is_reused` tells whether any frame was taken
    /// over from the dead run at a position.
    pub fn data_runs(&self, is_reused: impl Fn(u16) -> bool) -> Vec<RunRef> {
        let mut runs = self.parent().map(|parent| parent.data.runs.clone()).unwrap_or_default();
        runs.push(self.data_run.to_ref());
        for ResumableRun { run, position } in self.resumable_runs() {
            if !is_reused(position) {
                continue;
            }
            // A dead run that gave nothing must not be kept, so this backup's own run fills its position.
            runs.resize(position.into(), self.data_run.to_ref());
            runs.push(RunRef {
                id: run.id.clone(),
                data_key: run.data_key.clone(),
                objects: self.inventory.count(&run.id) as u32,
                bytes: self.inventory.bytes(&run.id),
            });
        }
        runs
    }
}
