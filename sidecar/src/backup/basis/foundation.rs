//! What a backup builds on, a parent and dead runs, and keeping all of it from prunes until the manifest is written.

use jiff::SignedDuration;
use tiptoe_api::event::Warning;

use super::parent::{self, Candidate, Wanted};
use crate::backup::Request;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::catalog::id_taken;
use crate::repository::backups::inventory::Inventory;
use crate::repository::backups::run::{Run, RunRef};
use crate::repository::backups::succession::{self, Acknowledgement};
use crate::repository::backups::unfinished::Unfinished;
use crate::repository::format::fingerprint::FingerprintKey;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::RunId;
use crate::repository::leases::lease::{Claims, Intent, Lease};
use crate::source::Source;

/// Each costs a trailer in memory for every reader that it had.
const MAX_DEAD_RUNS: usize = 8;
const MAX_UNREADABLE_WARNINGS: usize = 3;
const WORTH_RESUMING: SignedDuration = SignedDuration::from_hours(7 * 24);

pub struct Foundation {
    /// Or why the backup is full.
    pub parent: std::result::Result<Manifest, String>,
    /// Those whose frames may be reused. They follow `data` among the runs.
    pub dead_runs: Vec<Unfinished>,
    pub inventory: Inventory,
    pub fingerprint_key: FingerprintKey,
    pub data: Run,
    /// Apart from the data, since no later backup needs it.
    pub wal: Run,
    /// Announced runs that are too old to be resumed.
    stale: Vec<RunId>,
    acknowledgement: Acknowledgement,
}

impl Foundation {
    pub fn lay(
        repository: &Repository,
        source: &Source,
        request: &Request,
        observer: &dyn Observer,
    ) -> Result<(Self, Lease)> {
        let (cluster, path) = (source.cluster_id(), source.dir.path().to_string_lossy());
        let is_same_source = |other: &str| source.cluster.is_some() || other == path;
        let mut dead_runs = repository.unfinished(&cluster)?;
        dead_runs.retain(|run| is_same_source(&run.source_path));
        let is_stale = |run: &mut Unfinished| repository.now().duration_since(run.started_at) > WORTH_RESUMING;
        let stale = dead_runs.extract_if(.., is_stale).map(|run| run.id).collect();
        let (manifests, unreadable) = repository.manifests(&repository.find(Some(&cluster), None)?);
        if let Some((_, failure)) = unreadable.iter().find(|(_, failure)| failure.reason.is_transient()) {
            return Err(failure.clone());
        }
        for (id, failure) in unreadable.iter().rev().take(MAX_UNREADABLE_WARNINGS) {
            let reason = if failure.reason == Reason::KeyLost { "KeyLost" } else { "ManifestUnreadable" };
            observer.warn(Warning::new(reason, format!("backup {id} cannot be built on: {failure}")));
        }
        let latest = manifests.iter().rfind(|it| is_same_source(&it.source_path) && request.wanted != Wanted::Full);
        let (data, wal) = (RunId::generate(), RunId::generate());

        let inherited = latest.iter().flat_map(|latest| &latest.data.runs).map(|run| run.id.clone());
        let runs =
            inherited.chain(dead_runs.iter().map(|run| run.id.clone())).chain([data.clone(), wal.clone()]).collect();
        let lease = repository.lease(Intent::Use, Claims { runs, ..Claims::default() })?;
        // In this order: a prune that is not in this listing has either ended, or will see the lease.
        let doomed = lease.others(Intent::Delete)?.claims.runs;
        let (inventory, marks) = (repository.inventory(Some(&cluster))?, repository.marks()?);

        let candidate = latest.map(|manifest| Candidate {
            manifest,
            max_chain_backups: request
                .plan
                .max_chain_backups()
                .min(request.max_incrementals.map_or(u64::MAX, |it| u64::from(it) + 1)),
            is_being_deleted: manifest.data.runs.iter().any(|run| doomed.contains(&run.id)),
            has_known_damage: marks.is_chain_damaged(manifest),
            is_all_there: manifest.data.runs.iter().all(|run| inventory.holds(run)),
        });
        let parent = parent::choose(request.wanted, request.full_every, repository.now(), candidate).cloned();
        // A full backup must not lean on a committed run, which may be the very one that is damaged.
        let committed = Claims::of(&manifests).runs;
        dead_runs
            .retain(|run| !doomed.contains(&run.id) && !committed.contains(&run.id) && inventory.bytes(&run.id) > 0);
        let fingerprint_key = match &parent {
            Ok(parent) => parent.fingerprint_key.clone(),
            Err(_) => dead_runs.first().map_or_else(FingerprintKey::generate, |run| run.fingerprint_key.clone()),
        };
        dead_runs.retain(|run| run.fingerprint_key == fingerprint_key);
        dead_runs.truncate(MAX_DEAD_RUNS);

        let position = parent.as_ref().map_or(0, |parent| parent.data.runs.len() as u16);
        let data = repository.new_run(&cluster, data, position, request.codec, &fingerprint_key)?;
        let wal = repository.new_run(&cluster, wal, 0, request.codec, &fingerprint_key)?;
        repository.announce(&data, &fingerprint_key, &path)?;
        let acknowledgement = request.acknowledgement.clone();
        Ok((Self { parent, dead_runs, inventory, fingerprint_key, data, wal, stale, acknowledgement }, lease))
    }

