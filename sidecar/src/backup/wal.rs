//! Storing a backup's own WAL from `pg_wal`, checked record by record, as segments fill up.

use super::Context;
use crate::host::io::buffer::{AlignedBuf, Pool};
use crate::host::io::dir::Dir;
use crate::host::io::reader::FileReader;
use crate::postgres::lsn::{Lsn, Timeline, WalRange};
use crate::postgres::on_disk::control::Control;
use crate::postgres::on_disk::history::{History, history_files};
use crate::postgres::on_disk::wal::Scanner;
use crate::postgres::on_disk::wal_record::Meaning;
use crate::reporting::error::{Failure, Reason, Result, unreadable};
use crate::repository::backups::index::{Index, IndexWriter};
use crate::repository::backups::pack::PackWriter;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Attributes, Entry, Kind};

pub struct WalCopier<'a> {
    context: &'a Context<'a>,
    dir: &'a Dir,
    attributes: Attributes,
    segment_bytes: u64,
    scanner: Scanner,
    creates_tablespace: bool,
    /// The last one is open-ended until `finish`.
    ranges: Vec<WalRange>,
    /// The start of the first segment that is not yet stored.
    next: Lsn,
    buffer: AlignedBuf,
    pack: PackWriter<'a>,
    index: IndexWriter<'a>,
}

pub struct StoredWal {
    pub index: Index,
    pub ranges: Vec<WalRange>,
    pub last_record: Option<Lsn>,
}

fn unavailable(cause: impl std::fmt::Display) -> Failure {
    let hint = "back up again; if it recurs, raise max_slot_wal_keep_size and check pg_wal with pg_waldump";
    Failure::new(Reason::WalUnavailable, format!("cannot store the backup's WAL: {cause}"), hint)
}

impl<'a> WalCopier<'a> {
    /// `control` was read after the backup started at `start`.
    pub fn new(context: &'a Context<'a>, dir: &'a Dir, pool: &'a Pool, control: &Control, start: Lsn) -> Self {
        Self {
            context,
            dir,
            attributes: context.new_file_attributes,
            segment_bytes: control.wal_segment_bytes,
            scanner: Scanner::at_record(control.geometry(), start),
            creates_tablespace: false,
            ranges: vec![WalRange { timeline: control.timeline, start, end: start }],
            next: start.segment_start(control.wal_segment_bytes),
            buffer: AlignedBuf::new(context.request.plan.wal_read_bytes() as usize),
            pack: PackWriter::new(context.uploads, &context.foundation.wal, pool).urgent(),
            index: IndexWriter::new(context.uploads, &context.foundation.wal),
        }
    }

    /// Stores the next segment if it ends at or before `position`, and returns its end.
    pub fn store_next_before(&mut self, position: Lsn) -> Result<Option<Lsn>> {
        let end = Lsn(self.next.0 + self.segment_bytes);
        if end > position {
            return Ok(None);
        }
        self.store_segment(end).map(|()| Some(end))
    }

    /// Stores what is left before `end`, where a record ends.
    pub fn finish(mut self, end: Lsn) -> Result<StoredWal> {
        while self.next < end {
            self.store_segment(end.min(Lsn(self.next.0 + self.segment_bytes)))?;
        }
        self.open_range().end = end;
        let last_record = self.scanner.finish().map_err(unavailable)?;
        self.pack.finish()?;
        Ok(StoredWal {
            // Recovery starts after a checkpoint that is its own redo point, so it could never stop there.
            last_record: (last_record != self.ranges[0].start).then_some(last_record),
            ranges: self.ranges,
            index: self.index.finish()?,
        })
    }

    fn open_range(&mut self) -> &mut WalRange {
        self.ranges.last_mut().expect("there is always one")
    }

    /// A standby may follow its primary to a new timeline. The new timeline's file then starts with a
    /// copy of the old one's, so it alone is scanned.
    fn store_segment(&mut self, end: Lsn) -> Result<()> {
        for (child, contents) in history_files(self.dir)? {
            let parent = self.open_range().timeline;
            let exists = |timeline| self.dir.contains(self.next.segment_name(timeline, self.segment_bytes));
            let forks_here = |(from, at): &(Timeline, Lsn)| *from == parent && (self.next..end).contains(at);
            if let Some((_, fork)) = History::parse(child, &contents)
                .and_then(|mut it| it.forks.pop())
                .map(|it| (it.timeline, it.at))
                .filter(|fork| forks_here(fork) && exists(child))
            {
                if fork > self.next && exists(parent) {
                    self.store_file(parent, fork, false)?;
                }
                self.open_range().end = fork;
                self.ranges.push(WalRange { timeline: child, start: fork, end: fork });
            }
        }
        let timeline = self.open_range().timeline;
        self.store_file(timeline, end, true)?;
        self.next.0 += self.segment_bytes;
        // Replay would link the tablespace to its original path, which on this machine is the live one.
        if self.creates_tablespace {
            let message = "cannot finish the backup: a tablespace was created since its checkpoint";
            let hint = "back up again; for a standby, first run CHECKPOINT on the primary";
            return Err(Failure::new(Reason::BackupInterrupted, message, hint));
        }
        Ok(())
    }

    /// Bytes from `end` on are stale or still being written, so zeros are stored in their place.
    fn store_file(&mut self, timeline: Timeline, end: Lsn, scan: bool) -> Result<()> {
        let name = self.next.segment_name(timeline, self.segment_bytes);
        let failed = |error: std::io::Error| match error.kind() {
            std::io::ErrorKind::NotFound => unavailable(format_args!("the server has removed {name}")),
            _ => unreadable(&self.dir.path().join(&name), error),
        };
        let file = FileReader::open(self.dir, name.as_ref(), self.context.method).map_err(failed)?;
        let path = RelPath::known(&format!("pg_wal/{name}"));
        let entry = Entry { path, kind: Kind::File { bytes: self.segment_bytes }, attributes: self.attributes };
        for offset in (0..self.segment_bytes).step_by(self.buffer.len()) {
            self.context.uploads.abort.check()?;
            let len = end.0.saturating_sub(self.next.0 + offset).min(self.buffer.len() as u64) as usize;
            if self.context.read(&file, &mut self.buffer, offset, len).map_err(failed)? < len {
                return Err(unavailable(format_args!("{name} is too short")));
            }
            if scan {
                self.scanner
                    .feed(&self.buffer[..len], |record| {
                        self.creates_tablespace |= matches!(record.meaning, Meaning::CreateTablespace { .. })
                    })
                    .map_err(|cause| unavailable(format_args!("in {name}, {cause}")))?;
            }
            self.buffer[len..].fill(0);
            self.index.add(&entry, offset, &self.pack.append_all(&entry, offset, &self.buffer)?)?;
        }
        Ok(())
    }
}
