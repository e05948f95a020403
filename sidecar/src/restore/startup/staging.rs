//! The archived WAL of one restore: checking all of it before anything is written, and then putting it into the
//! restored `pg_wal`, so that a stock PostgreSQL needs nothing else to recover.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::concurrency::pipeline::{self, Abort, Worker};
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::writer::FileWriter;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::Capacity;
use crate::postgres::on_disk::history::History;
use crate::postgres::on_disk::wal::{Geometry, Scanner};
use crate::postgres::on_disk::wal_patch::WalPatches;
use crate::postgres::on_disk::wal_record::{Meaning, WalRecord};
use crate::recovery::plan::Recovery;
use crate::recovery::search::Stop;
use crate::reporting::error::{Failure, Reason, Result, damaged, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::archive::piece::{BLOCK_BYTES, blocks};
use crate::repository::archive::reader::WalReader;
use crate::repository::backups::stored::StoredFiles;
use crate::repository::format::fingerprint::PAGE_BYTES;
use crate::repository::format::path::RelPath;

pub struct Staging<'a> {
    reader: WalReader<'a>,
    /// From the start of the segment in which the backup's own WAL ends.
    pub range: Range<Lsn>,
    backup_end: Lsn,
    /// The route's, as far as the last record.
    pub history: History,
    pub last_record: Lsn,
}

/// What replay will need, beyond the backup.
#[derive(Default)]
pub struct Inspection {
    pub tablespaces: Vec<CreatedTablespace>,
    /// The highest that the server was started with meanwhile.
    pub capacity: Capacity,
    pub stored_bytes: u64,
}

pub struct CreatedTablespace {
    pub oid: u32,
    pub location: String,
    /// What makes replay use a link that the restore has made.
    pub patches: WalPatches,
}

struct Block {
    range: Range<Lsn>,
    buffer: AlignedBuf,
    stored_bytes: u64,
}

impl Block {
    fn wal(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.range.end.since(self.range.start) as usize]
    }
}

struct Fetcher<'a>(WalReader<'a>);

