//! Which backups may run now: one for each database, a few on each node, and so many in the fleet.
//!
//! A backup counts as running while the watch shows it with a Job. The watch lags, so a backup also counts from when
//! it is admitted here until the watch has caught up.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::Store;
use tiptoe_crds::backup::{Backup, BackupStatus};

use crate::settings::config::OperatorConfig;

/// The watch has shown a Job's start by then, or it never started.
const MAX_WATCH_LAG: Duration = Duration::from_secs(30);

/// The Backups as a watch last showed them. Each is in a guard, so that one malformed object cannot stop the watch.
pub type BackupStore = Store<DeserializeGuard<Backup>>;

/// The limit that a backup must wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReachedLimit {
    Database,
    Node(String),
    Fleet,
}

impl fmt::Display for ReachedLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database => write!(formatter, "another backup of this database is running"),
            Self::Node(node) => write!(formatter, "node {node} is running as many backups as it may"),
            Self::Fleet => write!(formatter, "the fleet is running as many backups as it may"),
        }
    }
}

/// The database that a backup reads, and the node that it runs on.
#[derive(Clone, Debug, PartialEq, Eq)]
struct BackupLocation {
    node: String,
    namespace: Option<String>,
    policy: String,
    /// One of the policy's pods or nodes. `None` may be any of them.
    target: Option<String>,
}

impl BackupLocation {
    fn new(backup: &Backup, node: &str) -> Self {
        Self {
            node: node.into(),
            namespace: backup.namespace(),
            policy: backup.spec.policy_ref.name.clone(),
            target: backup.spec.target.clone(),
        }
    }

    fn may_be_same_database(&self, other: &Self) -> bool {
        let is_same_policy = self.namespace == other.namespace && self.policy == other.policy;
        let may_be_same_target = self.target.is_none() || other.target.is_none() || self.target == other.target;
        is_same_policy && may_be_same_target
    }

    /// The limit that keeps a backup from starting here beside those that are `running`.
    fn reached_limit(&self, running: &[Self], config: &OperatorConfig) -> Option<ReachedLimit> {
        if running.iter().any(|other| self.may_be_same_database(other)) {
            return Some(ReachedLimit::Database);
        }
        let running_on_node = running.iter().filter(|other| other.node == self.node).count();
        if running_on_node >= config.max_backups_per_node {
            return Some(ReachedLimit::Node(self.node.clone()));
        }
        if running.len() >= config.max_backups {
            return Some(ReachedLimit::Fleet);
        }
        None
    }
}

/// Counts the running backups of every watched namespace.
#[derive(Default)]
pub struct BackupAdmission {
    running: Mutex<RunningBackups>,
}

#[derive(Default)]
struct RunningBackups {
    stores: Vec<BackupStore>,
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

    /// The limit that would keep `backup` from starting on `node` now.
    pub fn reached_limit(&self, backup: &Backup, node: &str, config: &OperatorConfig) -> Option<ReachedLimit> {
        let others = self.running().all_but(backup);
        BackupLocation::new(backup, node).reached_limit(&others, config)
    }

    /// Lets the backup's next attempt start on `node` unless a limit is reached. It counts as running from then on.
    pub fn admit(&self, backup: &Backup, node: &str, config: &OperatorConfig) -> Result<(), ReachedLimit> {
        let mut running = self.running();
        let location = BackupLocation::new(backup, node);
        if let Some(limit) = location.reached_limit(&running.all_but(backup), config) {
            return Err(limit);
        }
        let attempts_so_far = backup.status.as_ref().map_or(0, |status| status.attempts);
        let attempt = AdmittedAttempt { number: attempts_so_far + 1, location, admitted_at: Instant::now() };
        running.admitted_by_backup_uid.insert(backup.uid().unwrap_or_default(), attempt);
        Ok(())
    }
}

impl RunningBackups {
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
mod tests {
    use kube::runtime::{reflector, watcher};
    use serde_json::json;

    use super::*;
    use crate::testing::{backup, config};

    fn location(policy: &str, target: Option<&str>, node: &str) -> BackupLocation {
        BackupLocation::new(&backup("b", json!({"spec": {"policyRef": {"name": policy}, "target": target}})), node)
    }

    #[test]
    fn one_backup_for_each_database_and_node_and_so_many_in_the_fleet() {
        let running = [location("orders", Some("orders-0"), "n1"), location("users", None, "n2")];
        let in_another_namespace = BackupLocation { namespace: Some("other".into()), ..location("users", None, "n3") };
        for (wanted, flag, expected) in [
            (location("orders", Some("orders-1"), "n3"), "--max-backups=3", ""),
            (location("orders", Some("orders-1"), "n3"), "--max-backups=2", "the fleet"),
            (location("orders", Some("orders-0"), "n3"), "--max-backups=3", "this database"),
            (location("orders", None, "n3"), "--max-backups=3", "this database"),
            (location("users", None, "n3"), "--max-backups=3", "this database"),
            (location("users", Some("users-0"), "n3"), "--max-backups=3", "this database"),
            (in_another_namespace, "--max-backups=3", ""),
            (location("other", None, "n1"), "--max-backups=3", "node n1"),
            (location("other", None, "n1"), "--max-backups-per-node=2", ""),
        ] {
            let limit = wanted.reached_limit(&running, &config(&[flag]));
            assert_eq!(limit.is_none(), expected.is_empty(), "{wanted:?} with {flag}: {limit:?}");
            assert!(limit.is_none_or(|limit| limit.to_string().contains(expected)), "{wanted:?} with {flag}");
        }
    }

    #[test]
    fn an_admitted_attempt_counts_until_the_watch_shows_that_it_is_over() {
        for (watched_status, expected) in [
            (json!(null), Some(ReachedLimit::Database)),
            (json!({"attempts": 0, "node": "n1"}), Some(ReachedLimit::Database)),
            (json!({"attempts": 1, "node": "n1", "jobName": "job"}), Some(ReachedLimit::Database)),
            (json!({"attempts": 1, "node": "n1"}), None),
            (json!({"attempts": 0, "phase": "Failed"}), None),
        ] {
            let (store, mut writer) = reflector::store();
            let admission = BackupAdmission::default();
            admission.add_store(store);
            let first = backup("first", json!({}));
            assert_eq!(admission.admit(&first, "n1", &config(&[])), Ok(()));

            let watched = backup("first", json!({"status": watched_status}));
            writer.apply_watcher_event(&watcher::Event::Apply(DeserializeGuard(Ok(watched))));
            let second = backup("second", json!({}));
            assert_eq!(admission.reached_limit(&second, "n1", &config(&[])), expected, "{watched_status}");
            assert_eq!(admission.admit(&first, "n1", &config(&[])), Ok(()), "a backup never waits for itself");
        }
    }
}
