//! Which backups may run now. `limits` says whether there is room for one, and `queue` whose turn it is.
//!
//! A backup counts as running while the watch shows it with a Job. The watch lags, so a backup also counts from when
//! it is admitted here until the watch has caught up.

mod limits;
mod queue;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::Store;
use tiptoe_crds::backup::{Backup, BackupStatus};

use self::limits::BackupLocation;
pub use self::limits::ReachedLimit;
use self::queue::BackupQueue;
use crate::settings::config::OperatorConfig;

/// The watch has shown a Job's start by then, or it never started.
const MAX_WATCH_LAG: Duration = Duration::from_secs(30);

/// The Backups as a watch last showed them. Each is in a guard, so that one malformed object cannot stop the watch.
pub type BackupStore = Store<DeserializeGuard<Backup>>;

/// Counts the running backups of every watched namespace.
#[derive(Default)]
pub struct BackupAdmission {
    running: Mutex<RunningBackups>,
}

#[derive(Default)]
struct RunningBackups {
    stores: Vec<BackupStore>,
    queue: BackupQueue,
    admitted_by_backup_uid: HashMap<String, AdmittedAttempt>,
}

/// An attempt that was let in, and that the watch may not show yet.
struct AdmittedAttempt {
    number: i32,
    location: BackupLocation,
    admitted_at: Instant,
}

impl AdmittedAttempt {
    fn is_accounted_for_by(&self, status: &BackupStatus) -> bool {
        self.number <= status.attempts || status.phase.is_final()
    }
}

impl BackupAdmission {
    fn running(&self) -> MutexGuard<'_, RunningBackups> {
        self.running.lock().expect("no panic holds this lock")
    }

    pub fn add_store(&self, backups: BackupStore) {
        self.running().stores.push(backups);
    }

    /// Returns once every store holds its first listing. Until then the counts would be too low.
    pub async fn wait_until_ready(&self) {
        let stores = self.running().stores.clone();
        futures::future::join_all(stores.iter().map(BackupStore::wait_until_ready)).await;
    }

    /// The limit that would keep `backup` from starting on `node` now. Asking keeps its place in the queue.
    pub fn reached_limit(&self, backup: &Backup, node: &str, config: &OperatorConfig) -> Option<ReachedLimit> {
        self.running().ask(backup, &BackupLocation::new(backup, node), config)
    }

    /// Lets the backup's next attempt start on `node` unless a limit is reached. It counts as running from then on.
    pub fn admit(&self, backup: &Backup, node: &str, config: &OperatorConfig) -> Result<(), ReachedLimit> {
        let mut running = self.running();
        let location = BackupLocation::new(backup, node);
        if let Some(limit) = running.ask(backup, &location, config) {
            return Err(limit);
        }
        running.queue.serve(backup);
        let attempts_so_far = backup.status.as_ref().map_or(0, |status| status.attempts);
        let attempt = AdmittedAttempt { number: attempts_so_far + 1, location, admitted_at: Instant::now() };
        running.admitted_by_backup_uid.insert(backup.uid().unwrap_or_default(), attempt);
        Ok(())
    }
}

impl RunningBackups {
    fn ask(&mut self, backup: &Backup, location: &BackupLocation, config: &OperatorConfig) -> Option<ReachedLimit> {
        let others = self.all_but(backup);
        self.queue.ask(backup, location, others, config)
    }

    /// Where backups other than `asking` are running. This also forgets the admissions that no longer count: the
    /// earlier one of `asking`, those that are too old, and those that the watch has caught up with.
    fn all_but(&mut self, asking: &Backup) -> Vec<BackupLocation> {
        let asking_uid = asking.uid().unwrap_or_default();
        let admitted = &mut self.admitted_by_backup_uid;
        admitted.retain(|uid, attempt| *uid != asking_uid && attempt.admitted_at.elapsed() < MAX_WATCH_LAG);

        let mut locations = Vec::new();
        for guarded in self.stores.iter().flat_map(BackupStore::state) {
            let Ok(backup) = &guarded.0 else { continue };
            let Some(status) = &backup.status else { continue };
            let Some(uid) = &backup.metadata.uid else { continue };
            if *uid == asking_uid {
                continue;
            }
            if admitted.get(uid).is_some_and(|attempt| attempt.is_accounted_for_by(status)) {
                admitted.remove(uid);
            }
            if status.job_name.is_some()
                && let Some(node) = &status.node
            {
                locations.push(BackupLocation::new(backup, node));
            }
        }
        locations.extend(admitted.values().map(|attempt| attempt.location.clone()));
        locations
    }
}

#[cfg(test)]
mod tests;
