//! A cluster that writes real WAL records, and a repository in memory that a test fills step by step.
//!
//! Times are given in seconds after a fixed start. Backups have manifests and no files, since planning reads none.

use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tiptoe_api::event::{Stage, Warning};
use tiptoe_api::plan::Plan;

use crate::postgres::lsn::{Lsn, Timeline, WalRange};
use crate::postgres::on_disk::wal::record::{WalRecord, WalRecordKind};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::archive::piece::{NewPiece, PieceLink, PieceNotes, split_into_blocks};
use crate::repository::archive::route::Route;
use crate::repository::archive::writer::{PiecePurpose, PieceWriter};
use crate::repository::archive::{Archive, ArchiveListing, Heartbeat, HeartbeatWriter};
use crate::repository::format::encoding::codec::Codec;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::ClusterId;
use crate::repository::keys::user_key::UserKeys;
use crate::testing::simulation::store::{Bucket, SimulatedStore};
use crate::testing::simulation::year::database::{SEGMENT_BYTES, SimulatedDatabase};

/// The info byte and the resource manager of a restore point's record.
const RESTORE_POINT: [u8; 2] = [0x70, 0];
const SWITCH_BYTES: u64 = 24;

pub fn time(seconds: i64) -> Timestamp {
    let start: Timestamp = "2026-01-01T00:00:00Z".parse().unwrap();
    start + SignedDuration::from_secs(seconds)
}

pub struct TestCluster {
    pub repository: Repository,
    pub database: SimulatedDatabase,
    pub id: ClusterId,
    /// The backups that have been taken, oldest first.
    pub manifests: Vec<Manifest>,
    bucket: Arc<Mutex<Bucket>>,
    /// The commits and restore points, from which each piece's notes are made.
    notable_records: Vec<WalRecord>,
    /// The WAL up to here has been stored or lost.
    pub shipped_until: Lsn,
}

impl TestCluster {
    pub fn new() -> Self {
        let bucket = Arc::new(Mutex::new(Bucket { virtual_time: Some(time(0)), ..Bucket::default() }));
        let repository = Repository::open(Arc::new(SimulatedStore::new(&bucket, None)), UserKeys::default()).unwrap();
        repository.prepare_for_writing().unwrap();
        let database = SimulatedDatabase::new(1, 17);
        Self {
            repository,
            id: database.cluster(),
            shipped_until: database.oldest_segment,
            database,
            manifests: Vec::new(),
            bucket,
            notable_records: Vec::new(),
        }
    }

    /// Sets the store's clock. Each write moves it on by a millisecond.
    pub fn set_clock(&self, seconds: i64) {
        self.bucket.lock().unwrap().virtual_time = Some(time(seconds));
    }

