//! A directory, a bucket, and what each backup should restore to.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tiptoe_api::event::{Stage, Warning};
use tiptoe_api::plan::{self, IoMode, Machine, Plan, Settings};

use super::store::{Bucket, Connection, Sudden};
use crate::backup::basis::parent::Wanted;
use crate::backup::governor::Budget;
use crate::backup::governor::pace::Pace;
use crate::host::cpu::hold::CpuHold;
use crate::host::cpu::share::CpuShare;
use crate::postgres::client::session::Checkpoint;
use crate::recovery::plan::Recovery;
use crate::reporting::error::Result;
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::format::codec::Codec;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::BackupId;
use crate::repository::keys::user_key::{UserKey, UserKeys};
use crate::retention::rules::Rules;
use crate::retention::{self, Selection};
use crate::source::{Address, Mode, Source};
use crate::{backup, restore};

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

pub fn files_under(dir: &Path, name: &Path) -> Files {
    let path = dir.join(name);
    if !path.is_dir() {
        return [(name.to_owned(), fs::read(path).unwrap())].into();
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files_under(dir, &name.join(entry.unwrap().file_name()))).collect()
}

pub fn backup_request(id: BackupId, cpu: &CpuShare) -> backup::Request<'_> {
    let machine = Machine { vcpus: 2, memory_bytes: 64 << 30, ..Machine::default() };
    // Packs are far smaller than real ones, so that a crash finds some stored and some not.
    let plan = Plan { part_size_bytes: 256 << 10, ..plan::plan(&machine, &Settings::default()).unwrap() };
    backup::Request {
        id,
        wanted: Wanted::Auto,
        acknowledgement: Default::default(),
        full_every: Duration::from_secs(86_400),
        max_incrementals: None,
        checkpoint: Checkpoint::Fast,
        codec: Codec::Lz4,
        io_mode: IoMode::Buffered,
        pace: Pace::new(CpuHold::default(), None),
        max_upload_bytes_per_second: None,
        cpu,
        budget: Budget { latency_percent: 20, floor_percent: 100 },
        plan,
        warnings: Vec::new(),
    }
}

impl World {
    pub fn new(encrypted: bool) -> Arc<Self> {
        let keys = UserKeys { current: encrypted.then(|| UserKey::parse(&[7; 32]).unwrap()), previous: None };
        let (bucket, expected, backups) = Default::default();
        let world = Self { bucket, expected, keys, dir: tempfile::tempdir().unwrap(), backups };
        fs::create_dir(world.source()).and_then(|()| fs::write(world.source().join("constant"), "x")).unwrap();
        Arc::new(world)
    }

    pub fn source(&self) -> PathBuf {
        self.dir.path().join("source")
    }

    pub fn open(&self, sudden: Option<(usize, Sudden)>) -> Result<Repository> {
        Repository::open(Arc::new(Connection::new(&self.bucket, sudden)), self.keys.clone())
    }

    pub fn let_leases_expire(&self) {
        self.bucket.lock().unwrap().ahead += Duration::from_secs(3600);
    }

    pub fn back_up(&self, repository: &Repository, wanted: Wanted, codec: Codec) -> Result<Manifest> {
        let id: BackupId = self.backups.fetch_add(1, Relaxed).to_string().parse().unwrap();
        self.expected.lock().unwrap().insert(id.clone(), files_under(&self.source(), "".as_ref()));
        let (source, _) = Source::open(&Address { path: Some(self.source()), root: "/".into(), mode: Mode::Offline })?;
        let cpu = CpuShare::default();
        let request = backup::Request { wanted, codec, ..backup_request(id, &cpu) };
        backup::take(&source, None, repository, &request, &Silent)
    }

    pub fn prune(&self, repository: &Repository, last: u32) -> Result<()> {
        retention::prune(repository, None, &Selection::Rules(Rules { last: Some(last), ..Rules::default() }), false)
            .map(drop)
    }

    /// A delta restore starts from whatever the last one left.
    pub fn assert_restores(&self, repository: &Repository, manifest: &Manifest, delta: bool) -> Result<()> {
        let target = self.dir.path().join("target");
        if !delta {
            fs::remove_dir_all(&target).ok();
        }
        let request = restore::Request { target, downloads: 2, delta, ..restore::Request::default() };
        restore::restore(repository, &Recovery { manifest, replay: None }, &[], &request, &Silent)?;
        let is_right = files_under(&request.target, "".as_ref()) == self.expected.lock().unwrap()[&manifest.id];
        assert!(is_right, "backup {} restored to other bytes", manifest.id);
        Ok(())
    }
}
