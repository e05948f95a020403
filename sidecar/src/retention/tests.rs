//! Whole prunes of made-up repositories in memory. The tables under `decide/` cover the decisions; these check that the
//! facts are read rightly, and that exactly what was decided is deleted.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

use super::decide::examples::{DAY, cluster, days_ago, joined};
use super::expiry::ExpiryFacts;
use super::{PruneMode, PruneOutcome, PruneRequest, PruneSelection, RetentionRules, run_prune};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::archive::piece::examples::history;
use crate::repository::format::manifest::Manifest;
use crate::repository::keys::user_key::UserKeys;
use crate::repository::leases::claims::{LeaseClaims, LeaseIntent};
use crate::store::{MAX_DELETE_KEYS, ObjectClass};
use crate::testing::simulation::store::{Bucket, Fate, Interruption, SimulatedStore};

const SEGMENT_BYTES: u64 = 16 << 20;
/// Every object that these tests make up has this size.
const OBJECT_BYTES: u64 = 3;

/// A backup in the stored format. It needs one run of one object, and that run's ID is the backup's own.
fn offline_backup(cluster: &str, id: &str, age_days: u32) -> Manifest {
    let root = json!({"number": 0, "rawBytes": 0, "codec": "lz4", "fingerprint": "00".repeat(8)});
    let manifest = json!({
        "id": id, "cluster": cluster, "typeReason": "", "sourcePath": "/pgdata", "fingerprintKey": "00".repeat(32),
        "startedAt": days_ago(age_days), "finishedAt": days_ago(age_days),
        "postgres": {
            "majorVersion": 18, "pageChecksums": true, "walSegmentBytes": SEGMENT_BYTES,
            "tablespaces": [], "tablespaceBytes": [],
        },
        "data": {
            "runs": [{"id": id, "objects": 1, "bytes": OBJECT_BYTES}],
            "layers": [{"run": 0, "root": root, "files": 0, "bytes": 0}],
        },
        "readBytes": 0, "storedBytes": 0, "resumedBytes": 0,
        "plan": {
            "ioMode": "auto", "readSizeBytes": 0, "readers": 0, "partSizeBytes": 0, "uploaders": 0, "downloads": 0,
            "cpuWeight": 0, "memoryBytes": 0, "reasons": [],
        },
        "impact": {"bytesPerSecond": 0, "cpuMillis": 0, "peakMemoryBytes": 0, "yieldedMillis": 0},
        "corruption": {"pages": 0, "examples": []},
        "warnings": [],
    });
    serde_json::from_value(manifest).unwrap()
}

/// Makes a backup an online one, which lies within the segment of that number on timeline 1.
fn online(mut manifest: Manifest, segment_number: u64) -> Manifest {
    let start = Lsn(segment_number * SEGMENT_BYTES + 100);
    let online = json!({
        "standby": false, "postmasterStartedAt": manifest.started_at, "history": history(&[]),
        "walRanges": [{"timeline": 1, "start": start, "end": start.plus(100)}],
        "wal": manifest.data, "control": manifest.data,
    });
    manifest.postgres.as_mut().unwrap().online = Some(serde_json::from_value(online).unwrap());
    manifest
}

/// Makes a backup record that its cluster has taken the place of another.
fn replacing(mut manifest: Manifest, replaced_cluster: &str) -> Manifest {
    let records = json!([{"cluster": replaced_cluster, "at": manifest.finished_at}]);
    manifest.replaces = serde_json::from_value(records).unwrap();
    manifest
}

fn keep_last(count: u32) -> PruneSelection {
    PruneSelection::Rules(RetentionRules { last: Some(count), ..RetentionRules::default() })
}

fn open(store: SimulatedStore) -> Repository {
    let mut repository = Repository::open(Arc::new(store), UserKeys::default()).unwrap();
    repository.clock = Arc::new(|| days_ago(0));
    repository
}

struct TestRepository {
    bucket: Arc<Mutex<Bucket>>,
    repository: Repository,
}

impl TestRepository {
    fn with_backups(manifests: &[Manifest]) -> Self {
        let bucket = Arc::new(Mutex::new(Bucket::default()));
        let repository = open(SimulatedStore::new(&bucket, None));
        let test = Self { bucket, repository };
        for manifest in manifests {
            test.bucket.lock().unwrap().virtual_time = Some(manifest.finished_at);
            test.put_now(&format!("data/{}/{}/00000000.pack", manifest.cluster, manifest.id));
            test.repository.commit(manifest).unwrap();
        }
        test.set_store_clock(0);
        test
    }

