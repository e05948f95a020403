//! Checking all the archived WAL of a restore before anything is written, and noting what its replay will need.
//!
//! An online backup holds its own WAL, from its start to its end. The archived WAL begins at the start of the segment
//! in which that ends, so the two overlap, and must agree where they do.

use super::archived_wal::{ArchivedWal, FetchedWalBlock};
use super::ending::WalEnding;
use super::kept_wal::KeptWal;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::capacity::CapacitySettings;
use crate::postgres::on_disk::wal::geometry::SegmentHeader;
use crate::postgres::on_disk::wal::geometry::WalGeometry;
use crate::postgres::on_disk::wal::patch::WalPatches;
use crate::postgres::on_disk::wal::record::{WalRecord, WalRecordKind};
use crate::postgres::on_disk::wal::scanner::WalScanner;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::repository::archive::piece::BLOCK_BYTES;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::encoding::fingerprint::PAGE_BYTES;
use crate::repository::format::manifest::Tablespace;
use crate::repository::format::path::RelPath;
use crate::restore::failure::{RestoreFailure, RestoreResult};

/// What replaying the archived WAL will need, beyond the backup.
#[derive(Default)]
pub struct WalFindings {
    /// In the order in which the WAL creates them.
    pub(super) created_tablespaces: Vec<CreatedTablespace>,
    /// The highest settings, such as `max_connections`, that the server was started with after the backup.
    pub(super) capacity: CapacitySettings,
    /// How much must be downloaded to read all of the WAL once.
    pub(super) stored_bytes: u64,
    pub ending: WalEnding,
}

/// A tablespace that was created after the backup.
pub(super) struct CreatedTablespace {
    pub tablespace: Tablespace,
    /// These changes to the WAL make replay use a link that the restore has made, in place of the original location.
    pub patches: WalPatches,
}

impl WalFindings {
    /// The tablespaces that the WAL creates, in order.
    pub fn tablespaces(&self) -> Vec<Tablespace> {
        self.created_tablespaces.iter().map(|created| created.tablespace.clone()).collect()
    }
}

/// Checks every record of `archived_wal`, fetching on `threads` threads. `own_wal` is the backup's.
pub fn inspect(
    archived_wal: &ArchivedWal,
    own_wal: &StoredFiles,
    kept_wal: Option<KeptWal>,
    threads: usize,
) -> RestoreResult<WalFindings> {
    let findings = WalFindings::default();
    let mut inspector = WalInspector { archived_wal, own_wal, scan: None, findings, is_own_wal_damaged: false };
    let inspected = archived_wal.for_each_block(threads, |block| {
        inspector.inspect_block(&block)?;
        kept_wal.map_or(Ok(()), |kept_wal| kept_wal.add(archived_wal, &block))
    });
    match inspected {
        Ok(()) => Ok(inspector.findings),
        Err(failure) if inspector.is_own_wal_damaged => Err(RestoreFailure::BackupDamaged(failure)),
        Err(failure) => Err(RestoreFailure::Other(failure)),
    }
}

struct WalInspector<'a> {
    archived_wal: &'a ArchivedWal<'a>,
    own_wal: &'a StoredFiles<'a>,
    /// `None` until the first segment's header has been read.
    scan: Option<RecordScan>,
    findings: WalFindings,
    /// Whether damage was met in the backup's own WAL. Any other damage is the archive's.
    is_own_wal_damaged: bool,
}

/// The reading of records, which goes on from one block into the next.
struct RecordScan {
    geometry: WalGeometry,
    scanner: WalScanner,
}

impl RecordScan {
    fn starting_at(first_block: &FetchedWalBlock) -> Result<Self> {
        let Some(SegmentHeader { geometry, .. }) = SegmentHeader::parse(first_block.wal()) else {
            return Err(damaged("in the archive, a segment has no header"));
        };
        Ok(Self { geometry, scanner: WalScanner::at_segment(geometry, first_block.range.start) })
    }

    /// Checks the records in the next block, and returns those from `backup_end` on that a restore must prepare for.
    /// `ending` is shown all from there on.
    fn notable_records(
        &mut self,
        block: &FetchedWalBlock,
        backup_end: Lsn,
        ending: &mut WalEnding,
    ) -> Result<Vec<WalRecord>> {
        let mut notable = Vec::new();
        let scanned = self.scanner.feed(block.wal(), |record| {
            if record.start < backup_end {
                return;
            }
            ending.add(&record);
            if is_notable(&record.kind) {
                notable.push(record);
            }
        });
        scanned.map_err(|cause| damaged(format_args!("in the archive, {cause}")))?;
        Ok(notable)
    }
}

