//! Choosing what a backup builds on, and leasing it.
//!
//! A run is the objects that one attempt uploads, and it is dead if that attempt wrote no manifest. A lease is an
//! object in the repository that names the runs which its holder is using or deleting. The backup first leases all that
//! it might build on, and only then looks at what is still there, so that no prune can take what it has chosen.

use std::collections::BTreeSet;

use super::backup_basis::BackupBasis;
use super::earlier_work::EarlierWork;
use super::parent::{self, BackupKind, ParentCandidate};
use crate::backup::request::{BackupRequest, RequestedBackupType};
use crate::concurrency::pipeline;
use crate::reporting::error::Result;
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::inventory::Inventory;
use crate::repository::backups::writing::run::RunSettings;
use crate::repository::format::Format;
use crate::repository::format::encoding::fingerprint::FingerprintKey;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{ClusterId, RunId};
use crate::repository::format::run::RunAnnouncement;
use crate::repository::leases::claims::{LeaseClaims, LeaseIntent};
use crate::repository::leases::lease::Lease;
use crate::repository::leases::marks::Marks;
use crate::source::Source;

/// Resuming a dead run keeps one pack's list of contents in memory for every reader that the run had.
const MAX_DEAD_RUNS: usize = 8;

/// What a backup builds on, with the lease that keeps prunes away from it and from the backup's own runs.
pub struct LeasedBasis {
    pub basis: BackupBasis,
    pub lease: Lease,
}

/// Chooses the parent and the dead runs to build on, and starts the backup's own runs. The run for the files is
/// announced in the repository, so that a later attempt can resume it.
pub fn choose_and_lease(
    repository: &Repository,
    repository_format: Format,
    source: &Source,
    request: &BackupRequest,
    observer: &dyn Observer,
) -> Result<LeasedBasis> {
    let cluster = source.cluster_id();
    let earlier = EarlierWork::list(repository, source, observer)?;
    let latest =
        if request.requested_type == RequestedBackupType::Full { None } else { earlier.latest_backup_of(source) };

    let data_run_id = RunId::generate();
    let wal_run_id = RunId::generate();
    let lease = lease_runs(repository, latest, &earlier.dead_runs, [&data_run_id, &wal_run_id])?;
    let listing = ListingUnderLease::take(repository, &cluster, &lease)?;

    let candidate = latest.map(|manifest| listing.assess_as_parent(manifest));
    let kind = parent::choose_backup_kind(request, candidate, repository.now());
    // The marker may have gone back to an older format, if the first release wrote it anew after it had expired.
    let format = earlier.manifests.iter().map(|manifest| manifest.format).fold(repository_format, Format::max);
    let mut dead_runs = listing.usable_dead_runs(earlier.dead_runs, &earlier.manifests);
    dead_runs.retain(|run| run.format <= format);
    let fingerprint_key = choose_fingerprint_key(&kind, &dead_runs);
    dead_runs.retain(|run| run.fingerprint_key == fingerprint_key);
    dead_runs.truncate(MAX_DEAD_RUNS);

    // In the manifest's list of runs, the backup's own follows those of its parent.
    let position = kind.parent().map_or(0, |parent| parent.data.runs.len() as u16);
    let start_run = |id, position, transforms_pages| {
        let settings = RunSettings {
            cluster: &cluster,
            id,
            position,
            codec: request.codec,
            transforms_pages,
            fingerprint_key: &fingerprint_key,
        };
        repository.start_run(settings)
    };
    let transforms_data = request.transforms_pages && format.allows_page_transform();
    let data_run = start_run(data_run_id, position, transforms_data)?;
    let wal_run = start_run(wal_run_id, 0, false)?;
    repository.announce(&data_run, format, &fingerprint_key, &source.dir.path().to_string_lossy())?;

    let inventory = listing.inventory;
    let stale_runs = earlier.stale_runs;
    let basis = BackupBasis { format, kind, fingerprint_key, inventory, data_run, wal_run, dead_runs, stale_runs };
    Ok(LeasedBasis { basis, lease })
}

/// Leases the runs of the latest backup's files, the dead runs, and the runs that are about to be written.
fn lease_runs(
    repository: &Repository,
    latest: Option<&Manifest>,
    dead_runs: &[RunAnnouncement],
    own_runs: [&RunId; 2],
) -> Result<Lease> {
    let mut runs = BTreeSet::new();
    if let Some(latest) = latest {
        runs.extend(latest.data.runs.iter().map(|run| run.id.clone()));
    }
    runs.extend(dead_runs.iter().map(|run| run.id.clone()));
    runs.extend(own_runs.into_iter().cloned());
    repository.take_lease(LeaseIntent::Use, LeaseClaims { runs, ..LeaseClaims::default() })
}

/// Pages are compared by keyed hashes, so an incremental must use its parent's key. A full backup takes that of the
/// newest dead run, in order to resume it.
fn choose_fingerprint_key(kind: &BackupKind, dead_runs: &[RunAnnouncement]) -> FingerprintKey {
    if let Some(parent) = kind.parent() {
        return parent.fingerprint_key.clone();
    }
    match dead_runs.first() {
        Some(newest) => newest.fingerprint_key.clone(),
        None => FingerprintKey::generate(),
    }
}

/// The state of the repository, as it was seen after the lease was written.
struct ListingUnderLease {
    /// The runs that a prune has leased in order to delete them.
    runs_being_deleted: BTreeSet<RunId>,
    inventory: Inventory,
    /// The notes that say which backups were found to be damaged.
    marks: Marks,
}

impl ListingUnderLease {
    fn take(repository: &Repository, cluster: &ClusterId, lease: &Lease) -> Result<Self> {
        // The leases are listed before the objects: a prune that is not among them has either ended, so that the
        // inventory shows its work, or will see our lease.
        let runs_being_deleted = lease.read_leases(LeaseIntent::Delete)?.claims.runs;
        let (inventory, marks) = pipeline::join(|| repository.inventory(Some(cluster)), || repository.marks());
        Ok(Self { runs_being_deleted, inventory: inventory?, marks: marks? })
    }

    fn assess_as_parent<'a>(&self, manifest: &'a Manifest) -> ParentCandidate<'a> {
        let runs = &manifest.data.runs;
        ParentCandidate {
            manifest,
            is_being_deleted: runs.iter().any(|run| self.runs_being_deleted.contains(&run.id)),
            has_known_damage: self.marks.is_chain_damaged(manifest),
            has_all_objects: runs.iter().all(|run| self.inventory.holds(run)),
        }
    }

    /// Keeps the dead runs that hold something, that no prune is deleting, and that none of the `manifests` names.
    fn usable_dead_runs(&self, mut dead_runs: Vec<RunAnnouncement>, manifests: &[Manifest]) -> Vec<RunAnnouncement> {
        // A full backup must not lean on a committed run, which may be the very one that is damaged.
        let committed_runs = LeaseClaims::for_backups(manifests).runs;
        dead_runs.retain(|run| !committed_runs.contains(&run.id));
        dead_runs.retain(|run| !self.runs_being_deleted.contains(&run.id));
        dead_runs.retain(|run| self.inventory.bytes(&run.id) > 0);
        dead_runs
    }
}
