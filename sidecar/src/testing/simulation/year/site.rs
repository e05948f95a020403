//! A database, a bucket and a virtual clock, and the real backups and prunes between them.

use std::fs;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;

use super::database::{SEGMENT_BYTES, SimulatedDatabase};
use crate::backup;
use crate::host::cpu::share::CpuShare;
use crate::postgres::lsn::{Lsn, WalRange};
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::backups::succession::ClusterAcknowledgement;
use crate::repository::format::manifest::{Manifest, OnlineDetails};
use crate::repository::keys::user_key::UserKeys;
use crate::source::{OpenedSource, SourceAddress, SourceMode};
use crate::testing::simulation::store::{Bucket, Fate, Interruption, SimulatedStore};
use crate::testing::simulation::world::{Silent, backup_request};

pub const DAY: Duration = Duration::from_secs(86_400);
pub const FULL_EVERY: Duration = Duration::from_secs(20 * 86_400);
pub const DATA_FILE: &str = "base/data";

pub struct Site {
    pub bucket: Arc<Mutex<Bucket>>,
    pub database: Arc<Mutex<SimulatedDatabase>>,
    /// These are the databases that upgrades have replaced, oldest first.
    pub retired: Vec<SimulatedDatabase>,
    pub keys: UserKeys,
    dir: tempfile::TempDir,
    backups: u32,
}

/// Its first page says which backup it is of. The second never changes, so every incremental needs its full backup.
pub fn data_file(backup_end: Lsn) -> Vec<u8> {
    [backup_end.0.to_le_bytes().repeat(1024), vec![7; 8192]].concat()
}

impl Site {
    pub fn new(keys: UserKeys) -> Self {
        let bucket = Bucket { virtual_time: Some("2026-01-01T00:00:00Z".parse().unwrap()), ..Bucket::default() };
        let dir = tempfile::tempdir().unwrap();
        ["base", "global", "pg_tblspc"].iter().for_each(|name| fs::create_dir(dir.path().join(name)).unwrap());
        let database = Arc::new(Mutex::new(SimulatedDatabase::new(1, 14)));
        Self { bucket: Arc::new(Mutex::new(bucket)), database, retired: Vec::new(), keys, dir, backups: 0 }
    }

    pub fn bucket(&self) -> MutexGuard<'_, Bucket> {
        self.bucket.lock().unwrap()
    }

    pub fn database(&self) -> MutexGuard<'_, SimulatedDatabase> {
        self.database.lock().unwrap()
    }

    pub fn now(&self) -> Timestamp {
        self.bucket().now()
    }

    /// Moves the clock on, and returns the new time.
    pub fn pass(&self, time: Duration) -> Timestamp {
        *self.bucket().virtual_time.as_mut().unwrap() += time;
        self.now()
    }

    /// Opens the repository as a new process, which dies after that many steps on the store.
    pub fn open(&self, steps_to_live: Option<usize>) -> Result<Repository> {
        let crash = steps_to_live.map(|after_steps| Interruption { after_steps, happen: Box::new(|| Fate::Dies) });
        self.open_with(crash)
    }

    pub fn open_with(&self, interruption: Option<Interruption>) -> Result<Repository> {
        let mut repository =
            Repository::open(Arc::new(SimulatedStore::new(&self.bucket, interruption)), self.keys.clone())?;
        repository.lock = self.bucket().history.as_ref().map(|history| history.settings);
        let bucket = self.bucket.clone();
        repository.clock = Arc::new(move || bucket.lock().unwrap().now());
        Ok(repository)
    }

    /// The files are really backed up. What a server would add to the manifest is filled in.
    pub fn back_up(&mut self, steps_to_live: Option<usize>) -> Result<Manifest> {
        let started_at = self.now();
        let finished_at = self.pass(Duration::from_secs(60));
        let mut database = self.database.lock().unwrap();
        database.switch_segment();
        let start = database.position;
        database.write_filler(100);
        let history = database.history.clone();
        let end = database.position;
        database.switch_segment();
        for (path, contents) in [
            ("PG_VERSION", database.major_version.to_string().into_bytes()),
            ("global/pg_control", database.control_file()),
            (DATA_FILE, data_file(end)),
        ] {
            fs::write(self.dir.path().join(path), contents).unwrap();
        }
        let expected = self.retired.last().into_iter().chain([&*database]).map(SimulatedDatabase::cluster).collect();
        drop(database);

        self.backups += 1;
        let OpenedSource { source, .. } = OpenedSource::open(&SourceAddress {
            path: Some(self.dir.path().into()),
            root: "/".into(),
            mode: SourceMode::Offline,
        })?;
        let cpu = CpuShare::default();
        let request = backup::BackupRequest {
            full_every: FULL_EVERY,
            acknowledgement: ClusterAcknowledgement { expected, beside: Vec::new() },
            ..backup_request(self.backups.to_string().parse().unwrap(), &cpu)
        };
        let as_online = |manifest: &mut Manifest| {
            manifest.started_at = started_at;
            manifest.finished_at = finished_at;
            let postgres = manifest.postgres.as_mut().unwrap();
            assert_eq!(postgres.wal_segment_bytes, SEGMENT_BYTES);
            postgres.online = Some(OnlineDetails {
                standby: false,
                postmaster_started_at: started_at,
                wal_ranges: vec![WalRange { timeline: history.timeline, start, end }],
                history,
                last_record: None,
                wal: manifest.data.clone(),
                control: manifest.data.clone(),
                configuration: Vec::new(),
                last_summary: None,
            });
        };
        let repository = self.open(steps_to_live)?;
        let attempt = backup::BackupAttempt::start(&source, None, &repository, &request, &Silent)?;
        let committed = attempt.store(None).and_then(|mut manifest| {
            as_online(&mut manifest);
            attempt.commit(manifest)
        });
        attempt.end(committed)
    }
}
