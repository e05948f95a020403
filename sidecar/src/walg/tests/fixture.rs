//! Storing a test cluster's backups and WAL as wal-g would. The backups have documents and no files.

use serde_json::json;

use crate::postgres::on_disk::wal::history;
use crate::postgres::on_disk::wal::record::WalRecord;
use crate::recovery::tests::fixture::{TestCluster, time};
use crate::repository::archive::piece::split_into_blocks;
use crate::store::ObjectClass;
use crate::testing::simulation::year::database::SEGMENT_BYTES;

pub fn put(cluster: &TestCluster, key: &str, body: impl Into<Vec<u8>>) {
    cluster.repository.store().put(key, body.into().into(), ObjectClass::Metadata).unwrap();
}

/// Takes a backup that finishes at `seconds`. Its WAL is the one record that is returned, which starts a segment.
pub fn back_up_with_walg(cluster: &mut TestCluster, seconds: i64) -> WalRecord {
    cluster.set_clock(seconds);
    cluster.database.switch_segment();
    let record = cluster.filler(100);
    let segment = record.start.segment_name(cluster.database.history.timeline, SEGMENT_BYTES);
    let system_id = cluster.database.system_id;
    let sentinel = json!({"LSN": record.start.0, "FinishLSN": record.end.0, "SystemIdentifier": system_id});
    let metadata = json!({"finish_time": time(seconds)});
    put(cluster, &format!("basebackups_005/base_{segment}/metadata.json"), metadata.to_string());
    put(cluster, &format!("basebackups_005/base_{segment}_backup_stop_sentinel.json"), sentinel.to_string());
    record
}

/// Finishes the segment, and archives all since the last time. Returns the record that finishes the segment.
pub fn archive_with_walg(cluster: &mut TestCluster) -> WalRecord {
    let switch = cluster.switch_segment();
    let history = &cluster.database.history;
    if !history.forks.is_empty() {
        put(cluster, &format!("wal_005/{}", history::file_name(history.timeline)), history.text());
    }
    let start = cluster.shipped_until.segment_start(SEGMENT_BYTES);
    for segment in split_into_blocks(start..cluster.database.position, SEGMENT_BYTES) {
        let name = segment.start.segment_name(history.timeline, SEGMENT_BYTES);
        put(cluster, &format!("wal_005/{name}"), cluster.database.wal(segment.start, SEGMENT_BYTES as usize));
    }
    cluster.shipped_until = cluster.database.position;
    switch
}
