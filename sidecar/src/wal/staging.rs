//! Putting archived WAL into a restored `pg_wal`, so that a stock PostgreSQL needs nothing else to recover.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::recovery::Recovery;
use super::search::{Stop, blocks};
use crate::disk::buffer::AlignedBuf;
use crate::disk::writer::FileWriter;
use crate::error::{Failure, Reason, Result, damaged, unwritable};
use crate::observer::Observer;
use crate::pipeline::{self, Abort, Worker};
use crate::postgres::history::History;
use crate::postgres::lsn::Lsn;
use crate::postgres::wal::{Geometry, Scanner};
use crate::postgres::wal_record::Meaning;
use crate::repository::Repository;
use crate::repository::archive::route::Route;

pub struct Staging<'a> {
    repository: &'a Repository,
    route: &'a Route<'a>,
    segment_bytes: u64,
    /// From the start of the segment in which the backup's own WAL ends.
    range: Range<Lsn>,
    backup_end: Lsn,
    /// The route's, as far as the last record.
    pub history: History,
    pub last_record: Lsn,
}

struct Fetcher<'a>(&'a Staging<'a>);

impl Worker for Fetcher<'_> {
    type Task = Range<Lsn>;
    type Output = (Range<Lsn>, AlignedBuf);

    fn process(&mut self, block: Range<Lsn>) -> Result<Self::Output> {
        let len = block.end.since(block.start) as usize;
        let mut raw = AlignedBuf::new(len);
        self.0.route.read(self.0.repository, block.start, &mut raw[..len]).map(|()| (block, raw))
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
            repository,
            route,
            segment_bytes: manifest.postgres.as_ref()?.wal_segment_bytes,
            range: manifest.anchor()?..*end,
            backup_end: manifest.online()?.end(),
            history: route.history.leg_at(*last_record).0,
            last_record: *last_record,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.range.end.since(self.range.start).next_multiple_of(self.segment_bytes)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.route.within(&self.range).iter().map(|it| it.piece.object.bytes).sum()
    }

    /// Checks every record on the way, and gives each file to `finish`. Returns where replay will make tablespaces.
    pub fn stage(
        &self,
        dir: &Path,
        downloads: u32,
        finish: impl Fn(FileWriter) -> io::Result<()>,
        observer: &dyn Observer,
    ) -> Result<Vec<PathBuf>> {
        let (mut scanner, mut tablespaces) = (None, Vec::new());
        let all: Vec<_> = blocks(self.range.clone(), self.segment_bytes).collect();
        let mut consume = |(block, raw): (Range<Lsn>, AlignedBuf)| {
            let raw = &raw[..block.end.since(block.start) as usize];
            if scanner.is_none() {
                scanner = Geometry::of_segment(raw).map(|(geometry, _)| Scanner::at_segment(geometry, block.start));
            }
            let fed = scanner.as_mut().ok_or_else(|| "a segment has no header".to_owned()).and_then(|scanner| {
                scanner.feed(raw, |record| match record.meaning {
                    Meaning::CreateTablespace { location }
                        if !location.is_empty() && record.start >= self.backup_end =>
                    {
                        tablespaces.push(location.into())
                    }
                    _ => {}
                })
            });
            fed.map_err(|cause| damaged(format_args!("in the archive, {cause}")))?;
            self.check_against_backup(dir, &block, raw)?;
            let path = self.path(dir, block.start, &self.history);
            let written = self
                .open(&path)
                .and_then(|file| file.write_at(raw, block.start.0 % self.segment_bytes).and_then(|()| finish(file)));
            observer.advance(raw.len() as u64);
            written.map_err(|error| unwritable(&path, error))
        };
        // In batches, since each block that waits its turn takes up to 16 MiB.
        let threads = downloads.div_ceil(3) as usize;
        for batch in all.chunks(2 * threads) {
            let submit_all =
                |queue: &pipeline::Submitter<Fetcher>| batch.iter().try_for_each(|block| queue.submit(block.clone()));
            pipeline::run(
                "wal",
                &Abort::default(),
                (0..threads).map(|_| Fetcher(self)).collect(),
                submit_all,
                &mut consume,
            )?;
        }
        Ok(tablespaces)
    }

    /// PostgreSQL reads a segment from the newest timeline that begins in it or before.
    fn path(&self, dir: &Path, position: Lsn, history: &History) -> PathBuf {
        let last_byte = position.segment_start(self.segment_bytes).plus(self.segment_bytes - 1);
        dir.join(position.segment_name(history.leg_at(last_byte).0.timeline, self.segment_bytes))
    }

    fn open(&self, path: &Path) -> io::Result<FileWriter> {
        match FileWriter::create(path, 0o600) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => FileWriter::reopen(path, self.segment_bytes),
            created => created.and_then(|file| file.file().set_len(self.segment_bytes).map(|()| file)),
        }
    }

    /// A cluster that was rolled back writes other WAL under the same names, which must never be replayed on its backup.
    fn check_against_backup(&self, dir: &Path, block: &Range<Lsn>, raw: &[u8]) -> Result<()> {
        let mut own = vec![0; self.backup_end.min(block.end).since(block.start) as usize];
        if own.is_empty() {
            return Ok(());
        }
        let path = self.path(dir, block.start, &self.history.leg_at(Lsn(self.backup_end.0 - 1)).0);
        let read = File::open(&path).and_then(|file| file.read_exact_at(&mut own, block.start.0 % self.segment_bytes));
        read.map_err(|error| unwritable(&path, error))?;
        if raw.starts_with(&own) {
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
}

/// Replay links a new tablespace to its original path, which must be there and must not be another server's.
pub fn prepare_tablespace(path: &Path) -> Result<()> {
    if path.is_absolute() && fs::read_dir(path).map_or(true, |mut entries| entries.next().is_none()) {
        return crate::disk::writer::create_dirs_durably(path, 0o755).map_err(|error| unwritable(path, error));
    }
    Err(Failure::new(
        Reason::TargetNotEmpty,
        format!("the WAL to replay creates a tablespace in {}, which is not empty", path.display()),
        "restore on another machine, or from a backup taken after the tablespace was created, with --tablespace",
    ))
}
