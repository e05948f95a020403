//! Cutting the walk into tasks of similar size: slices of a large file, or batches of small ones.

use std::ops::Range;
use std::sync::Arc;

use super::baseline::Known;
use super::walk::unless_vanished;
use crate::host::io::dir::Dir;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::reporting::error::Result;
use crate::repository::format::record::{Entry, Kind, MAX_FILE_BYTES};

/// Large enough that a restore fetches long runs, small enough that readers finish together.
const TASK_BYTES: u64 = 32 << 20;
const TASK_ENTRIES: usize = 256;

/// All in one directory, so that queued tasks hold few descriptors.
pub struct Task {
    pub dir: Arc<Dir>,
    pub pieces: Vec<Piece>,
}

pub struct Piece {
    pub entry: Entry,
    pub range: Range<u64>,
    /// Open already if the file has several pieces, or may be replaced.
    pub shared: Option<Arc<FileReader>>,
    pub known: Known,
}

impl Piece {
    /// `None` if the file is gone.
    pub fn open(&self, dir: &Dir, method: ReadMethod) -> Result<Option<Arc<FileReader>>> {
        let name = self.entry.path.name();
        let open = || unless_vanished(FileReader::open(dir, name, method).map(Arc::new), dir, name);
        self.shared.clone().map_or_else(open, |file| Ok(Some(file)))
    }
}

pub struct Batcher<S> {
    submit: S,
    method: ReadMethod,
    /// A whole number of reads.
    task_bytes: u64,
    open: Option<Task>,
    open_bytes: u64,
}

impl<S: FnMut(Task) -> Result<()>> Batcher<S> {
    pub fn new(read_bytes: usize, method: ReadMethod, submit: S) -> Self {
        Self { submit, method, task_bytes: TASK_BYTES.next_multiple_of(read_bytes as u64), open: None, open_bytes: 0 }
    }

    pub fn add(&mut self, dir: &Arc<Dir>, entry: Entry) -> Result<()> {
        match entry.bytes() {
            bytes if bytes > self.task_bytes => self.add_open(dir, entry),
            bytes => self.push(dir, Piece { entry, range: 0..bytes, shared: None, known: Known::default() }),
        }
    }

    /// Opens a file at once and takes its length from there, so that both are of one file even if it is replaced.
    pub fn add_open(&mut self, dir: &Arc<Dir>, mut entry: Entry) -> Result<()> {
        let name = entry.path.name();
        let opened = FileReader::open(dir, name, self.method).and_then(|file| Ok((file.stat()?, Arc::new(file))));
        let Some((stat, file)) = unless_vanished(opened, dir, name)? else { return Ok(()) };
        let bytes = (stat.st_size as u64).min(MAX_FILE_BYTES);
        entry.kind = Kind::File { bytes };
        (0..bytes.max(1)).step_by(self.task_bytes as usize).try_for_each(|start| {
            let range = start..bytes.min(start + self.task_bytes);
            self.push(dir, Piece { entry: entry.clone(), range, shared: Some(file.clone()), known: Known::default() })
        })
    }

    fn push(&mut self, dir: &Arc<Dir>, piece: Piece) -> Result<()> {
        let bytes = piece.range.end - piece.range.start;
        let is_full = |task: &Task| self.open_bytes + bytes > self.task_bytes || task.pieces.len() == TASK_ENTRIES;
        if self.open.as_ref().is_some_and(|task| is_full(task) || !Arc::ptr_eq(&task.dir, dir)) {
            self.flush()?;
        }
        self.open.get_or_insert_with(|| Task { dir: dir.clone(), pieces: Vec::new() }).pieces.push(piece);
        self.open_bytes += bytes;
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.open_bytes = 0;
        self.open.take().map_or(Ok(()), &mut self.submit)
    }
}