    pub fn data_runs(&self, is_used: impl Fn(u16) -> bool) -> Vec<RunRef> {
        let mut runs: Vec<_> =
            self.parent.iter().flat_map(|parent| &parent.data.runs).cloned().chain([self.data.to_ref()]).collect();
        for (run, position) in
            self.dead_runs.iter().zip(self.data.position + 1..).filter(|(_, position)| is_used(*position))
        {
            // A dead run that gave nothing must not be kept, so this backup's own fills its position.
            runs.resize(position.into(), self.data.to_ref());
            let (objects, bytes) = (self.inventory.count(&run.id) as u32, self.inventory.bytes(&run.id));
            runs.push(RunRef { id: run.id.clone(), data_key: run.data_key.clone(), objects, bytes });
        }
        runs
    }

    /// The manifest goes last, so a listed backup is always whole.
    pub fn commit(&self, repository: &Repository, lease: &Lease, manifest: &mut Manifest) -> Result<()> {
        let inventory_if_whole = |manifest: &Manifest| {
            // Until now the lease also named runs that turned out to be doomed, and are not worth waiting for.
            lease
                .set_claims(Claims { runs: Claims::of([manifest]).runs, ..Claims::default() })
                .and_then(|()| lease.outwait_deleters())?;
            let inventory = repository.inventory(Some(&manifest.cluster))?;
            Ok::<_, Failure>(Some(inventory).filter(|inventory| inventory.holds_all_of(manifest)))
        };
        let lost = || {
            let message = "cannot finish the backup: objects that it needs were deleted while it ran";
            let hint = "back up again; a prune takes a backup that stalls for longer than its lease for dead";
            Failure::new(Reason::LeaseLost, message, hint)
        };
        let inventory = inventory_if_whole(manifest)?.ok_or_else(lost)?;
        if manifest.parent.is_some() && repository.marks()?.is_chain_damaged(manifest) {
            return Err(damaged("the parent's chain was found to be so while this backup ran"));
        }
        self.place_among_others(repository, manifest)?;
        // The keys must outlast all that a rule could take from this chain and still leave a backup that restores.
        if let Some(first_run) = inventory.runs.get(&manifest.data.runs[0].id) {
            repository.renew_essentials(&manifest.cluster, first_run.last_written)?;
        }
        repository.commit(manifest)?;
        // It may have stalled just before that write. If it has not, a store that fails now changes nothing.
        let is_whole = inventory_if_whole(manifest).map(|inventory| inventory.is_some());
        if !is_whole.or_else(|failure| lease.check_unbroken().map(|()| true).or(Err(failure)))? {
            return repository.remove_manifest(&manifest.cluster, &manifest.id).and(Err(lost()));
        }
        // Whichever stay, a prune removes.
        let own = manifest.data.runs.iter().skip(self.data.position.into()).map(|run| &run.id);
        own.chain(&self.stale).try_for_each(|run| repository.remove_announcement(&manifest.cluster, run)).ok();
        Ok(())
    }

    /// Gives the manifest its sequence number, and the clusters that its own has replaced.
    fn place_among_others(&self, repository: &Repository, manifest: &mut Manifest) -> Result<()> {
        let names = repository.find(None, None)?;
        if names.iter().any(|name| name.cluster == manifest.cluster && name.id == manifest.id) {
            return Err(id_taken(&manifest.id));
        }
        let (others, unreadable) = repository.manifests(&names);
        if let Some((_, failure)) = unreadable.iter().find(|(_, failure)| failure.reason.is_transient()) {
            return Err(failure.clone());
        }
        let earlier = others.iter().filter(|other| other.cluster == manifest.cluster).map(|other| other.sequence);
        // An unreadable manifest may be mended one day. No count of backups reaches the seconds since 1970.
        let above_unreadable = unreadable.first().map(|_| repository.now().as_second().unsigned_abs());
        manifest.sequence = earlier.chain(above_unreadable).max().unwrap_or(0).saturating_add(1);
        manifest.replaces = succession::records_for(manifest, &self.acknowledgement, &others);
        Ok(())
    }
}
