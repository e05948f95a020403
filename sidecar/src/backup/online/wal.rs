//! Storing a backup's own WAL from `pg_wal`, segment by segment as the server fills them.
//!
//! Every record is checked on the way, so a backup never holds WAL that would not replay. The segments go into packs,
//! which are objects of compressed pages, and an index lists them as the files of `pg_wal`.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::Receiver;

use crate::backup::context::BackupContext;
use crate::host::io::buffer::{AlignedBuf, Pool};
use crate::host::io::dir::Dir;
use crate::host::io::reader::FileReader;
use crate::postgres::lsn::{Lsn, Timeline, WalRange};
use crate::postgres::on_disk::control::ControlFile;
use crate::postgres::on_disk::wal::history::HistoryFile;
use crate::postgres::on_disk::wal::history::{History, read_history_files};
use crate::postgres::on_disk::wal::record::WalRecordKind;
use crate::postgres::on_disk::wal::scanner::WalScanner;
use crate::reporting::error::{Failure, Reason, Result, unreadable};
use crate::repository::backups::writing::index_writer::IndexWriter;
use crate::repository::backups::writing::pack_writer::PackWriter;
use crate::repository::format::index::IndexRef;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, EntryKind};

/// How far the WAL may be copied.
pub enum WalCopyLimit {
    /// The server has come this far, so all WAL before it is safe to read.
    ServerPosition(Lsn),
    /// The backup has stopped, and its last record ends here.
    BackupEnd(Lsn),
}

/// The WAL that a backup has stored.
pub struct BackupWal {
    pub index: IndexRef,
    /// There is one range for each timeline, oldest first.
    pub ranges: Vec<WalRange>,
    /// Where the last record starts. This is `None` if the starting checkpoint is all there is.
    pub last_record: Option<Lsn>,
}

/// Whether the records of a segment's file are checked while it is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RecordCheck {
    Check,
    Skip,
}

pub struct BackupWalCopier<'a> {
    context: &'a BackupContext<'a>,
    wal_dir: &'a Dir,
    segment_bytes: u64,
    scanner: WalScanner,
    has_seen_tablespace_created: bool,
    /// There is one range for each timeline so far. The last one gets its end only when the backup does.
    ranges: Vec<WalRange>,
    /// The start of the first segment that is not yet stored.
    next_segment: Lsn,
    buffer: AlignedBuf,
    pack: PackWriter<'a>,
    index: IndexWriter<'a>,
}

impl<'a> BackupWalCopier<'a> {
    /// `control` must have been read after the backup started, at `start`.
    pub fn new(
        context: &'a BackupContext<'a>,
        wal_dir: &'a Dir,
        pack_buffers: &'a Pool,
        control: &ControlFile,
        start: Lsn,
    ) -> Self {
        let run = &context.basis.wal_run;
        Self {
            context,
            wal_dir,
            segment_bytes: control.wal_segment_bytes,
            scanner: WalScanner::at_record(control.geometry(), start),
            has_seen_tablespace_created: false,
            ranges: vec![WalRange { timeline: control.timeline, start, end: start }],
            next_segment: start.segment_start(control.wal_segment_bytes),
            buffer: AlignedBuf::new(context.request.plan.wal_read_bytes() as usize),
            pack: PackWriter::new(context.uploads, run, pack_buffers).urgent(),
            index: IndexWriter::new(context.uploads, run),
        }
    }

    /// Copies as far as each of the `limits` allows, until one is the backup's end, and keeps the LSN in `read_up_to`
    /// up to date. Returns `None` if the channel closes first, which means that the backup was given up.
    pub fn copy_until_end(
        mut self,
        limits: &Receiver<WalCopyLimit>,
        read_up_to: &AtomicU64,
    ) -> Result<Option<BackupWal>> {
        for limit in limits {
            match limit {
                WalCopyLimit::ServerPosition(position) => self.store_whole_segments_before(position, read_up_to)?,
                WalCopyLimit::BackupEnd(end) => {
                    self.store_whole_segments_before(end, read_up_to)?;
                    return self.finish(end).map(Some);
                }
            }
        }
        Ok(None)
    }

    fn store_whole_segments_before(&mut self, position: Lsn, read_up_to: &AtomicU64) -> Result<()> {
        while self.next_segment_end() <= position {
            let segment_end = self.next_segment_end();
            self.store_next_segment(segment_end)?;
            read_up_to.store(segment_end.0, Relaxed);
        }
        Ok(())
    }

    /// Stores what is left before `end`, where a record ends.
    fn finish(mut self, end: Lsn) -> Result<BackupWal> {
        while self.next_segment < end {
            self.store_next_segment(end.min(self.next_segment_end()))?;
        }
        self.current_range().end = end;
        let last_record = self.scanner.finish().map_err(wal_unavailable)?;
        self.pack.finish()?;
        let index = self.index.finish()?;
        // Recovery starts after a checkpoint that is its own redo point, so it could never stop there.
        let is_only_checkpoint = last_record == self.ranges[0].start;
        let last_record = if is_only_checkpoint { None } else { Some(last_record) };
        Ok(BackupWal { index, ranges: self.ranges, last_record })
    }