    pub fn archive(&self) -> Archive<'_> {
        Archive { repository: &self.repository, cluster: &self.id }
    }

    pub fn listing(&self) -> ArchiveListing {
        self.archive().list([&self.database.history]).unwrap()
    }

    /// The route of the timeline that the database is on.
    pub fn route(&self) -> Route {
        self.listing().route(&self.database.history)
    }

    pub fn manifest(&self, id: &str) -> &Manifest {
        self.manifests.iter().find(|manifest| manifest.id.to_string() == id).unwrap()
    }

    /// Commits a transaction. Their XIDs count from 1.
    pub fn commit(&mut self, seconds: i64) -> WalRecord {
        self.set_clock(seconds);
        let xid = Some(self.database.commits.len() as u32 + 1);
        self.write(WalRecordKind::TransactionEnd { time: time(seconds), xid, is_commit: true }, |database| {
            database.commit(time(seconds))
        })
    }

    pub fn restore_point(&mut self, name: &str) -> WalRecord {
        let body = [&[255, 9 + name.len() as u8][..], &[0; 8], name.as_bytes(), &[0]].concat();
        self.write(WalRecordKind::RestorePoint { name: name.into() }, |database| {
            database.write_record(RESTORE_POINT, &body)
        })
    }

    /// Writes a restore point whose record has that many bytes of padding after its name.
    pub fn long_restore_point(&mut self, name: &str, padding_bytes: u64) -> WalRecord {
        let data = [&[0; 8][..], name.as_bytes(), &vec![0; padding_bytes as usize]].concat();
        let body = [&[254][..], &(data.len() as u32).to_ne_bytes(), &data].concat();
        self.write(WalRecordKind::RestorePoint { name: name.into() }, |database| {
            database.write_record(RESTORE_POINT, &body)
        })
    }

    /// Writes a record that means nothing to a recovery.
    pub fn filler(&mut self, bytes: u64) -> WalRecord {
        self.write(WalRecordKind::Other, |database| database.write_filler(bytes as usize))
    }

    /// Writes the record after which the rest of a segment is padding.
    pub fn switch_segment(&mut self) -> WalRecord {
        let record = self.write(WalRecordKind::Switch, SimulatedDatabase::switch_segment);
        WalRecord { end: record.start.plus(SWITCH_BYTES), ..record }
    }

    fn write(&mut self, kind: WalRecordKind, write_record: impl FnOnce(&mut SimulatedDatabase)) -> WalRecord {
        let previous = self.database.last_record;
        write_record(&mut self.database);
        let record = WalRecord { start: self.database.last_record, end: self.database.position, previous, kind };
        if record.kind != WalRecordKind::Other {
            self.notable_records.push(record.clone());
        }
        record
    }

    /// Stores the WAL that has been written since the last time, as one piece for each segment.
    pub fn ship(&mut self) {
        self.ship_as(PieceLink::Next);
    }

    pub fn ship_as(&mut self, link: PieceLink) {
        let history = &self.database.history;
        self.archive().add_history(history, None).unwrap();
        for block in split_into_blocks(self.shipped_until..self.database.position, SEGMENT_BYTES) {
            let mut notes = PieceNotes::default();
            for record in &self.notable_records {
                if block.start < record.end && record.end <= block.end {
                    notes.add(record.clone());
                }
            }
            let raw = &self.database.wal(block.start, block.end.since(block.start) as usize);
            let segment = block.start.segment_start(SEGMENT_BYTES);
            let piece = NewPiece { segment, start: block.start, raw, link, notes: &notes };
            PieceWriter::new(Codec::Lz4).add(self.archive(), history, piece, PiecePurpose::Extend).unwrap();
        }
        self.shipped_until = self.database.position;
    }

    /// Finishes the segment and stores none of the WAL since the last time. Returns where the archive may go on.
    pub fn lose_wal(&mut self) -> Lsn {
        self.database.switch_segment();
        self.shipped_until = self.database.position;
        self.shipped_until
    }

    /// Records that at this time the database's WAL still ended where it does.
    pub fn heartbeat(&self, seconds: i64) {
        let heartbeat = Heartbeat { position: self.database.position, time: time(seconds) };
        HeartbeatWriter::default().write(self.archive(), &self.database.history, heartbeat).unwrap();
    }

    /// Goes on with an earlier copy of the database, on a new timeline.
    pub fn promote(&mut self, copy: SimulatedDatabase, timeline: u32) {
        self.notable_records.retain(|record| record.end <= copy.position);
        self.shipped_until = copy.position.segment_start(SEGMENT_BYTES);
        self.database = copy;
        self.database.promote(Timeline(timeline));
    }

    /// Takes an online backup, whose own WAL is the one record that is returned, at the start of a new segment.
    pub fn back_up(&mut self, id: &str, seconds: i64) -> WalRecord {
        self.database.switch_segment();
        let record = self.filler(100);
        let history = &self.database.history;
        let online = json!({
            "standby": false,
            "postmasterStartedAt": time(0),
            "history": history,
            "walRanges": [WalRange { timeline: history.timeline, start: record.start, end: record.end }],
            "wal": empty_file_set(),
            "control": empty_file_set(),
        });
        self.add_manifest(id, seconds, online);
        record
    }

    pub fn back_up_stopped(&mut self, id: &str, seconds: i64) {
        self.add_manifest(id, seconds, Value::Null);
    }

    fn add_manifest(&mut self, id: &str, seconds: i64, online: Value) {
        self.set_clock(seconds);
        let postgres = json!({
            "majorVersion": 17, "pageChecksums": true, "walSegmentBytes": SEGMENT_BYTES,
            "tablespaces": [], "tablespaceBytes": [], "online": online,
        });
        let plan = json!({
            "ioMode": "auto", "readSizeBytes": 0, "readers": 0, "partSizeBytes": 0, "uploaders": 0, "downloads": 0,
            "cpuWeight": 0, "memoryBytes": 0, "reasons": [],
        });
        let manifest = json!({
            "id": id, "typeReason": "", "cluster": self.id, "sequence": self.manifests.len(),
            "startedAt": time(seconds), "finishedAt": time(seconds), "sourcePath": "/data", "postgres": postgres,
            "fingerprintKey": "00".repeat(32), "data": empty_file_set(),
            "readBytes": 0, "storedBytes": 0, "resumedBytes": 0, "plan": plan,
            "impact": {"bytesPerSecond": 0, "cpuMillis": 0, "peakMemoryBytes": 0, "yieldedMillis": 0},
            "corruption": {"pages": 0, "examples": []}, "warnings": [],
        });
        let manifest = serde_json::from_value(manifest).unwrap();
        self.repository.commit(&manifest).unwrap();
        self.manifests.push(manifest);
    }

    pub fn mark_damaged(&self, id: &str) {
        self.repository.mark_damaged(self.manifest(id)).unwrap();
    }
}

/// It claims no object, so the backup counts as whole.
fn empty_file_set() -> Value {
    let root = json!({"number": 0, "rawBytes": 0, "codec": "none", "fingerprint": "00".repeat(8)});
    json!({
        "runs": [{"id": "run", "objects": 0, "bytes": 0}],
        "layers": [{"run": 0, "root": root, "files": 0, "bytes": 0}],
    })
}

/// An observer that keeps the warnings.
#[derive(Default)]
pub struct CollectedWarnings(Mutex<Vec<Warning>>);

impl CollectedWarnings {
    pub fn reasons(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().map(|warning| warning.reason.clone()).collect()
    }
}

impl Observer for CollectedWarnings {
    fn plan(&self, _: &Plan) {}
    fn stage(&self, _: Stage) {}
    fn total(&self, _: u64) {}
    fn advance(&self, _: u64) {}

    fn warn(&self, warning: Warning) {
        self.0.lock().unwrap().push(warning);
    }
}
