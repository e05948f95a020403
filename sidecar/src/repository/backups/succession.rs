//! Which clusters have been replaced by others, as by `pg_upgrade`, which gives a database a new system identifier.
//!
//! A new identifier is as often an empty database on a replaced disk. So only a backup for which someone has
//! acknowledged the new cluster records a replacement in its manifest, and every later backup of that cluster carries
//! the record on.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::repository::format::manifest::{Manifest, ReplacedCluster};
use crate::repository::format::names::ClusterId;

/// What the user has said about the cluster that is being backed up.
#[derive(Clone, Debug, Default)]
pub struct ClusterAcknowledgement {
    /// The clusters that may be found in the data directory. The one that used to be there comes first.
    pub expected: Vec<ClusterId>,
    /// The clusters that live on elsewhere, and so are not replaced.
    pub beside: Vec<ClusterId>,
}

/// The replacements that a repository's manifests record.
pub struct Succession {
    /// For each replaced cluster, this has the one that took its place last.
    successors: BTreeMap<ClusterId, Successor>,
}

struct Successor {
    cluster: ClusterId,
    since: Timestamp,
}

impl Succession {
    /// `manifests` must come oldest first, and include those of every cluster that one of them replaces.
    pub fn from_manifests(manifests: &[Manifest]) -> Self {
        let mut successors = BTreeMap::new();
        for manifest in manifests {
            for replaced in &manifest.replaces {
                if !is_void(replaced, manifests) {
                    let successor = Successor { cluster: manifest.cluster.clone(), since: replaced.at };
                    successors.insert(replaced.cluster.clone(), successor);
                }
            }
        }
        Self { successors }
    }

    /// Forgets that a cluster was replaced, unless `is_kept` says to remember it.
    pub fn retain(&mut self, is_kept: impl Fn(&ClusterId) -> bool) {
        self.successors.retain(|replaced, _| is_kept(replaced));
    }

    pub fn is_replaced(&self, cluster: &ClusterId) -> bool {
        self.successors.contains_key(cluster)
    }

    /// Follows the replacements of `cluster` to their end. Returns `cluster` itself if nothing has replaced it.
    pub fn current_cluster<'a>(&'a self, cluster: &'a ClusterId) -> &'a ClusterId {
        let mut current = cluster;
        // The steps are bounded, since records that form a circle must not hang a prune.
        for _ in 0..self.successors.len() {
            let Some(successor) = self.successors.get(current) else {
                break;
            };
            current = &successor.cluster;
        }
        current
    }

    /// Returns all the other clusters that `current` has replaced, directly or through others.
    pub fn replaced_by(&self, current: &ClusterId) -> Vec<ReplacedCluster> {
        let mut replaced = Vec::new();
        for (cluster, successor) in &self.successors {
            if cluster != current && self.current_cluster(cluster) == current {
                replaced.push(ReplacedCluster { cluster: cluster.clone(), at: successor.since });
            }
        }
        replaced
    }
}

/// A record is void if the cluster that it calls replaced was backed up afterwards, and so lives on.
fn is_void(replaced: &ReplacedCluster, manifests: &[Manifest]) -> bool {
    manifests.iter().any(|manifest| manifest.cluster == replaced.cluster && manifest.finished_at > replaced.at)
}

/// Returns what the manifest of `new_backup` is to record. `others` are the repository's other manifests, oldest first.
pub fn replacements_to_record(
    new_backup: &Manifest,
    acknowledgement: &ClusterAcknowledgement,
    others: &[Manifest],
) -> Vec<ReplacedCluster> {
    let succession = Succession::from_manifests(others);
    let mut records = succession.replaced_by(&new_backup.cluster);
    if let Some(predecessor) = find_predecessor(new_backup, acknowledgement, others, &succession) {
        // After an upgrade was rolled back, the old cluster has backups from before its successor's. They do not tell
        // when it came back.
        let is_rollback = succession.current_cluster(&new_backup.cluster) == predecessor;
        let first_backup = if is_rollback {
            new_backup
        } else {
            others.iter().find(|other| other.cluster == new_backup.cluster).unwrap_or(new_backup)
        };
        let record = ReplacedCluster { cluster: predecessor.clone(), at: first_backup.finished_at };
        if !is_void(&record, others) {
            records.extend(succession.replaced_by(predecessor));
            records.push(record);
        }
    }
    records.retain(|record| record.cluster != new_backup.cluster && !acknowledgement.beside.contains(&record.cluster));
    records
}

/// Finds the cluster that the new backup's cluster has just replaced, if the user has acknowledged the new one.
///
/// That is the cluster that was expected first, or else the only other one, if its major version is lower.
fn find_predecessor<'a>(
    new_backup: &Manifest,
    acknowledgement: &ClusterAcknowledgement,
    others: &'a [Manifest],
    succession: &Succession,
) -> Option<&'a ClusterId> {
    if !acknowledgement.expected.contains(&new_backup.cluster) {
        return None;
    }
    let new_major_version = new_backup.postgres.as_ref()?.major_version;
    let candidates: Vec<&Manifest> = others
        .iter()
        .filter(|other| other.cluster != new_backup.cluster && other.postgres.is_some())
        .filter(|other| !succession.is_replaced(&other.cluster) && !acknowledgement.beside.contains(&other.cluster))
        .collect();
    if let Some(named) = candidates.iter().find(|candidate| candidate.cluster == acknowledgement.expected[0]) {
        return Some(&named.cluster);
    }

    let candidate_clusters: BTreeSet<_> = candidates.iter().map(|candidate| &candidate.cluster).collect();
    if candidate_clusters.len() != 1 {
        return None;
    }
    let latest = candidates.last()?;
    let is_older_version = latest.postgres.as_ref()?.major_version < new_major_version;
    is_older_version.then_some(&latest.cluster)
}
