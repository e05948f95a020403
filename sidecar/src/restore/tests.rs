//! Which failed restores mark their backup as damaged. They run on a fixture that has an online backup and archived
//! WAL after it, copied into a bucket in memory.

use std::path::Path;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use super::RunningRestore;
use super::request::RestoreRequest;
use crate::recovery::plan::Recovery;
use crate::recovery::planning::own_archive::OwnArchive;
use crate::recovery::request::RecoveryTarget;
use crate::recovery::window;
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::format::manifest::{FileSet, Manifest};
use crate::repository::keys::user_key::{UserKey, UserKeys};
use crate::testing::simulation::store::{Bucket, SimulatedStore};
use crate::testing::simulation::world::{Silent, files_under};

/// What the bucket loses after the backup has been chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Loss {
    Nothing,
    ArchivedWal,
    PacksOfOwnWal,
    PacksOfData,
    IndexesOfData,
}

impl Loss {
    fn includes(self, key: &str, backup: &Manifest) -> bool {
        let is_of = |set: &FileSet| set.runs.iter().any(|run| key.contains(&run.id.to_string()));
        match self {
            Self::Nothing => false,
            Self::ArchivedWal => key.ends_with(".wal"),
            Self::PacksOfOwnWal => is_of(&backup.online().unwrap().wal) && key.ends_with(".pack"),
            Self::PacksOfData => is_of(&backup.data) && key.ends_with(".pack"),
            Self::IndexesOfData => is_of(&backup.data) && key.ends_with(".index"),
        }
    }
}

fn open_fixture(bucket: &Arc<Mutex<Bucket>>) -> Repository {
    let dir = Path::new("../e2e/fixtures/format-1");
    for (key, body) in files_under(&dir.join("encrypted"), "".as_ref()) {
        bucket.lock().unwrap().objects.insert(key.to_str().unwrap().into(), (body.into(), Timestamp::UNIX_EPOCH));
    }
    let key = UserKey::parse(&std::fs::read(dir.join("key")).unwrap()).unwrap();
    Repository::open(Arc::new(SimulatedStore::new(bucket, None)), UserKeys { current: Some(key), previous: None })
        .unwrap()
}

fn recovery_to_latest<'a>(repository: &'a Repository, manifests: &'a [Manifest]) -> Recovery<'a> {
    let listing = window::list_archive(Archive { repository, cluster: &manifests[0].cluster }, manifests).unwrap();
    let route = listing.route(listing.histories.last().unwrap());
    let manifests = manifests.iter().collect();
    OwnArchive { repository, route, manifests }.plan(&RecoveryTarget::Latest, false).unwrap()
}

/// Restores after `loss`, which must be noticed as damage, and says whether the backup is then marked.
fn is_marked_after(loss: Loss, request: RestoreRequest) -> bool {
    let bucket = Arc::default();
    let repository = open_fixture(&bucket);
    let manifests = repository.all_manifests(&repository.find_backups(None, None).unwrap()).unwrap();
    let recovery = recovery_to_latest(&repository, &manifests);
    bucket.lock().unwrap().objects.retain(|key, _| !loss.includes(key, recovery.manifest));

    let scratch = tempfile::tempdir().unwrap();
    let tablespaces_under = Some(scratch.path().join("tablespaces"));
    let request =
        RestoreRequest { destination: scratch.path().join("data"), tablespaces_under, downloads: 2, ..request };
    let job = RunningRestore {
        repository: &repository,
        recovery: &recovery,
        histories: &[],
        request: &request,
        observer: &Silent,
    };
    match job.run() {
        Ok(_) => assert_eq!(loss, Loss::Nothing),
        Err(failure) => assert!(loss != Loss::Nothing && failure.reason.is_damage(), "{loss:?}: {failure}"),
    }
    repository.marks().unwrap().is_damaged(recovery.manifest)
}

#[test]
fn a_backup_is_marked_for_its_own_damage_and_not_for_the_archives() {
    for (loss, expected) in [
        (Loss::Nothing, false),
        (Loss::ArchivedWal, false),
        (Loss::PacksOfOwnWal, true),
        (Loss::PacksOfData, true),
        (Loss::IndexesOfData, true),
    ] {
        assert_eq!(is_marked_after(loss, RestoreRequest::default()), expected, "{loss:?}");
    }
}

#[test]
fn a_dry_run_marks_nothing() {
    assert!(!is_marked_after(Loss::PacksOfOwnWal, RestoreRequest { dry_run: true, ..RestoreRequest::default() }));
}
