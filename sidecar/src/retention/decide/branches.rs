//! Which backups the start of a window rests on, once a failover has left some backups on a dead branch.
//!
//! The latest backup before a window may hold WAL that the promoted standby never had. Recovery along the new timeline
//! then starts from an earlier backup, which must stay for as long as that timeline has a moment in the window.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::rules::is_within;
use crate::postgres::on_disk::history::History;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::archive::heartbeat::StoredHeartbeat;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, ClusterId};

/// A backup or a heartbeat, which shows that a timeline was in use at that time.
struct SignOfLife {
    cluster: ClusterId,
    history: History,
    time: Timestamp,
}

#[derive(Default)]
pub struct Branches {
    signs: Vec<SignOfLife>,
}

impl Branches {
    pub fn find(repository: &Repository, manifests: &[Manifest]) -> Result<Self> {
        let mut signs = Vec::new();
        for manifest in manifests {
            let (cluster, time) = (manifest.cluster.clone(), manifest.finished_at);
            signs.extend(manifest.online().map(|online| SignOfLife { cluster, history: online.history.clone(), time }));
        }
        for cluster in signs.iter().map(|sign| sign.cluster.clone()).collect::<BTreeSet<_>>() {
            let archive = Archive { repository, cluster: &cluster };
            // The store's own time is enough here, so a heartbeat that cannot be read still counts.
            let mut last_heartbeats = BTreeMap::new();
            for heartbeat in archive.heartbeat_objects() {
                let StoredHeartbeat { history_id, object, .. } = heartbeat?;
                let last = last_heartbeats.entry(history_id).or_insert(object.modified);
                *last = object.modified.max(*last);
            }
            for (history, _) in archive.histories()? {
                if let Some(&time) = last_heartbeats.get(&history.id()) {
                    signs.push(SignOfLife { cluster: cluster.clone(), history, time });
                }
            }
        }
        Ok(Self { signs })
    }

    /// For each timeline that was in use within `window`, the latest of `backups` before the window that leads to it.
    /// `backups` come oldest first.
    pub fn bases(&self, backups: &[&Manifest], window: Duration, now: Timestamp) -> BTreeSet<BackupId> {
        let is_recent = |time: Timestamp| is_within(window, time, now);
        let base_of = |sign: &SignOfLife| {
            let leads_to_it = |backup: &Manifest| {
                let online = backup.online().filter(|_| backup.cluster == sign.cluster);
                online.is_some_and(|online| sign.history.passes(&online.history, online.end()))
            };
            let base = backups.iter().rfind(|backup| !is_recent(backup.finished_at) && leads_to_it(backup));
            base.map(|base| base.id.clone())
        };
        self.signs.iter().filter(|sign| is_recent(sign.time)).filter_map(base_of).collect()
    }
}
