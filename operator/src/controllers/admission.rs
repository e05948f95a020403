//! Which backups may run now: one for each database, a few on each node, and so many in the fleet.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use kube::ResourceExt;
use tiptoe_crds::backup::Backup;

use super::backup::Backups;
use crate::settings::config::Config;

/// The watch has shown a Job's start by then, or it never started.
const WATCH_LAG: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub node: String,
    /// The namespace, the policy, and the target where the policy has several.
    pub database: (Option<String>, String, Option<String>),
}

impl Place {
    pub fn of(backup: &Backup, node: &str) -> Self {
        Self {
            node: node.into(),
            database: (backup.namespace(), backup.spec.policy_ref.name.clone(), backup.spec.target.clone()),
        }
    }

    /// Why it must wait for those that are `running`.
    pub fn obstacle(&self, running: &[Self], config: &Config) -> Option<String> {
        let is_same_database = |other: &Self| {
            let ((namespace, policy, ours), theirs) = (&self.database, &other.database);
            (namespace, policy) == (&theirs.0, &theirs.1) && (ours.is_none() || theirs.2.is_none() || *ours == theirs.2)
        };
        match () {
            () if running.iter().any(is_same_database) => Some("another backup of this database is running".into()),
            () if running.iter().filter(|it| it.node == self.node).count() >= config.max_backups_per_node => {
                Some(format!("node {} is running as many backups as it may", self.node))
            }
            () if running.len() >= config.max_backups => Some("the fleet is running as many backups as it may".into()),
            () => None,
        }
    }
}

#[derive(Default)]
pub struct Admission(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    stores: Vec<Backups>,
    /// By UID: attempts that were let in, and that the watch may not show yet.
    admitted: HashMap<String, (i32, Place, Instant)>,
}

impl Admission {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().expect("no panic holds this lock")
    }

    pub fn watch(&self, backups: Backups) {
        self.ledger().stores.push(backups);
    }

    pub async fn wait_until_ready(&self) {
        let stores = self.ledger().stores.clone();
        futures::future::join_all(stores.iter().map(Backups::wait_until_ready)).await;
    }

    /// Why `backup` must wait. If it need not and there is an `attempt`, that counts as running from now on.
    pub fn ask(&self, backup: &Backup, node: &str, attempt: Option<i32>, config: &Config) -> Option<String> {
        let (Ledger { stores, admitted }, uid) = (&mut *self.ledger(), backup.uid().unwrap_or_default());
        admitted.retain(|other, (.., since)| *other != uid && since.elapsed() < WATCH_LAG);
        let mut running = Vec::new();
        for guarded in stores.iter().flat_map(Backups::state) {
            let Ok(other @ Backup { metadata, status: Some(status), .. }) = &guarded.0 else { continue };
            let Some(other_uid) = metadata.uid.as_ref().filter(|other| **other != uid) else { continue };
            if admitted
                .get(other_uid)
                .is_some_and(|(attempt, ..)| *attempt <= status.attempts || status.phase.is_final())
            {
                admitted.remove(other_uid);
            }
            running.extend(status.job_name.as_ref().and(status.node.as_ref()).map(|node| Place::of(other, node)));
        }
        running.extend(admitted.values().map(|(_, place, _)| place.clone()));
        let place = Place::of(backup, node);
        let obstacle = place.obstacle(&running, config);
        admitted.extend(attempt.filter(|_| obstacle.is_none()).map(|attempt| (uid, (attempt, place, Instant::now()))));
        obstacle
    }
}
