//! Describing a backup whose contents are stored, in its manifest: the small document that names all that a restore
//! needs. Nothing here writes to the repository.
//!
//! A run is the objects that one attempt uploads. A layer is one backup's index of files; an incremental's manifest
//! lists those of its parent, the backup that it builds on, and then its own. The basis is what
//! was decided before any file was read: the parent, the keys, and the unfinished attempts whose pages may be reused.

use std::time::Instant;

use tiptoe_api::event::{Impact, Method, Warning};

use super::basis::{BackupBasis, BackupKind};
use super::files::copy::CopiedFiles;
use super::files::measure::{SourceSize, measure_source};
use super::online::{ChangeDetection, OnlineOutcome};
use super::request::BackupRequest;
use crate::host::cpu::hold;
use crate::host::machine;
use crate::repository::Repository;
use crate::repository::format::manifest::{ClusterDetails, FileSet, Manifest, OnlineDetails, ParentRef, Tablespace};
use crate::source::Source;

/// All that a backup has stored before its manifest.
pub struct StoredContents {
    pub files: CopiedFiles,
    /// This is `None` for a stopped cluster or plain files.
    pub online: Option<OnlineOutcome>,
}

impl StoredContents {
    /// How the pages that differ from the parent's were found.
    fn change_detection(&self) -> ChangeDetection {
        match &self.online {
            Some(online) => online.change_detection.clone(),
            None => ChangeDetection::Scan { reason: "no server is running".into() },
        }
    }
}

/// What was known of a backup before its contents were stored.
pub struct ManifestBuilder<'a> {
    pub source: &'a Source,
    pub repository: &'a Repository,
    pub request: &'a BackupRequest<'a>,
    pub basis: &'a BackupBasis,
    pub size_before: SourceSize,
    pub started: Instant,
}

impl ManifestBuilder<'_> {
    /// Makes the manifest. Its `sequence` and `replaces` depend on the other backups, and are left for the commit.
    pub fn build(&self, contents: StoredContents, tablespaces: Vec<Tablespace>, warnings: Vec<Warning>) -> Manifest {
        let impact = self.measure_impact(&contents);
        let change_detection = contents.change_detection();
        let StoredContents { files, online } = contents;
        // The times of an online backup are by the database's clock, as recovery targets are.
        let finished_at = match &online {
            Some(online) => online.server_clock.now(),
            None => self.repository.now(),
        };
        Manifest {
            format: self.basis.format,
            id: self.request.id.clone(),
            parent: self.describe_parent(&change_detection),
            type_reason: self.type_reason(&change_detection),
            cluster: self.source.cluster_id(),
            replaces: Vec::new(),
            sequence: 0,
            started_at: finished_at - self.started.elapsed(),
            finished_at,
            source_path: self.source.dir.path().to_string_lossy().into_owned(),
            postgres: self.describe_cluster(&files, tablespaces, online.map(|online| online.manifest_section)),
            fingerprint_key: self.basis.fingerprint_key.clone(),
            data: self.data_file_set(&files),
            read_bytes: files.totals.read_bytes,
            stored_bytes: self.basis.data_run.to_ref().bytes + self.basis.wal_run.to_ref().bytes,
            resumed_bytes: files.totals.resumed_bytes_by_run.values().sum(),
            plan: self.request.plan.clone().into(),
            impact: impact.into(),
            corruption: files.corruption,
            warnings: warnings.into_iter().map(Into::into).collect(),
        }
    }

    /// Finds what the backup has cost the machine and the database. This walks the source once more.
    ///
    /// A probe is a trivial query whose latency was timed. The yielded time is how long the average reader paused for
    /// the database's sake.
    fn measure_impact(&self, contents: &StoredContents) -> Impact {
        let files = &contents.files;
        let readers = self.request.plan.readers;
        // A report is no reason to lose a backup, so a failure to measure is ignored.
        let size_after = measure_source(self.source, readers).ok();
        let latencies = contents.online.as_ref().map(|online| online.probe_latencies).unwrap_or_default();
        Impact {
            bytes_per_second: (files.totals.read_bytes as f64 / files.elapsed.as_secs_f64()) as u64,
            cached_bytes_before: self.size_before.cached_bytes,
            cached_bytes_after: size_after.and_then(|size| size.cached_bytes),
            cpu_millis: (hold::own_cpu_seconds() * 1000.0) as u64,
            peak_memory_bytes: machine::peak_memory_bytes(),
            probe_before: latencies.without_backup,
            probe_during: latencies.with_backup,
            yielded_millis: (self.request.pace.total_yielded() / readers).as_millis() as u64,
        }
    }

    /// This is `None` for a full backup.
    fn describe_parent(&self, change_detection: &ChangeDetection) -> Option<ParentRef> {
        let parent = self.basis.parent()?;
        let method = match change_detection {
            ChangeDetection::Summaries => Method::Summaries,
            ChangeDetection::Scan { .. } => Method::Scan,
        };
        Some(ParentRef { id: parent.id.clone(), method: method.into(), full_started_at: parent.full_started_at() })
    }

    /// Tells people why the backup is full, or how an incremental found its pages.
    fn type_reason(&self, change_detection: &ChangeDetection) -> String {
        if let BackupKind::Full { reason } = &self.basis.kind {
            return reason.clone();
        }
        match change_detection {
            ChangeDetection::Summaries => "WAL summaries named the pages to read".to_owned(),
            ChangeDetection::Scan { reason } => format!("every page was compared, since {reason}"),
        }
    }

    /// This is `None` for plain files.
    fn describe_cluster(
        &self,
        files: &CopiedFiles,
        tablespaces: Vec<Tablespace>,
        online: Option<OnlineDetails>,
    ) -> Option<ClusterDetails> {
        let cluster = self.source.cluster.as_ref()?;
        Some(ClusterDetails {
            major_version: cluster.major_version,
            page_checksums: cluster.control.page_checksums,
            wal_segment_bytes: cluster.control.wal_segment_bytes,
            tablespaces,
            tablespace_bytes: files.totals.bytes_by_tablespace.clone().into_iter().collect(),
            online,
        })
    }

    /// Lists the runs and the layers that hold the source's files. The run of an unfinished attempt is listed only
    /// if some of its pages were reused.
    fn data_file_set(&self, files: &CopiedFiles) -> FileSet {
        let was_reused = |run_position| files.totals.resumed_bytes_by_run.contains_key(&run_position);
        let runs = self.basis.data_runs(was_reused);
        let mut layers = self.basis.parent().map(|parent| parent.data.layers.clone()).unwrap_or_default();
        layers.push(files.index);
        FileSet { runs, layers }
    }
}
