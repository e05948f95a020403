//! Restoring and verifying a full backup and a delta that builds on it.

use std::fs;

use serde_json::{Value, json};

use super::fixture::{archive_with_walg, back_up_with_walg, put};
use crate::recovery::request::RecoveryRequest;
use crate::recovery::tests::fixture::{CollectedWarnings, TestCluster};
use crate::restore::request::RestoreRequest;
use crate::testing::simulation::year::database::SEGMENT_BYTES;
use crate::verify::findings::VerifyDepth;
use crate::verify::findings::VerifyDepth::{Deep, Quick};
use crate::walg::coexistence::SharedPrefix;
use crate::walg::restore_order::restore_from_either;

const FULL: &str = "base_000000010000000000000002";
const DELTA_SEGMENT: &str = "000000010000000000000003";
const DELTA: &str = "base_000000010000000000000003";
const PAGE_BYTES: usize = 8192;

fn put_tar(cluster: &TestCluster, backup: &str, archive_name: &str, files: &[(&str, &[u8])]) {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, contents) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        builder.append_data(&mut header, path, *contents).unwrap();
    }
    put(cluster, &format!("basebackups_005/{backup}/tar_partitions/{archive_name}"), builder.into_inner().unwrap());
}

fn put_file_list(cluster: &TestCluster, backup: &str, files: Value) {
    put(cluster, &format!("basebackups_005/{backup}/files_metadata.json"), json!({"Files": files}).to_string());
}

/// The delta shortens `table` from three pages to two and changes the second, keeps `same`, and drops `dropped`.
fn cluster_with_delta() -> TestCluster {
    let mut cluster = TestCluster::new();
    back_up_with_walg(&mut cluster, 10);
    let wal = back_up_with_walg(&mut cluster, 20);
    archive_with_walg(&mut cluster);
    let sentinel = json!({"LSN": wal.start.0, "FinishLSN": wal.end.0, "SystemIdentifier": 1, "DeltaFrom": FULL});
    put(&cluster, &format!("basebackups_005/{DELTA}_backup_stop_sentinel.json"), sentinel.to_string());

    let table = [1; 3 * PAGE_BYTES];
    let files = [("table", &table[..]), ("same", b"same"), ("dropped", b"dropped"), ("backup_label", b"full")];
    put_tar(&cluster, FULL, "part_1.tar", &files);
    let file_bytes = (2 * PAGE_BYTES as u64).to_le_bytes();
    let one = 1u32.to_le_bytes();
    let increment = [&b"wi1\x55"[..], &file_bytes, &one, &one, &[2; PAGE_BYTES]].concat();
    put_tar(&cluster, DELTA, "part_1.tar", &[("table", &increment), ("backup_label", b"delta")]);
    put_file_list(&cluster, DELTA, json!({"/table": {"IsIncremented": true}, "/same": {"IsSkipped": true}}));
    for backup in [FULL, DELTA] {
        put_tar(&cluster, backup, "pg_control.tar", &[("global/pg_control", backup.as_bytes())]);
    }
    cluster
}

#[test]
fn a_delta_is_restored_on_its_full_backup_with_its_wal() {
    let cluster = cluster_with_delta();
    let scratch = tempfile::tempdir().unwrap();
    let request =
        RestoreRequest { destination: scratch.path().join("data"), downloads: 2, ..RestoreRequest::default() };
    let prefix = SharedPrefix::open(&cluster.repository, None).unwrap();
    let observer = CollectedWarnings::default();
    let restore_own = || panic!("tiptoe has no backup here");
    let summary = restore_from_either(&prefix, &RecoveryRequest::default(), &request, &observer, restore_own).unwrap();

    assert_eq!(summary.id, DELTA);
    assert_eq!(summary.files, 4);
    let read = |path: &str| fs::read(request.destination.join(path)).unwrap();
    assert!(read("table") == [[1; PAGE_BYTES], [2; PAGE_BYTES]].concat());
    assert_eq!(read("same"), b"same");
    assert_eq!(read("backup_label"), b"delta");
    assert_eq!(read("global/pg_control"), DELTA.as_bytes());
    assert_eq!(read(&format!("pg_wal/{DELTA_SEGMENT}")).len() as u64, SEGMENT_BYTES);
    assert!(request.destination.join("recovery.signal").exists());
    assert!(!request.destination.join("dropped").exists());
}

/// Returns the problem of the full backup and that of the delta, or an empty text for one that is sound.
fn problems(cluster: &TestCluster, depth: VerifyDepth) -> Vec<String> {
    let prefix = SharedPrefix::open(&cluster.repository, None).unwrap();
    let findings = prefix.verify_walg_backups(None, depth, &CollectedWarnings::default()).unwrap();
    findings.into_iter().map(|finding| finding.problems.concat()).collect()
}

#[test]
fn a_missing_file_is_found_by_a_deep_verification() {
    let cluster = cluster_with_delta();
    assert_eq!(problems(&cluster, Deep), ["", ""]);

    put_file_list(&cluster, DELTA, json!({"/never-stored": {"IsSkipped": true}}));
    assert_eq!(problems(&cluster, Deep), ["", &format!("the repository is damaged: {DELTA} lacks never-stored")]);

    put_file_list(&cluster, FULL, json!({"/lost": {}}));
    let of_full = format!("the repository is damaged: {FULL} lacks lost");
    let of_delta = format!("the repository is damaged: {FULL} is missing or damaged");
    assert_eq!(problems(&cluster, Deep), [of_full, of_delta]);
    assert_eq!(problems(&cluster, Quick), ["", ""]);
}
