//! How the WAL that a restore replays ends: with which commit, and whether in the middle of a `DROP DATABASE`.
//!
//! `DROP DATABASE` removes the files before it commits. So a recovery that stops just before that commit has lost the
//! database, although stopping there is meant to save it. Such a stop is moved back to before the removal.

use tiptoe_api::event::{Commit, Warning};

use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::geometry::SegmentHeader;
use crate::postgres::on_disk::wal::record::{WalRecord, WalRecordKind};
use crate::postgres::on_disk::wal::scanner::WalScanner;
use crate::repository::archive::piece::split_into_blocks;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::encoding::fingerprint::PAGE_BYTES;
use crate::repository::format::manifest::OnlineDetails;
use crate::repository::format::path::RelPath;

/// What is true at the end of the records that have been shown to it.
#[derive(Default)]
pub struct WalEnding {
    pub last_commit: Option<Commit>,
    unfinished_drop: Option<UnfinishedDrop>,
}

/// A `DROP DATABASE` that has removed its files, and has not committed.
struct UnfinishedDrop {
    xid: u32,
    database_oid: u32,
    /// Where the record before the removal starts.
    record_before: Lsn,
    is_followed_by_commit: bool,
}

impl WalEnding {
    pub fn add(&mut self, record: &WalRecord) {
        match record.kind {
            WalRecordKind::DropDatabase { xid, oid } => {
                let record_before = record.previous;
                self.unfinished_drop =
                    Some(UnfinishedDrop { xid, database_oid: oid, record_before, is_followed_by_commit: false });
            }
            WalRecordKind::TransactionEnd { time, xid: Some(xid), is_commit } => {
                self.unfinished_drop.take_if(|drop| drop.xid == xid);
                if is_commit {
                    self.add_commit(Commit { xid, time });
                }
            }
            _ => {}
        }
    }

    fn add_commit(&mut self, commit: Commit) {
        self.last_commit = Some(commit);
        if let Some(drop) = &mut self.unfinished_drop {
            drop.is_followed_by_commit = true;
        }
    }

    /// The record to stop at instead, if that saves a database and loses no commit.
    pub fn earlier_last_record(&self) -> Option<Lsn> {
        let drop = self.unfinished_drop.as_ref()?;
        (!drop.is_followed_by_commit).then_some(drop.record_before)
    }

    /// Says what an unfinished `DROP DATABASE` leaves for the user to do.
    pub fn warning(&self) -> Option<Warning> {
        let UnfinishedDrop { database_oid, record_before, is_followed_by_commit, .. } =
            self.unfinished_drop.as_ref()?;
        let message = if *is_followed_by_commit {
            format!(
                "database {database_oid} has lost its files to a DROP DATABASE by then; to keep it, pass --target-lsn \
                 {record_before}"
            )
        } else {
            format!(
                "recovery stops before database {database_oid} loses its files; if a restored server calls it invalid, \
                 run UPDATE pg_database SET datconnlimit = -1 WHERE oid = {database_oid}"
            )
        };
        Some(Warning::new("DatabaseBeingDropped", message))
    }
}

/// Finds the last commit in the WAL that a backup carries. It only informs the user, so WAL that cannot be read gives
/// `None` here, and fails the restore when it is copied.
pub fn last_commit_of_backup(online: &OnlineDetails, own_wal: &StoredFiles) -> Option<Commit> {
    let segment_bytes = own_wal.manifest.wal_segment_bytes();
    let first_segment = online.wal_ranges.first()?.start.segment_start(segment_bytes);
    let last_segment = Lsn(online.end().0.checked_sub(1)?).segment_start(segment_bytes);
    let in_last_segment = last_commit_from(last_segment, online, own_wal);
    if in_last_segment.is_some() || first_segment == last_segment {
        return in_last_segment;
    }
    last_commit_from(first_segment, online, own_wal)
}

fn last_commit_from(segment: Lsn, online: &OnlineDetails, own_wal: &StoredFiles) -> Option<Commit> {
    let segment_bytes = own_wal.manifest.wal_segment_bytes();
    let mut ending = WalEnding::default();
    let mut scanner = None;
    for block in split_into_blocks(segment..online.end(), segment_bytes) {
        let timeline = online.history.span_at(Lsn(block.end.0 - 1)).history.timeline;
        let path = RelPath::known(&format!("pg_wal/{}", block.start.segment_name(timeline, segment_bytes)));
        let offset = block.start.0 % segment_bytes;
        let block_bytes = block.end.since(block.start);
        let wal = own_wal.read_file(&path, offset..offset + block_bytes.next_multiple_of(PAGE_BYTES as u64)).ok()??;
        if scanner.is_none() {
            scanner = Some(WalScanner::at_segment(SegmentHeader::parse(&wal)?.geometry, segment));
        }
        scanner.as_mut()?.feed(&wal[..block_bytes as usize], |record| ending.add(&record)).ok()?;
    }
    ending.last_commit
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    const DROP: WalRecordKind = WalRecordKind::DropDatabase { xid: 7, oid: 16384 };

    fn end(xid: u32, is_commit: bool) -> WalRecordKind {
        WalRecordKind::TransactionEnd { time: Timestamp::UNIX_EPOCH, xid: Some(xid), is_commit }
    }

    #[test]
    fn a_stop_moves_before_an_unfinished_drop_unless_that_loses_a_commit() {
        // Each row has the records, the last commit, the record to stop at instead, and words of the warning.
        let rows = [
            (vec![end(5, true), end(6, false)], Some(5), None, None),
            (vec![end(5, true), DROP], Some(5), Some(Lsn(0)), Some("stops before")),
            (vec![end(5, true), DROP, end(6, false)], Some(5), Some(Lsn(0)), Some("stops before")),
            (vec![end(5, true), DROP, end(6, true)], Some(6), None, Some("--target-lsn 0/0")),
            (vec![end(5, true), DROP, end(7, true)], Some(7), None, None),
        ];
        for (kinds, last_xid, earlier, words) in rows {
            let mut ending = WalEnding::default();
            for (position, kind) in (0u64..).zip(kinds.clone()) {
                let previous = Lsn(position.saturating_sub(1));
                ending.add(&WalRecord { start: Lsn(position), end: Lsn(position + 1), previous, kind });
            }
            assert_eq!(ending.last_commit.map(|commit| commit.xid), last_xid, "{kinds:?}");
            assert_eq!(ending.earlier_last_record(), earlier, "{kinds:?}");
            let message = ending.warning().map(|warning| warning.message);
            assert_eq!(message.is_some(), words.is_some(), "{kinds:?}");
            assert!(message.unwrap_or_default().contains(words.unwrap_or_default()), "{kinds:?}");
        }
    }
}
