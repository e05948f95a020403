//! Choosing the backups that a command means, from the cluster and the ID that the user may have given.
//!
//! It never guesses between unrelated clusters. But where one cluster has replaced all the others, as by `pg_upgrade`,
//! they are one database, and the user need not name a cluster.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::reporting::error::{Failure, Reason, Result, invalid_settings};
use crate::repository::Repository;
use crate::repository::backups::succession::Succession;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, BackupName, ClusterId};

impl Repository {
    /// Loads the manifest of the backup with that ID, or else of the latest.
    pub fn select_backup(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Manifest> {
        let names = self.find_of_one_cluster(cluster, id)?;
        let latest = self.all_manifests(&names)?.pop();
        latest.ok_or_else(|| self.no_backup(cluster, id))
    }

    /// Lists the backups that match: at least one, and all of one cluster. Where clusters have replaced each other,
    /// that is the current one.
    pub fn find_of_one_cluster(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Result<Vec<BackupName>> {
        self.find_of_cluster_at(cluster, id, Timestamp::MAX)
    }

    /// Lists the backups that match: at least one, and all of one cluster. Where clusters have replaced each other,
    /// that is the one that the database was at `time`, and [`Timestamp::MAX`] asks for the current one.
    pub fn find_of_cluster_at(
        &self,
        cluster: Option<&ClusterId>,
        id: Option<&BackupId>,
        time: Timestamp,
    ) -> Result<Vec<BackupName>> {
        let mut names = self.find_backups(cluster, id)?;
        if names.is_empty() {
            return Err(self.no_backup(cluster, id));
        }
        let clusters: BTreeSet<ClusterId> = names.iter().map(|name| name.cluster.clone()).collect();
        if clusters.len() == 1 {
            return Ok(names);
        }

        let manifests = self.all_manifests(&names)?;
        // An ID that several clusters have is ambiguous, however those clusters are related.
        if id.is_none()
            && let Some(chosen) = cluster_of_database_at(time, &clusters, &manifests)
        {
            names.retain(|name| name.cluster == chosen);
            return Ok(names);
        }
        Err(self.several_clusters(&clusters))
    }

    /// The failure for when no backup has this cluster and this ID.
    pub fn no_backup(&self, cluster: Option<&ClusterId>, id: Option<&BackupId>) -> Failure {
        let mut message = format!("{} holds no backup", self.location());
        if let Some(id) = id {
            message.push_str(&format!(" {id}"));
        }
        if let Some(cluster) = cluster {
            message.push_str(&format!(" of cluster {cluster}"));
        }
        let hint = "check the repository's address; `tiptoe list` shows what it holds";
        Failure::new(Reason::BackupNotFound, message, hint)
    }

    fn several_clusters(&self, clusters: &BTreeSet<ClusterId>) -> Failure {
        let clusters: Vec<String> = clusters.iter().map(ClusterId::to_string).collect();
        invalid_settings(
            format!("{} holds several clusters: {}", self.location(), clusters.join(", ")),
            "choose one with --cluster, or a backup by ID; see `tiptoe list`. If one has replaced another, as by \
             pg_upgrade, back it up once with --expect-cluster OLD --expect-cluster NEW",
        )
    }
}

/// Returns the cluster that the database was at `time`, or `None` if the `clusters` are not all one database.
/// `manifests` are theirs, oldest first.
fn cluster_of_database_at(
    time: Timestamp,
    clusters: &BTreeSet<ClusterId>,
    manifests: &[Manifest],
) -> Option<ClusterId> {
    let succession = Succession::from_manifests(manifests);
    let current_clusters: BTreeSet<_> = clusters.iter().map(|cluster| succession.current_cluster(cluster)).collect();
    if current_clusters.len() != 1 {
        return None;
    }
    if time == Timestamp::MAX {
        return current_clusters.first().copied().cloned();
    }
    let last_before_time = manifests.iter().rfind(|manifest| manifest.finished_at <= time);
    let nearest = last_before_time.or(manifests.first())?;
    Some(nearest.cluster.clone())
}