impl Worker for Fetcher<'_> {
    type Task = Range<Lsn>;
    type Output = Block;

    fn process(&mut self, range: Range<Lsn>) -> Result<Block> {
        let buffer = AlignedBuf::new(range.end.since(range.start) as usize);
        let mut block = Block { range: range.clone(), buffer, stored_bytes: 0 };
        block.stored_bytes = self.0.read(range.start, block.wal())?;
        Ok(block)
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

impl<'a> Staging<'a> {
    /// `None` if the backup's own WAL is all that is needed.
    pub fn new(repository: &'a Repository, Recovery { manifest, replay }: &'a Recovery<'a>) -> Option<Self> {
        let (route, Stop { last_record, end }) = replay.as_ref()?;
        Some(Self {
            reader: route.reader(repository, manifest.wal_segment_bytes()),
            range: manifest.anchor()?..*end,
            backup_end: manifest.online()?.end(),
            history: route.history.leg_at(*last_record).0,
            last_record: *last_record,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.range.end.since(self.range.start).next_multiple_of(self.reader.segment_bytes)
    }

    fn for_each_block(&self, threads: usize, mut consume: impl FnMut(Block) -> Result<()>) -> Result<()> {
        let mut ranges = blocks(self.range.clone(), self.reader.segment_bytes).peekable();
        // It goes in batches, since each block that waits its turn takes up to 16 MiB.
        while ranges.peek().is_some() {
            let batch: Vec<_> = ranges.by_ref().take(2 * threads).collect();
            let fetchers = (0..threads).map(|_| Fetcher(self.reader)).collect();
            let submit_all =
                |queue: &pipeline::Submitter<Fetcher>| batch.into_iter().try_for_each(|it| queue.submit(it));
            pipeline::run("wal", &Abort::default(), fetchers, submit_all, &mut consume)?;
        }
        Ok(())
    }

    /// Checks every record, and writes nothing. `own_wal` is the backup's.
    pub fn inspect(&self, own_wal: &StoredFiles, threads: usize) -> Result<Inspection> {
        let (mut inspection, mut scanning) = (Inspection::default(), None);
        self.for_each_block(threads, |mut block| {
            let start = block.range.start;
            if scanning.is_none() {
                let geometry = Geometry::of_segment(block.wal()).map(|(geometry, _)| geometry);
                scanning = geometry.map(|geometry| (geometry, Scanner::at_segment(geometry, start)));
            }
            let (geometry, scanner) =
                scanning.as_mut().ok_or_else(|| damaged("in the archive, a segment has no header"))?;
            let mut notable = Vec::new();
            let fed = scanner.feed(block.wal(), |record| {
                let is_notable =
                    matches!(record.meaning, Meaning::CreateTablespace { .. } | Meaning::SettingsChanged { .. });
                notable.extend((is_notable && record.start >= self.backup_end).then_some(record));
            });
            fed.map_err(|cause| damaged(format_args!("in the archive, {cause}")))?;
            self.check_against_backup(own_wal, start, block.wal())?;
            inspection.stored_bytes += block.stored_bytes;
            notable.into_iter().try_for_each(|record| self.note(&mut inspection, *geometry, record))
        })?;
        Ok(inspection)
    }

    fn note(&self, inspection: &mut Inspection, geometry: Geometry, record: WalRecord) -> Result<()> {
        let WalRecord { start, end, previous, meaning } = record;
        match meaning {
            Meaning::CreateTablespace { oid, location, location_offset } if !location.is_empty() => {
                let mut wal = vec![0; end.since(start).min(BLOCK_BYTES) as usize];
                self.reader.read(start, &mut wal)?;
                let patches = WalPatches::emptying_location(geometry, start, &wal, location_offset);
                let patches = patches.ok_or_else(|| damaged(format_args!("the record at {start} is malformed")))?;
                inspection.tablespaces.push(CreatedTablespace { oid, location, patches });
            }
            Meaning::SettingsChanged { is_wal_level_minimal: true, .. } => {
                let message = format!("cannot recover past {start}: the server then ran with wal_level = minimal");
                let hint = format!("restore a later backup; to accept the loss, pass --target-lsn {previous}");
                return Err(Failure::new(Reason::WalGap, message, hint));
            }
            Meaning::SettingsChanged { capacity, .. } => inspection.capacity = inspection.capacity.at_least(capacity),
            _ => {}
        }
        Ok(())
    }

    /// A cluster that was rolled back writes other WAL under the same names, which must never be replayed on its backup.
    fn check_against_backup(&self, own_wal: &StoredFiles, start: Lsn, wal: &[u8]) -> Result<()> {
        let shared_bytes = self.backup_end.since(start).min(wal.len() as u64);
        if shared_bytes == 0 {
            return Ok(());
        }
        let segment_bytes = self.reader.segment_bytes;
        let name = start.segment_name(self.history.leg_at(Lsn(self.backup_end.0 - 1)).0.timeline, segment_bytes);
        let offset = start.0 % segment_bytes;
        let pages = offset..offset + shared_bytes.next_multiple_of(PAGE_BYTES as u64);
        let own = own_wal.read_file(&RelPath::known(&format!("pg_wal/{name}")), pages)?;
        let own = own.ok_or_else(|| damaged(format_args!("backup {} lacks {name}", own_wal.manifest.id)))?;
        if wal.starts_with(&own[..shared_bytes as usize]) {
            return Ok(());
        }
        let message = format!(
            "the archive's WAL before {} is not the backup's: one is of a cluster that was rolled back",
            self.backup_end
        );
        Err(Failure::new(
            Reason::WalConflict,
            message,
            "restore to the backup's end with --backup, or choose an older one",
        ))
    }

    /// Gives each file to `finish`.
    pub fn stage(
        &self,
        dir: &Path,
        threads: usize,
        patches: &WalPatches,
        finish: impl Fn(FileWriter) -> io::Result<()>,
        observer: &dyn Observer,
    ) -> Result<()> {
        self.for_each_block(threads, |mut block| {
            let start = block.range.start;
            patches.apply(start, block.wal());
            for (path, end) in self.files_holding(dir, start) {
                let len = end.min(block.range.end).since(start) as usize;
                let write = |file: FileWriter| {
                    file.write_at(&block.buffer[..len], start.0 % self.reader.segment_bytes).and_then(|()| finish(file))
                };
                self.open(&path).and_then(write).map_err(|error| unwritable(&path, error))?;
            }
            observer.advance(block.range.end.since(start));
            Ok(())
        })
    }

    /// The file of each timeline that has WAL in the segment of `position`, and where that timeline is left. Recovery
    /// reads only the newest, but the WAL summarizer reads each up to its fork.
    fn files_holding(&self, dir: &Path, position: Lsn) -> Vec<(PathBuf, Lsn)> {
        let segment_bytes = self.reader.segment_bytes;
        let segment_end = position.segment_start(segment_bytes).plus(segment_bytes);
        let (mut files, mut begins) = (Vec::new(), Lsn(0));
        for (leg, end) in self.history.legs() {
            if begins < segment_end && begins < end && position < end {
                files.push((dir.join(position.segment_name(leg.timeline, segment_bytes)), end));
            }
            begins = end;
        }
        files
    }

    fn open(&self, path: &Path) -> io::Result<FileWriter> {
        let segment_bytes = self.reader.segment_bytes;
        match FileWriter::create(path, 0o600) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => FileWriter::reopen(path, segment_bytes),
            created => created.and_then(|file| file.file().set_len(segment_bytes).map(|()| file)),
        }
    }
}

/// Replay links a new tablespace to its original path, which must be there and must not be another server's.
pub fn prepare_tablespace(path: &Path) -> Result<()> {
    if path.is_absolute() && fs::read_dir(path).map_or(true, |mut entries| entries.next().is_none()) {
        return crate::host::io::writer::create_dirs_durably(path, 0o755).map_err(|error| unwritable(path, error));
    }
    Err(Failure::new(
        Reason::TargetNotEmpty,
        format!("the WAL to replay creates a tablespace in {}, which is not empty", path.display()),
        "restore on another machine, or from a backup taken after the tablespace was created, with --tablespace",
    ))
}