fn is_notable(kind: &WalRecordKind) -> bool {
    matches!(kind, WalRecordKind::CreateTablespace { .. } | WalRecordKind::SettingsChanged { .. })
}

impl WalInspector<'_> {
    fn inspect_block(&mut self, block: &FetchedWalBlock) -> Result<()> {
        let scan = match &mut self.scan {
            Some(scan) => scan,
            None => self.scan.insert(RecordScan::starting_at(block)?),
        };
        let geometry = scan.geometry;
        let notable_records = scan.notable_records(block, self.archived_wal.backup_end, &mut self.findings.ending)?;
        self.check_agrees_with_backup(block)?;
        self.findings.stored_bytes += block.stored_bytes;
        for record in notable_records {
            self.note_record(geometry, record)?;
        }
        Ok(())
    }

    /// Adds what `record` needs to the findings, or fails if recovery cannot get past it.
    fn note_record(&mut self, geometry: WalGeometry, record: WalRecord) -> Result<()> {
        let WalRecord { start, end, previous, kind } = record;
        match kind {
            // A tablespace without a location lies inside the data directory, and needs nothing.
            WalRecordKind::CreateTablespace { oid, location, location_offset } if !location.is_empty() => {
                let mut record_wal = vec![0; end.since(start).min(BLOCK_BYTES) as usize];
                self.archived_wal.reader.read(start, &mut record_wal)?;
                let patches = WalPatches::emptying_location(geometry, start, &record_wal, location_offset)
                    .ok_or_else(|| damaged(format_args!("the record at {start} is malformed")))?;
                let tablespace = Tablespace { oid, location };
                self.findings.created_tablespaces.push(CreatedTablespace { tablespace, patches });
            }
            WalRecordKind::SettingsChanged { is_wal_level_minimal: true, .. } => {
                let message = format!("cannot recover past {start}: the server then ran with wal_level = minimal");
                let hint = format!("restore a later backup; to accept the loss, pass --target-lsn {previous}");
                return Err(Failure::new(Reason::WalGap, message, hint));
            }
            WalRecordKind::SettingsChanged { capacity, .. } => {
                self.findings.capacity = self.findings.capacity.at_least(capacity);
            }
            _ => {}
        }
        Ok(())
    }

    /// Compares the part of `block` that the backup holds too. A cluster that was rolled back writes other WAL under
    /// the same names, which must never be replayed on its backup.
    fn check_agrees_with_backup(&mut self, block: &FetchedWalBlock) -> Result<()> {
        let backup_end = self.archived_wal.backup_end;
        let shared_bytes = backup_end.since(block.range.start).min(block.wal().len() as u64);
        if shared_bytes == 0 {
            return Ok(());
        }
        let own_wal = self
            .read_own_wal(block.range.start, shared_bytes)
            .inspect_err(|failure| self.is_own_wal_damaged = failure.reason.is_damage())?;
        if block.wal().starts_with(&own_wal[..shared_bytes as usize]) {
            return Ok(());
        }
        let message = format!(
            "the archive's WAL before {backup_end} is not the backup's: one is of a cluster that was rolled back"
        );
        let hint = "restore to the backup's end with --backup, or choose an older one";
        Err(Failure::new(Reason::WalConflict, message, hint))
    }

    /// Reads at least `bytes` from `start` on out of the backup's last segment of WAL, in whole pages.
    fn read_own_wal(&self, start: Lsn, bytes: u64) -> Result<Vec<u8>> {
        let segment_bytes = self.archived_wal.segment_bytes();
        let last_byte_of_backup = Lsn(self.archived_wal.backup_end.0 - 1);
        let backup_history = self.archived_wal.history.span_at(last_byte_of_backup).history;
        let name = start.segment_name(backup_history.timeline, segment_bytes);
        let offset = start.0 % segment_bytes;
        let pages = offset..offset + bytes.next_multiple_of(PAGE_BYTES as u64);
        let own_wal = self.own_wal.read_file(&RelPath::known(&format!("pg_wal/{name}")), pages)?;
        own_wal.ok_or_else(|| damaged(format_args!("backup {} lacks {name}", self.own_wal.manifest.id)))
    }
}
