//! The world of a simulation is a source directory, a bucket, and a record of what each backup should restore to.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tiptoe_api::event::{Stage, Warning};
use tiptoe_api::plan::{self, IoMode, Machine, Plan, Settings};

use super::store::{Bucket, Interruption, SimulatedStore};
use crate::backup;
use crate::backup::RequestedBackupType;
use crate::backup::governor::GovernorBudget;
use crate::backup::governor::pace::ReaderPace;
use crate::host::cpu::hold::CpuHold;
use crate::host::cpu::share::CpuShare;
use crate::postgres::client::session::CheckpointPace;
use crate::recovery::plan::Recovery;
use crate::reporting::error::Result;
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::format::encoding::codec::Codec;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::BackupId;
use crate::repository::keys::user_key::{UserKey, UserKeys};
use crate::restore::RunningRestore;
use crate::restore::failure::RestoreFailure;
use crate::restore::request::{RestoreMode, RestoreRequest};
use crate::retention::{self, PruneMode, PruneRequest, PruneSelection, RetentionRules};
use crate::source::{OpenedSource, SourceAddress, SourceMode};

/// An observer that ignores all that it is told.
pub struct Silent;

impl Observer for Silent {
    fn plan(&self, _: &Plan) {}
    fn stage(&self, _: Stage) {}
    fn total(&self, _: u64) {}
    fn advance(&self, _: u64) {}
    fn warn(&self, _: Warning) {}
}

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub struct World {
    pub bucket: Arc<Mutex<Bucket>>,
    pub expected: Mutex<BTreeMap<BackupId, Files>>,
    keys: UserKeys,
    dir: tempfile::TempDir,
    backups: AtomicU32,
}

/// Reads every file at or under `name` in `dir`. The paths in the result are relative to `dir`.
pub fn files_under(dir: &Path, name: &Path) -> Files {
    let path = dir.join(name);
    if !path.is_dir() {
        return [(name.to_owned(), fs::read(path).unwrap())].into();
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files_under(dir, &name.join(entry.unwrap().file_name()))).collect()
}

pub fn backup_request(id: BackupId, cpu: &CpuShare) -> backup::BackupRequest<'_> {
    let machine = Machine { vcpus: 2, memory_bytes: 64 << 30, ..Machine::default() };
    // Packs are far smaller than real ones, so that a crash finds some stored and some not.
    let plan = Plan { part_size_bytes: 256 << 10, ..plan::plan(&machine, &Settings::default()).unwrap() };
    backup::BackupRequest {
        verifies_pages: true,
        id,
        requested_type: RequestedBackupType::Auto,
        acknowledgement: Default::default(),
        full_every: Duration::from_secs(86_400),
        max_incrementals: None,
        checkpoint: CheckpointPace::Fast,
        codec: Codec::Lz4,
        transforms_pages: true,
        is_part_size_chosen: true,
        io_mode: IoMode::Buffered,
        pace: ReaderPace::new(CpuHold::default(), None),
        max_upload_bytes_per_second: None,
        cpu_share: cpu,
        slowdown_budget: GovernorBudget { latency_percent: 20, floor_percent: 100 },
        plan,
        warnings: Vec::new(),
    }
}

pub fn restore_without_lease(repository: &Repository, recovery: &Recovery, request: &RestoreRequest) -> Result<()> {
    let job = RunningRestore { repository, recovery, histories: &[], request, observer: &Silent };
    job.run_without_lease().map(drop).map_err(RestoreFailure::into_failure)
}

impl World {
    pub fn new(encrypted: bool) -> Arc<Self> {
        let keys = UserKeys { current: encrypted.then(|| UserKey::parse(&[7; 32]).unwrap()), previous: None };
        let world = Self {
            bucket: Arc::default(),
            expected: Mutex::default(),
            keys,
            dir: tempfile::tempdir().unwrap(),
            backups: AtomicU32::new(0),
        };
        fs::create_dir(world.source()).unwrap();
        fs::write(world.source().join("constant"), "x").unwrap();
        Arc::new(world)
    }

    pub fn source(&self) -> PathBuf {
        self.dir.path().join("source")
    }

    pub fn open(&self, interruption: Option<Interruption>) -> Result<Repository> {
        Repository::open(Arc::new(SimulatedStore::new(&self.bucket, interruption)), self.keys.clone())
    }

    pub fn let_leases_expire(&self) {
        self.bucket.lock().unwrap().ahead += Duration::from_secs(3600);
    }

    pub fn back_up(
        &self,
        repository: &Repository,
        requested_type: RequestedBackupType,
        codec: Codec,
    ) -> Result<Manifest> {
        let id: BackupId = self.backups.fetch_add(1, Relaxed).to_string().parse().unwrap();
        self.expected.lock().unwrap().insert(id.clone(), files_under(&self.source(), "".as_ref()));
        let OpenedSource { source, .. } = OpenedSource::open(&SourceAddress {
            path: Some(self.source()),
            root: "/".into(),
            mode: SourceMode::Offline,
        })?;
        let cpu = CpuShare::default();
        let request = backup::BackupRequest { requested_type, codec, ..backup_request(id, &cpu) };
        backup::take(&source, None, repository, &request, &Silent)
    }

    pub fn prune(&self, repository: &Repository, last: u32) -> Result<()> {
        let selection = &PruneSelection::Rules(RetentionRules { last: Some(last), ..RetentionRules::default() });
        retention::run_prune(repository, &PruneRequest { cluster: None, selection, mode: PruneMode::Delete }).map(drop)
    }

    /// A delta restore starts from whatever the last one left.
    pub fn assert_restores(&self, repository: &Repository, manifest: &Manifest, mode: RestoreMode) -> Result<()> {
        let target = self.dir.path().join("target");
        if matches!(mode, RestoreMode::Fresh) {
            fs::remove_dir_all(&target).ok();
        }
        let request = RestoreRequest { destination: target, downloads: 2, mode, ..RestoreRequest::default() };
        restore_without_lease(repository, &Recovery { manifest, replay: None }, &request)?;
        let is_right = files_under(&request.destination, "".as_ref()) == self.expected.lock().unwrap()[&manifest.id];
        assert!(is_right, "backup {} restored to other bytes", manifest.id);
        Ok(())
    }
}