    fn set_store_clock(&self, age_days: u32) {
        self.bucket.lock().unwrap().virtual_time = Some(days_ago(age_days));
    }

    fn put_now(&self, key: &str) {
        self.repository.store().put(key, Bytes::from(vec![0; OBJECT_BYTES as usize]), ObjectClass::Metadata).unwrap();
    }

    /// Stores an object as if that many days ago, and returns its key.
    fn put(&self, key: impl Into<String>, age_days: u32) -> String {
        let key = key.into();
        self.set_store_clock(age_days);
        self.put_now(&key);
        self.set_store_clock(0);
        key
    }

    fn put_piece(&self, cluster: &str, history: &History, segment_number: u64, age_days: u32) -> String {
        let segment = segment_number * SEGMENT_BYTES;
        let name = format!("00000000-{SEGMENT_BYTES:08X}-next-0.wal");
        self.put(format!("wal/{cluster}/log/{}/{segment:016X}/{name}", history.id()), age_days)
    }

    fn put_history(&self, cluster_name: &str, history: &History, age_days: u32) {
        self.set_store_clock(age_days);
        Archive { repository: &self.repository, cluster: &cluster(cluster_name) }.add_history(history, None).unwrap();
        self.set_store_clock(0);
    }

    fn keys(&self) -> Vec<String> {
        self.bucket.lock().unwrap().objects.keys().cloned().collect()
    }

    fn run(&self, cluster_name: Option<&str>, selection: &PruneSelection, mode: PruneMode) -> PruneOutcome {
        let cluster = cluster_name.map(cluster);
        run_prune(&self.repository, &PruneRequest { cluster: cluster.as_ref(), selection, mode }).unwrap()
    }

    /// Prunes, and returns the keys that are gone afterwards, sorted.
    fn deleted_keys(&self, cluster_name: Option<&str>, selection: &PruneSelection) -> Vec<String> {
        let mut keys = self.keys();
        self.run(cluster_name, selection, PruneMode::Delete);
        let remaining = self.keys();
        keys.retain(|key| !remaining.contains(key));
        keys
    }

    /// The IDs of the backups that a prune would let expire.
    fn expiring(&self, cluster_name: Option<&str>, selection: &PruneSelection) -> String {
        let verdicts = self.run(cluster_name, selection, PruneMode::DryRun).verdicts;
        joined(verdicts.iter().filter(|verdict| !verdict.is_kept()).map(|verdict| &verdict.backup.id))
    }
}

fn three_backups() -> [Manifest; 3] {
    [offline_backup("1", "a", 30), offline_backup("1", "b", 20), offline_backup("1", "c", 10)]
}

#[test]
fn a_prune_deletes_expired_backups_and_what_failed_ones_left() {
    let backups = three_backups();
    let mut test = TestRepository::with_backups(&backups);
    test.repository.lease_timeout = DAY;
    test.repository.mark_damaged(&backups[0]).unwrap();
    for key in ["data/1/dead/00000000.pack", "unfinished/1/dead.json", "unfinished/1/c.json", "unfinished/1/new.json"] {
        test.put(key, 1);
    }
    test.put("leases/use-300-old.json", 1);
    test.put("partial/old", 2);
    test.put("partial/just-in-time", 1);
    let running = LeaseClaims { runs: ["new".parse().unwrap()].into(), ..LeaseClaims::default() };
    let _lease = test.repository.take_lease(LeaseIntent::Use, running).unwrap();

    let expected = [
        "backups/1/a.json",
        "damage/1/a/a",
        "data/1/a/00000000.pack",
        "data/1/dead/00000000.pack",
        "leases/use-300-old.json",
        "partial/old",
        "unfinished/1/c.json",
        "unfinished/1/dead.json",
    ];
    assert_eq!(test.deleted_keys(None, &keep_last(2)), expected);
}

#[test]
fn a_dry_run_writes_nothing_and_counts_what_the_prune_then_deletes() {
    let test = TestRepository::with_backups(&three_backups());
    let keys_before = test.keys();
    for mode in [PruneMode::DryRun, PruneMode::Delete] {
        assert_eq!(test.keys(), keys_before);
        let summary = test.run(None, &keep_last(1), mode).summary;
        assert_eq!([summary.kept, summary.expired], [1, 2]);
        assert_eq!([summary.deleted_objects, summary.deleted_bytes], [2, 2 * OBJECT_BYTES]);
        assert_eq!(summary.dry_run, mode == PruneMode::DryRun);
    }
    assert_eq!(test.keys(), ["backups/1/c.json", "data/1/c/00000000.pack"]);
}

