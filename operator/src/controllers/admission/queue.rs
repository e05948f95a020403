//! The order in which waiting backups get the room that comes free: namespaces in turn, and in each the oldest first.
//!
//! A waiting backup asks again every few seconds, and that alone keeps its place. So one that is deleted or stuck soon
//! holds nobody up, and a new leader has the whole queue after one round.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::ResourceExt;
use tiptoe_crds::backup::Backup;

use super::limits::{BackupLocation, ReachedLimit};
use crate::reporting::clock;
use crate::settings::config::OperatorConfig;

const MAX_SILENCE: Duration = Duration::from_secs(15);
/// A namespace that has started no backup for this long is forgotten, which puts it first.
const TURN_MEMORY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct BackupQueue {
    waiting_by_uid: HashMap<String, WaitingBackup>,
    last_turn_by_namespace: HashMap<Option<String>, Instant>,
}

struct WaitingBackup {
    location: BackupLocation,
    created_at: Timestamp,
    asked_at: Instant,
}

impl BackupQueue {
    /// Gives the backup a place, and says what keeps it from starting at `location` beside those that are `running`.
    pub fn ask(
        &mut self,
        backup: &Backup,
        location: &BackupLocation,
        running: Vec<BackupLocation>,
        config: &OperatorConfig,
    ) -> Option<ReachedLimit> {
        let uid = backup.uid().unwrap_or_default();
        let waiting = WaitingBackup {
            location: location.clone(),
            created_at: clock::created_at(backup),
            asked_at: Instant::now(),
        };
        self.waiting_by_uid.insert(uid.clone(), waiting);
        self.waiting_by_uid.retain(|_, waiting| waiting.asked_at.elapsed() < MAX_SILENCE);
        if let Some(limit) = location.reached_limit(&running, config) {
            return Some(limit);
        }

        let ahead = self.in_order(&running, config).into_iter().take_while(|(other_uid, _)| **other_uid != uid);
        let mut taken = running;
        for (_, other) in ahead {
            if other.location.reached_limit(&taken, config).is_none() {
                taken.push(other.location.clone());
            }
        }
        location.reached_limit(&taken, config).map(|_| ReachedLimit::Turn)
    }

    /// Takes a backup that has been let in out of the queue. Its namespace has had its turn.
    pub fn serve(&mut self, backup: &Backup) {
        self.waiting_by_uid.remove(&backup.uid().unwrap_or_default());
        self.last_turn_by_namespace.retain(|_, last_turn| last_turn.elapsed() < TURN_MEMORY);
        self.last_turn_by_namespace.insert(backup.namespace(), Instant::now());
    }

    /// Sorts those that could start now: by how many their namespace has running or ahead of them, then by how long ago
    /// that namespace had its turn, and then by age.
    fn in_order(&self, running: &[BackupLocation], config: &OperatorConfig) -> Vec<(&String, &WaitingBackup)> {
        let mut startable: Vec<_> = self.waiting_by_uid.iter().collect();
        startable.retain(|(_, waiting)| waiting.location.reached_limit(running, config).is_none());
        startable.sort_by_key(|&(uid, waiting)| (waiting.created_at, uid));

        let mut counts: HashMap<_, usize> = HashMap::new();
        for location in running {
            *counts.entry(&location.namespace).or_default() += 1;
        }
        let mut ranked = Vec::new();
        for (uid, waiting) in startable {
            let namespace = &waiting.location.namespace;
            let count = counts.entry(namespace).or_default();
            *count += 1;
            ranked.push(((*count, self.last_turn_by_namespace.get(namespace)), (uid, waiting)));
        }
        // The sort is stable, so age decides between equal ranks.
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, backup)| backup).collect()
    }
}
