//! The files in a real server's `pg_wal`, found by position.
//!
//! A temporary slot ends with its session, just before the checkpoint of a shutdown removes old segments. So the next
//! few segments to ship are held open, which keeps them readable whether they are renamed or deleted.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use super::wal_files::{WalFiles, wal_unavailable};
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::dir::Dir;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::control::ControlFile;
use crate::postgres::on_disk::wal::geometry::SegmentHeader;
use crate::postgres::on_disk::wal::geometry::WalGeometry;
use crate::postgres::on_disk::wal::history::{self, History};
use crate::postgres::on_disk::wal::patch::WalPatches;
use crate::reporting::error::{Result, unreadable};
use crate::source::Source;

/// Open segment files, by their names.
type HeldSegments = BTreeMap<String, Arc<FileReader>>;

/// A server's `pg_wal`, as it was opened for one session.
pub struct WalDirectory {
    /// The data directory.
    pub source: Source,
    /// `pg_wal` itself.
    pub dir: Dir,
    pub geometry: WalGeometry,
    /// What a restore has changed in this WAL. Reading undoes it, so that the archive gets the original.
    patches: WalPatches,
    held_segments: Arc<Mutex<HeldSegments>>,
}

/// Where the WAL of a server that has shut down ends.
pub struct WalEnd {
    pub history: History,
    pub position: Lsn,
}

impl WalDirectory {
    /// `previous` is the last session's. If it is of the same cluster, the two share their open files, since an
    /// uploader that waits for the store may still read through it.
    pub fn open(source: Source, previous: Option<&Self>) -> Result<Self> {
        let geometry = ControlFile::read(&source.dir)?.geometry();
        let held_segments = match previous {
            Some(previous) if previous.geometry == geometry => previous.held_segments.clone(),
            _ => Arc::default(),
        };
        let dir = source.wal_dir()?;
        let patches = WalPatches::read(&dir)?;
        Ok(Self { source, dir, geometry, patches, held_segments })
    }

    fn lock_held_segments(&self) -> MutexGuard<'_, HeldSegments> {
        self.held_segments.lock().expect("no panic holds this lock")
    }

    /// The name of the file to read `position` from, which is that of the newest timeline in its segment. A timeline's
    /// first file begins with a copy of its parent's last one, which may have been renamed since.
    fn segment_name(&self, history: &History, position: Lsn) -> String {
        let segment_bytes = self.geometry.segment_bytes;
        let last_byte = position.segment_start(segment_bytes).plus(segment_bytes - 1);
        let newest = history.span_at(last_byte).history;
        position.segment_name(newest.timeline, segment_bytes)
    }

    /// Opens the file of that name, or else gives the one that was held open under it.
    fn open_segment(&self, name: &str) -> io::Result<Arc<FileReader>> {
        // It is read through the page cache, which WAL has just passed. A direct read would hold up commits.
        match FileReader::open(&self.dir, name.as_ref(), ReadMethod::Sparing) {
            Ok(file) => Ok(Arc::new(file)),
            Err(error) => self.lock_held_segments().get(name).cloned().ok_or(error),
        }
    }

    /// Holds open `count` segments from `position` on, and closes the others. Unless `count` is 0, it also keeps later
    /// ones that it holds and that the server has removed meanwhile.
    pub fn hold_open(&self, history: &History, position: Lsn, count: u64) {
        let held_count = self.lock_held_segments().len() as u64;
        let mut wanted = HeldSegments::new();
        for number in 0..count + held_count {
            let name = self.segment_name(history, position.plus(number * self.geometry.segment_bytes));
            let is_wanted = number < count || (count > 0 && self.is_held_but_removed(&name));
            if is_wanted && let Ok(file) = self.open_segment(&name) {
                wanted.insert(name, file);
            }
        }
        *self.lock_held_segments() = wanted;
    }

    fn is_held_but_removed(&self, name: &String) -> bool {
        self.lock_held_segments().contains_key(name) && !self.dir.contains(name)
    }

    /// The timeline that a standby replays `position` on, if that is a later one than `known`. A standby fetches every
    /// history file, but only its own timeline's WAL, so the segment files tell which it follows.
    pub fn later_timeline_at(&self, known: &History, position: Lsn) -> Result<Option<History>> {
        let mut followed = None;
        for timeline in (known.timeline.0.saturating_add(1)..).map(Timeline) {
            if !self.dir.contains(history::file_name(timeline)) {
                break;
            }
            let history = History::read(&self.dir, timeline)?;
            let has_forked = history.forks.last().is_some_and(|fork| fork.at < position);
            let descends_from_known = has_forked && history.includes_wal_of(known, Lsn(0));
            if descends_from_known && self.dir.contains(self.segment_name(&history, Lsn(position.0 - 1))) {
                followed = Some(history);
            }
        }
        Ok(followed)
    }

    /// How far the files alone prove a primary's WAL to be durable, given that it is up to `position`. PostgreSQL syncs
    /// each segment before it writes to the next, so a segment is finished once the next has its own header.
    pub fn finished_up_to(&self, history: &History, mut position: Lsn) -> Lsn {
        let segment_bytes = self.geometry.segment_bytes;
        loop {
            let next_segment = position.segment_start(segment_bytes).plus(segment_bytes);
            // A recycled file still has the header of the segment that it was before.
            let first_page = self.read(history, next_segment, self.geometry.page_bytes);
            let header = first_page.ok().and_then(|page| SegmentHeader::parse(&page));
            if header != Some(SegmentHeader { geometry: self.geometry, start: next_segment }) {
                return position;
            }
            position = next_segment;
        }
    }

    /// Where WAL ends, if the server has shut down cleanly as a primary: just after its shutdown checkpoint.
    pub fn end_after_shutdown(&self) -> Option<WalEnd> {
        let control = ControlFile::read(&self.source.dir).ok()?;
        if control.geometry() != self.geometry {
            return None;
        }
        let checkpoint = control.shutdown_checkpoint?;
        let history = History::read(&self.dir, control.timeline).ok()?;
        // A record begins with its length.
        let record_head = self.read(&history, checkpoint, 8).ok()?;
        let record_bytes = u32::from_ne_bytes(*record_head.first_chunk()?);
        Some(WalEnd { history, position: self.geometry.short_record_end(checkpoint, record_bytes) })
    }
}

impl WalFiles for WalDirectory {
    fn geometry(&self) -> WalGeometry {
        self.geometry
    }

    fn read(&self, history: &History, start: Lsn, len: usize) -> Result<AlignedBuf> {
        let name = self.segment_name(history, start);
        let offset = start.0 % self.geometry.segment_bytes;
        let mut buffer = AlignedBuf::new(len);
        match self.open_segment(&name).and_then(|file| file.read_at(&mut buffer, offset, len)) {
            Ok(read_bytes) if read_bytes == len => {
                self.patches.undo(start, &mut buffer[..len]);
                Ok(buffer)
            }
            Ok(_) => Err(wal_unavailable(format_args!("{name} is too short"))),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(wal_unavailable(format_args!("the server has removed {name}")))
            }
            Err(error) => Err(unreadable(&self.dir.path().join(name), error)),
        }
    }

    fn redo(&self) -> Result<Lsn> {
        Ok(ControlFile::read(&self.source.dir)?.redo)
    }

    fn history_file(&self, history: &History) -> Option<Vec<u8>> {
        self.dir.read_small(history::file_name(history.timeline)).ok()
    }
}