#[test]
fn a_prune_writes_a_lease_only_where_there_is_something_to_prune() {
    let empty = TestRepository::with_backups(&[]);
    empty.run(None, &keep_last(1), PruneMode::Delete);
    let has_written = empty.bucket.lock().unwrap().now() != days_ago(0);
    assert!(!has_written);

    for key in ["data/1/dead/00000000.pack", "unfinished/1/dead.json"] {
        empty.put(key, 1);
        assert_eq!(empty.deleted_keys(None, &keep_last(1)), [key]);
    }
    empty.repository.commit(&offline_backup("1", "without-data", 1)).unwrap();
    let selection = PruneSelection::Backup("without-data".parse().unwrap());
    assert_eq!(empty.deleted_keys(Some("1"), &selection), ["backups/1/without-data.json"]);
}

#[test]
fn a_prune_ends_up_claiming_only_what_it_deletes_whenever_a_pin_arrives() {
    let mut expired_counts = BTreeSet::new();
    for steps_before_pin in (10..80).step_by(2) {
        let test = TestRepository::with_backups(&three_backups());
        // The prune's lease stays behind, so that its last claims can be read.
        test.bucket.lock().unwrap().ignores_deleting = Some("leases/");
        let bucket = test.bucket.clone();
        let pin_a = Box::new(move || {
            let rival = open(SimulatedStore::new(&bucket, None));
            rival.pin(&cluster("1"), &"a".parse().unwrap()).unwrap();
            Fate::LivesOn
        });
        let interruption = Interruption { after_steps: steps_before_pin, happen: pin_a };
        let pruner = open(SimulatedStore::new(&test.bucket, Some(interruption)));
        let request = PruneRequest { cluster: None, selection: &keep_last(1), mode: PruneMode::Delete };
        let expired_count = run_prune(&pruner, &request).unwrap().summary.expired;

        let claims = test.repository.read_leases_by_local_clock(LeaseIntent::Delete).unwrap().claims;
        assert_eq!(claims.backups.len() as u64, expired_count, "with a pin after {steps_before_pin} steps");
        expired_counts.insert(expired_count);
    }
    assert_eq!(expired_counts, [1, 2].into(), "some pins come in time, and some too late");
}

#[test]
fn flaws_and_pins_are_read_from_the_repository() {
    type Variation = fn(&Repository, &mut [Manifest; 3]);
    let rows: [(&str, Variation, &str); 6] = [
        ("nothing special", |_, _| {}, "a b"),
        ("a pin", |repository, all| repository.pin(&all[0].cluster, &all[0].id).unwrap(), "b"),
        ("a damage mark", |repository, all| repository.mark_damaged(&all[2]).unwrap(), "a"),
        ("a missing object", |repository, _| repository.store().delete("data/1/c/00000000.pack").unwrap(), "a"),
        ("a corrupt page", |_, all| all[2].corruption.pages = 1, "a"),
        ("a plain directory", |_, all| all[0].postgres = None, "b"),
    ];
    for (name, change, expected) in rows {
        let mut backups = three_backups();
        let test = TestRepository::with_backups(&backups);
        change(&test.repository, &mut backups);
        for manifest in &backups {
            test.repository.commit(manifest).unwrap();
        }
        assert_eq!(test.expiring(None, &keep_last(1)), expected, "{name}");
    }
}

#[test]
fn an_older_unreadable_manifest_keeps_the_data_before_it() {
    let test = TestRepository::with_backups(&three_backups());
    test.put("backups/1/rotten.json", 25);
    let expected = ["backups/1/a.json", "backups/1/b.json", "data/1/b/00000000.pack"];
    assert_eq!(test.deleted_keys(None, &keep_last(1)), expected);
}

#[test]
fn a_prune_of_one_cluster_covers_those_that_it_has_replaced_and_no_other() {
    let test = TestRepository::with_backups(&[
        offline_backup("0", "replaced", 40),
        offline_backup("2", "other-a", 30),
        offline_backup("2", "other-b", 20),
        replacing(offline_backup("1", "current", 10), "0"),
    ]);
    test.put("backups/2/rotten.json", 35);
    assert_eq!(test.expiring(None, &keep_last(1)), "replaced other-a");
    assert_eq!(test.expiring(Some("1"), &keep_last(1)), "replaced");
    assert_eq!(test.expiring(Some("0"), &keep_last(1)), "");
    let delete_current = PruneSelection::Backup("current".parse().unwrap());
    assert_eq!(test.run(Some("1"), &delete_current, PruneMode::DryRun).summary.kept, 0);
}

