//! Which clusters have been replaced by others, as by `pg_upgrade`, which gives a database a new system identifier.
//!
//! A new identifier is as often an empty database on a replaced disk. So only a backup for which someone has
//! acknowledged the new cluster records a replacement, and every later backup of it carries that record on.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::ClusterId;

/// In a manifest: a cluster whose place the backup's own has taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replaced {
    pub cluster: ClusterId,
    /// The record is void if that cluster has a backup that finished later, since it then lives on.
    pub at: Timestamp,
}

/// What the user has said about the cluster that is being backed up.
#[derive(Clone, Debug, Default)]
pub struct Acknowledgement {
    /// The identifiers that may be found there, the one that used to be there first.
    pub expected: Vec<ClusterId>,
    /// Those that live on elsewhere.
    pub beside: Vec<ClusterId>,
}

/// By each replaced cluster, the one that took its place last.
pub struct Succession(BTreeMap<ClusterId, Successor>);

struct Successor {
    cluster: ClusterId,
    since: Timestamp,
}

fn stands(record: &Replaced, manifests: &[Manifest]) -> bool {
    !manifests.iter().any(|manifest| manifest.cluster == record.cluster && manifest.finished_at > record.at)
}

impl Succession {
    /// `manifests` come oldest first, and include those of every cluster that one of them replaces.
    pub fn of(manifests: &[Manifest]) -> Self {
        let mut successors = BTreeMap::new();
        for manifest in manifests {
            for record in manifest.replaces.iter().filter(|record| stands(record, manifests)) {
                let successor = Successor { cluster: manifest.cluster.clone(), since: record.at };
                successors.insert(record.cluster.clone(), successor);
            }
        }
        Self(successors)
    }

    /// Forgets the replacements of the clusters that fail the test.
    pub fn retain(&mut self, test: impl Fn(&ClusterId) -> bool) {
        self.0.retain(|replaced, _| test(replaced));
    }

    pub fn is_replaced(&self, cluster: &ClusterId) -> bool {
        self.0.contains_key(cluster)
    }

    /// The cluster that stands for this one today, which may be itself.
    pub fn heir_of<'a>(&'a self, cluster: &'a ClusterId) -> &'a ClusterId {
        let line = std::iter::successors(Some(cluster), |cluster| Some(&self.0.get(cluster)?.cluster));
        // Records that form a circle must not hang a prune.
        line.take(self.0.len() + 1).last().unwrap_or(cluster)
    }

    /// All that `heir` stands for, but for itself.
    pub fn replaced_by(&self, heir: &ClusterId) -> Vec<Replaced> {
        let replaced = self.0.iter().filter(|(cluster, _)| *cluster != heir && self.heir_of(cluster) == heir);
        replaced.map(|(cluster, successor)| Replaced { cluster: cluster.clone(), at: successor.since }).collect()
    }
}

/// What the new backup `own` is to record. `manifests` are the repository's other ones, oldest first.
pub fn records_for(own: &Manifest, acknowledgement: &Acknowledgement, manifests: &[Manifest]) -> Vec<Replaced> {
    let succession = Succession::of(manifests);
    let mut records = succession.replaced_by(&own.cluster);
    if let Some(predecessor) = newly_replaced(own, acknowledgement, manifests, &succession) {
        // After an upgrade was rolled back, the old cluster has backups from before its successor's.
        let has_returned = succession.heir_of(&own.cluster) == predecessor;
        let first = manifests.iter().find(|manifest| manifest.cluster == own.cluster).filter(|_| !has_returned);
        let record = Replaced { cluster: predecessor.clone(), at: first.unwrap_or(own).finished_at };
        if stands(&record, manifests) {
            records.extend(succession.replaced_by(predecessor).into_iter().chain([record]));
        }
    }
    records.retain(|record| record.cluster != own.cluster && !acknowledgement.beside.contains(&record.cluster));
    records
}

/// That is the cluster that was expected first, or else the only other one, if its major version is lower.
fn newly_replaced<'a>(
    own: &Manifest,
    Acknowledgement { expected, beside }: &Acknowledgement,
    manifests: &'a [Manifest],
    succession: &Succession,
) -> Option<&'a ClusterId> {
    let major_version = own.postgres.as_ref().filter(|_| expected.contains(&own.cluster))?.major_version;
    let is_candidate = |other: &&Manifest| {
        other.cluster != own.cluster
            && other.postgres.is_some()
            && !succession.is_replaced(&other.cluster)
            && !beside.contains(&other.cluster)
    };
    let candidates: Vec<_> = manifests.iter().filter(is_candidate).collect();
    let named = candidates.iter().find(|other| other.cluster == expected[0]);
    let is_alone = candidates.iter().map(|other| &other.cluster).collect::<BTreeSet<_>>().len() == 1;
    let is_older = |other: &&&Manifest| other.postgres.as_ref().is_some_and(|it| it.major_version < major_version);
    named.or(candidates.last().filter(|_| is_alone).filter(is_older)).map(|other| &other.cluster)
}