    fn next_segment_end(&self) -> Lsn {
        Lsn(self.next_segment.0 + self.segment_bytes)
    }

    /// The name of the next segment's file on `timeline`.
    fn next_segment_name(&self, timeline: Timeline) -> String {
        self.next_segment.segment_name(timeline, self.segment_bytes)
    }

    fn has_next_segment_on(&self, timeline: Timeline) -> bool {
        self.wal_dir.contains(self.next_segment_name(timeline))
    }

    fn current_range(&mut self) -> &mut WalRange {
        self.ranges.last_mut().expect("there is always one")
    }

    /// Stores the next segment as far as `end`, and moves on to the one after it.
    fn store_next_segment(&mut self, end: Lsn) -> Result<()> {
        self.follow_timeline_switches(end)?;
        let timeline = self.current_range().timeline;
        self.store_segment_file(timeline, end, RecordCheck::Check)?;
        self.next_segment = self.next_segment_end();
        // Replay would link the tablespace to its original path, which on this machine is the live one.
        if self.has_seen_tablespace_created {
            let message = "cannot finish the backup: a tablespace was created since its checkpoint";
            let hint = "back up again; for a standby, first run CHECKPOINT on the primary";
            return Err(Failure::new(Reason::BackupInterrupted, message, hint));
        }
        Ok(())
    }

    /// Moves to each timeline that forks off the current one in the next segment, before `end`. That happens when a
    /// standby follows its primary to a new timeline.
    fn follow_timeline_switches(&mut self, end: Lsn) -> Result<()> {
        for HistoryFile { timeline: new_timeline, contents } in read_history_files(self.wal_dir)? {
            let old_timeline = self.current_range().timeline;
            let Some(history) = History::parse(new_timeline, &contents) else { continue };
            let Some(fork) = history.forks.last() else { continue };
            let forks_here = fork.timeline == old_timeline && (self.next_segment..end).contains(&fork.at);
            if !forks_here || !self.has_next_segment_on(new_timeline) {
                continue;
            }
            if fork.at > self.next_segment && self.has_next_segment_on(old_timeline) {
                // The new timeline's file starts with a copy of the old one's, so the records are checked there alone.
                self.store_segment_file(old_timeline, fork.at, RecordCheck::Skip)?;
            }
            self.current_range().end = fork.at;
            self.ranges.push(WalRange { timeline: new_timeline, start: fork.at, end: fork.at });
        }
        Ok(())
    }

    /// Stores the next segment's file on `timeline`, at its full length. The bytes from `end` on are stale or still
    /// being written, so zeros are stored in their place.
    fn store_segment_file(&mut self, timeline: Timeline, end: Lsn, record_check: RecordCheck) -> Result<()> {
        let name = self.next_segment_name(timeline);
        let wal_dir = self.wal_dir;
        let read_failure = |error| segment_unreadable(wal_dir, &name, error);
        let file = FileReader::open(wal_dir, name.as_ref(), self.context.read_method).map_err(read_failure)?;
        let entry = Entry {
            path: RelPath::known(&format!("pg_wal/{name}")),
            kind: EntryKind::File { bytes: self.segment_bytes },
            attributes: self.context.new_file_attributes,
        };
        for offset in (0..self.segment_bytes).step_by(self.buffer.len()) {
            self.context.uploads.abort.check()?;
            let bytes_before_end = end.0.saturating_sub(self.next_segment.0 + offset);
            let wanted_bytes = bytes_before_end.min(self.buffer.len() as u64) as usize;
            let read_bytes = self.context.read(&file, &mut self.buffer, offset, wanted_bytes).map_err(read_failure)?;
            if read_bytes < wanted_bytes {
                return Err(wal_unavailable(format_args!("{name} is too short")));
            }
            if record_check == RecordCheck::Check {
                self.check_buffered_records(wanted_bytes, &name)?;
            }
            self.buffer[wanted_bytes..].fill(0);
            let frame_records = self.pack.append_all(&entry, offset, &self.buffer)?;
            self.index.add(&entry, offset, &frame_records)?;
        }
        Ok(())
    }

    /// Checks the records in the first `len` bytes of the buffer, and notes whether one creates a tablespace.
    fn check_buffered_records(&mut self, len: usize, segment_name: &str) -> Result<()> {
        let checked = self.scanner.feed(&self.buffer[..len], |record| {
            self.has_seen_tablespace_created |= matches!(record.kind, WalRecordKind::CreateTablespace { .. });
        });
        checked.map_err(|cause| wal_unavailable(format_args!("in {segment_name}, {cause}")))
    }
}

fn segment_unreadable(wal_dir: &Dir, name: &str, error: io::Error) -> Failure {
    match error.kind() {
        ErrorKind::NotFound => wal_unavailable(format_args!("the server has removed {name}")),
        _ => unreadable(&wal_dir.path().join(name), error),
    }
}

fn wal_unavailable(cause: impl Display) -> Failure {
    let hint = "back up again; if it recurs, raise max_slot_wal_keep_size and check pg_wal with pg_waldump";
    Failure::new(Reason::WalUnavailable, format!("cannot store the backup's WAL: {cause}"), hint)
}