#[test]
fn wal_goes_up_to_the_oldest_backup_that_keeps_it() {
    let test = TestRepository::with_backups(&[
        online(offline_backup("1", "a", 30), 1),
        online(offline_backup("1", "b", 20), 3),
    ]);
    let first = history(&[]);
    let dead_branch = history(&[2 * SEGMENT_BYTES]);
    test.put_history("1", &dead_branch, 25);
    let mut expected = vec![
        "backups/1/a.json".to_owned(),
        "data/1/a/00000000.pack".to_owned(),
        test.put(format!("wal/1/beats/{}/2-replaced.json", first.id()), 2),
        test.put("wal/1/files/old.backup", 30),
        test.put(format!("wal/1/idle/{}.json", dead_branch.id()), 25),
        test.put_piece("1", &first, 1, 30),
        test.put_piece("1", &first, 2, 1),
        test.put_piece("1", &dead_branch, 2, 25),
    ];
    test.put(format!("wal/1/beats/{}/1-newest.json", first.id()), 30);
    test.put("wal/1/files/new.backup", 20);
    test.put_piece("1", &first, 3, 30);
    test.put_piece("1", &first, 4, 1);
    expected.sort();
    assert_eq!(test.deleted_keys(None, &keep_last(1)), expected);
}

#[test]
fn more_wal_than_fits_one_request_is_all_deleted() {
    let old_segments = MAX_DELETE_KEYS as u64 + 5;
    let test = TestRepository::with_backups(&[online(offline_backup("1", "a", 1), old_segments)]);
    for segment_number in 0..=old_segments {
        test.put_piece("1", &history(&[]), segment_number, 2);
    }
    assert_eq!(test.run(None, &keep_last(1), PruneMode::Delete).summary.deleted_objects, old_segments);
    assert_eq!(test.keys().iter().filter(|key| key.starts_with("wal/")).count(), 1);
}

#[test]
fn a_replaced_cluster_without_backups_loses_its_whole_archive() {
    let test = TestRepository::with_backups(&[replacing(online(offline_backup("1", "a", 10), 1), "0")]);
    let kept_piece = test.put_piece("1", &history(&[]), 1, 10);
    test.put_history("0", &history(&[100]), 20);
    test.put_piece("0", &history(&[100]), 5, 20);
    test.run(Some("1"), &keep_last(1), PruneMode::Delete);
    assert_eq!(test.keys(), ["backups/1/a.json", "data/1/a/00000000.pack", &kept_piece]);
}

#[test]
fn a_heartbeat_keeps_the_base_of_its_timeline_while_it_lies_in_the_window() {
    let week = PruneSelection::Rules(RetentionRules { within: Some(7 * DAY), ..RetentionRules::default() });
    let promoted = history(&[2 * SEGMENT_BYTES]);
    for (heartbeat_age_days, expiring) in [(6, ""), (8, "a")] {
        let test = TestRepository::with_backups(&[
            online(offline_backup("1", "a", 30), 1),
            online(offline_backup("1", "on-dead-branch", 20), 3),
        ]);
        test.put_history("1", &promoted, 19);
        test.put(format!("wal/1/idle/{}.json", promoted.id()), heartbeat_age_days);
        test.put(format!("wal/1/beats/{}/older.json", promoted.id()), 19);
        assert_eq!(test.expiring(None, &week), expiring, "{heartbeat_age_days} days old");
    }
}

#[test]
fn the_expiry_warning_goes_by_the_usual_interval_of_the_latest_cluster() {
    let backups = [
        offline_backup("1", "a", 30),
        offline_backup("1", "a2", 12),
        offline_backup("1", "b", 9),
        offline_backup("2", "other", 7),
        offline_backup("1", "c", 6),
    ];
    let test = TestRepository::with_backups(&backups);
    let rules = RetentionRules::default();
    let observe = || ExpiryFacts::observe(&test.repository, &rules, Duration::ZERO).unwrap();
    assert_eq!(observe().backup_interval, Some(3 * DAY));
    assert!(!observe().has_pins);
    test.repository.pin(&backups[0].cluster, &backups[0].id).unwrap();
    assert!(observe().has_pins);
}
