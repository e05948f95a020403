//! Keeping track of the runs that no manifest names yet.
//!
//! A *run* is the objects of one attempt at a backup. It announces itself before it stores any data, and the
//! announcement goes when a backup is committed. So an announcement that stays leads to data that can be reused.

use std::cmp::Reverse;

use crate::concurrency::pipeline;
use crate::reporting::error::Result;
use crate::repository::backups::writing::run::Run;
use crate::repository::format::Format;
use crate::repository::format::encoding::fingerprint::FingerprintKey;
use crate::repository::format::names::{self, ANNOUNCEMENTS_PREFIX, ClusterId, RunId, RunName};
use crate::repository::format::run::RunAnnouncement;
use crate::repository::{REQUESTS_AT_ONCE, Repository};

impl Repository {
    /// Stores the announcement of `run`, which backs up the directory at `source_path`.
    pub fn announce(
        &self,
        run: &Run,
        format: Format,
        fingerprint_key: &FingerprintKey,
        source_path: &str,
    ) -> Result<()> {
        let announcement = RunAnnouncement {
            format,
            id: run.id.clone(),
            data_key: run.data_key.clone(),
            fingerprint_key: fingerprint_key.clone(),
            source_path: source_path.to_owned(),
            started_at: self.now(),
        };
        self.put_document(&names::announcement_key(&run.cluster, &run.id), format, &announcement)
    }

    pub fn remove_announcement(&self, cluster: &ClusterId, run: &RunId) -> Result<()> {
        self.store.delete(&names::announcement_key(cluster, run))
    }

    /// Lists the announced runs of one cluster, or of all. It reads no announcement.
    pub fn find_announced_runs(&self, cluster: Option<&ClusterId>) -> Result<Vec<RunName>> {
        let objects = self.store.list(ANNOUNCEMENTS_PREFIX)?;
        let matching = objects
            .iter()
            .filter_map(|object| names::parse_announcement_key(&object.key))
            .filter(|run| cluster.is_none_or(|cluster| *cluster == run.cluster));
        Ok(matching.collect())
    }

    /// Loads a cluster's announcements, newest first.
    pub fn load_announcements(&self, cluster: &ClusterId) -> Result<Vec<RunAnnouncement>> {
        let runs = self.find_announced_runs(Some(cluster))?;
        let load = |run: &RunName| self.get_document::<RunAnnouncement>(&names::announcement_key(cluster, &run.id));
        let mut announcements = Vec::new();
        for outcome in pipeline::map(&runs, REQUESTS_AT_ONCE, load) {
            // A run whose announcement cannot be read is not worth resuming from.
            if let Ok(Some(announcement)) = outcome {
                announcements.push(announcement);
            }
        }
        announcements.sort_by_key(|announcement| Reverse(announcement.started_at));
        Ok(announcements)
    }
}
