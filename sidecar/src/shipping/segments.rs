//! The files in `pg_wal`, found by position.
//!
//! A temporary slot ends with its session, just before the checkpoint of a shutdown removes old segments. So the
//! next few are held open, which keeps them readable whether they are renamed or deleted.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use super::uploader::{WalFiles, unavailable};
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::dir::Dir;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::control::Control;
use crate::postgres::on_disk::history::{self, History, history_of};
use crate::postgres::on_disk::wal::Geometry;
use crate::postgres::on_disk::wal_patch::WalPatches;
use crate::reporting::error::{Result, unreadable};
use crate::source::Source;

pub struct Segments {
    pub source: Source,
    pub dir: Dir,
    pub geometry: Geometry,
    patches: WalPatches,
    held: Arc<Mutex<BTreeMap<String, Arc<FileReader>>>>,
}

impl Segments {
    /// Shares the open files with `before`, which an uploader that waits for the store may still go by.
    pub fn open(source: Source, before: Option<&Self>) -> Result<Self> {
        let geometry = Control::read(&source.dir)?.geometry();
        let held = before.filter(|it| it.geometry == geometry).map(|it| it.held.clone()).unwrap_or_default();
        let dir = source.wal_dir()?;
        Ok(Self { patches: WalPatches::read(&dir)?, dir, source, geometry, held })
    }

    fn held(&self) -> MutexGuard<'_, BTreeMap<String, Arc<FileReader>>> {
        self.held.lock().expect("no panic holds this lock")
    }

    /// A timeline's first file begins with a copy of its parent's last one, which may have been renamed since.
    fn name(&self, history: &History, position: Lsn) -> String {
        let Geometry { segment_bytes, .. } = self.geometry;
        let last_byte = position.segment_start(segment_bytes).plus(segment_bytes - 1);
        position.segment_name(history.leg_at(last_byte).0.timeline, segment_bytes)
    }

    fn file(&self, name: &str) -> std::io::Result<Arc<FileReader>> {
        // Through the cache, which WAL has just passed: a direct read would hold up commits.
        let opened = FileReader::open(&self.dir, name.as_ref(), ReadMethod::Sparing).map(Arc::new);
        opened.or_else(|error| self.held().get(name).cloned().ok_or(error))
    }

    /// Holds `count` segments from `position` on, and any later ones that the server has removed meanwhile.
    pub fn hold(&self, history: &History, position: Lsn, count: u64) {
        let name = |n: u64| self.name(history, position.plus(n * self.geometry.segment_bytes));
        let is_only_held = |name: &String| count > 0 && self.held().contains_key(name) && !self.dir.contains(name);
        let held_count = self.held().len() as u64;
        let names = (0..count).map(name).chain((count..count + held_count).map(name).filter(is_only_held));
        let wanted =
            names.filter_map(|name| Some((self.file(&name).ok()?, name))).map(|(file, name)| (name, file)).collect();
        *self.held() = wanted;
    }

    /// The timeline that a standby replays `position` on. It fetches every history file, but only its own WAL.
    pub fn follow(&self, known: &History, position: Lsn) -> Result<Option<History>> {
        let later = (known.timeline.0.saturating_add(1)..)
            .map(Timeline)
            .take_while(|it| self.dir.contains(history::file_name(*it)));
        let mut found = None;
        for timeline in later {
            let history = history_of(&self.dir, timeline)?;
            let is_entered = history.forks.last().is_some_and(|fork| fork.at < position);
            if is_entered
                && history.passes(known, Lsn(0))
                && self.dir.contains(self.name(&history, Lsn(position.0 - 1)))
            {
                found = Some(history);
            }
        }
        Ok(found)
    }

    /// Where WAL ends, if the server has shut down cleanly as a primary, and on which timeline.
    pub fn end_after_shutdown(&self) -> Option<(History, Lsn)> {
        let control = Control::read(&self.source.dir).ok().filter(|control| control.geometry() == self.geometry)?;
        let (checkpoint, history) = (control.shutdown_checkpoint?, history_of(&self.dir, control.timeline).ok()?);
        let record_bytes = u32::from_ne_bytes(*self.read(&history, checkpoint, 8).ok()?.first_chunk()?);
        Some((history, self.geometry.short_record_end(checkpoint, record_bytes)))
    }
}

impl WalFiles for Segments {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn read(&self, history: &History, start: Lsn, len: usize) -> Result<AlignedBuf> {
        let (name, mut buffer) = (self.name(history, start), AlignedBuf::new(len));
        let read =
            self.file(&name).and_then(|file| file.read_at(&mut buffer, start.0 % self.geometry.segment_bytes, len));
        match read {
            Ok(count) if count == len => {
                self.patches.undo(start, &mut buffer[..len]);
                Ok(buffer)
            }
            Ok(_) => Err(unavailable(format_args!("{name} is too short"))),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Err(unavailable(format_args!("the server has removed {name}")))
            }
            Err(error) => Err(unreadable(&self.dir.path().join(name), error)),
        }
    }

    fn redo(&self) -> Result<Lsn> {
        Ok(Control::read(&self.source.dir)?.redo)
    }

    fn history_file(&self, history: &History) -> Option<Vec<u8>> {
        self.dir.read_small(history::file_name(history.timeline)).ok()
    }
}
