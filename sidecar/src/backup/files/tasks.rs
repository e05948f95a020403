//! Cutting the source's files into tasks of similar size for the reader threads.
//!
//! A slice is a range of one file. A task is one slice of a large file, or a batch of small files, each as one slice.
//! Tasks keep the order in which the files were added.

use std::ops::Range;
use std::sync::Arc;

use super::known_pages::KnownPages;
use super::walk::unless_vanished;
use crate::host::io::dir::Dir;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::reporting::error::Result;
use crate::repository::format::record::{Entry, EntryKind, MAX_FILE_BYTES};

/// A task is large enough that a restore fetches long stretches, and small enough that the readers finish together.
const TASK_BYTES: u64 = 32 << 20;
const MAX_SLICES_PER_TASK: usize = 256;

/// Slices for one reader. They all lie in one directory, so that queued tasks hold few file descriptors.
pub struct ReadTask {
    pub dir: Arc<Dir>,
    pub slices: Vec<FileSlice>,
}

/// A range of a file. A directory, a link or an empty file has one slice too, with an empty range.
pub struct FileSlice {
    pub entry: Entry,
    pub range: Range<u64>,
    /// What the repository holds of the slice. This is empty until it has been looked up.
    pub known: KnownPages,
    /// The file is open already if it has several slices, or may be replaced.
    open_file: Option<Arc<FileReader>>,
}

impl FileSlice {
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Opens the slice's file, which lies in `dir`, unless it is open already. Returns `None` if it is gone.
    pub fn open(&self, dir: &Dir, method: ReadMethod) -> Result<Option<Arc<FileReader>>> {
        if let Some(file) = &self.open_file {
            return Ok(Some(file.clone()));
        }
        let name = self.entry.path.name();
        let file = unless_vanished(FileReader::open(dir, name, method), dir, name)?;
        Ok(file.map(Arc::new))
    }
}

/// Gathers files into tasks, and passes each full task to `submit`.
pub struct ReadTaskBatcher<Submit> {
    submit: Submit,
    read_method: ReadMethod,
    /// This is a whole number of reads.
    max_task_bytes: u64,
    /// The task that is being filled.
    pending: Option<ReadTask>,
    pending_bytes: u64,
}

impl<Submit: FnMut(ReadTask) -> Result<()>> ReadTaskBatcher<Submit> {
    pub fn new(read_size_bytes: usize, read_method: ReadMethod, submit: Submit) -> Self {
        let max_task_bytes = TASK_BYTES.next_multiple_of(read_size_bytes as u64);
        Self { submit, read_method, max_task_bytes, pending: None, pending_bytes: 0 }
    }

    /// Adds an entry that lies in `dir`. A file that fits into one task is left for its reader to open.
    pub fn add(&mut self, dir: &Arc<Dir>, entry: Entry) -> Result<()> {
        let file_bytes = entry.bytes();
        if file_bytes > self.max_task_bytes {
            return self.open_and_add(dir, entry);
        }
        self.add_slice(dir, FileSlice { entry, range: 0..file_bytes, known: KnownPages::default(), open_file: None })
    }

    /// Opens a file at once and takes its length from there, so that the length and all of the slices are of one file
    /// even if another takes its name. A file that is gone is left out.
    pub fn open_and_add(&mut self, dir: &Arc<Dir>, mut entry: Entry) -> Result<()> {
        let name = entry.path.name();
        let Some(file) = unless_vanished(FileReader::open(dir, name, self.read_method), dir, name)? else {
            return Ok(());
        };
        let Some(stat) = unless_vanished(file.stat(), dir, name)? else { return Ok(()) };
        let file = Arc::new(file);
        let file_bytes = (stat.st_size as u64).min(MAX_FILE_BYTES);
        entry.kind = EntryKind::File { bytes: file_bytes };

        // Even an empty file gets a slice, so that it is listed.
        for start in (0..file_bytes.max(1)).step_by(self.max_task_bytes as usize) {
            let slice = FileSlice {
                entry: entry.clone(),
                range: start..file_bytes.min(start + self.max_task_bytes),
                known: KnownPages::default(),
                open_file: Some(file.clone()),
            };
            self.add_slice(dir, slice)?;
        }
        Ok(())
    }

    fn add_slice(&mut self, dir: &Arc<Dir>, slice: FileSlice) -> Result<()> {
        if let Some(task) = &self.pending {
            let is_too_large = self.pending_bytes + slice.bytes() > self.max_task_bytes;
            let is_full = task.slices.len() == MAX_SLICES_PER_TASK;
            let is_of_another_dir = !Arc::ptr_eq(&task.dir, dir);
            if is_too_large || is_full || is_of_another_dir {
                self.flush()?;
            }
        }
        self.pending_bytes += slice.bytes();
        let task = self.pending.get_or_insert_with(|| ReadTask { dir: dir.clone(), slices: Vec::new() });
        task.slices.push(slice);
        Ok(())
    }

    /// Submits the task that is being filled, if there is one. Call this after the last file.
    pub fn flush(&mut self) -> Result<()> {
        self.pending_bytes = 0;
        match self.pending.take() {
            Some(task) => (self.submit)(task),
            None => Ok(()),
        }
    }
}
