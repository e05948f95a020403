//! One file that started as a hole: which of its pages are present in the scratch directory, and fetching the rest.
//!
//! Whoever changes the file holds its lock, and marks the pages as present before letting go. A fetched page is written
//! only if it is still absent under that lock, so it never overwrites anything newer. No lock is held during a request.

use std::fs::{File, FileTimes};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use super::lock;
use super::page_map::PageMap;
use super::page_set::{PAGE, PageSet};
use super::scratch::Scratch;
use super::source::{FetchedPages, PageSource, SPAN_PAGES};
use crate::reporting::error::{Failure, Result, unwritable};

/// A full backup stores this many pages in a frame, so fetching fewer would save nothing.
const FRAME_PAGES: u64 = 16;
const PAUSE_BETWEEN_ATTEMPTS: Duration = Duration::from_millis(500);

/// What the deferred files of one directory share.
pub struct Filling {
    pub scratch: Arc<Scratch>,
    pub source: PageSource,
    /// This is `None` if nothing needs to survive a crash.
    pub page_map: Option<PageMap>,
    /// Once a sync has failed, the kernel may have dropped pages that count as present. Nothing is trusted after that.
    pub failed_sync: OnceLock<Failure>,
}

pub struct DeferredFile {
    filling: Arc<Filling>,
    /// Its number in the source.
    number: usize,
    /// Its path in the scratch directory.
    pub path: PathBuf,
    /// Its length in the backup.
    pub bytes: u64,
    /// Where its bits start in the page map.
    map_offset: u64,
    state: Mutex<FileState>,
    fetch_ended: Condvar,
    /// This is held while the page map is written, so that an older set of bits never follows a newer one.
    saving: Mutex<()>,
}

struct FileState {
    present: PageSet,
    /// The pages that some thread is fetching now.
    being_fetched: Vec<Range<u64>>,
    /// Whether the page map lacks some of the present pages.
    has_unsaved_pages: bool,
    /// Once the file has lost its name, this is the way to fill it for those who still have it open.
    unlinked: Option<File>,
}

/// The pages that one thread has undertaken to fetch.
struct Claim {
    needed: Vec<u64>,
    /// These are whole frames around the needed pages, within one span of the source.
    window: Range<u64>,
}

impl DeferredFile {
    /// Describes a file of which no page is present.
    pub fn new(filling: Arc<Filling>, number: usize, path: PathBuf, bytes: u64, map_offset: u64) -> Self {
        let state = FileState {
            present: PageSet::empty(bytes),
            being_fetched: Vec::new(),
            has_unsaved_pages: false,
            unlinked: None,
        };
        let (fetch_ended, saving) = Default::default();
        Self { filling, number, path, bytes, map_offset, state: Mutex::new(state), fetch_ended, saving }
    }

    /// Takes the present pages from the page map. A crash may have come between a truncation or a removal and the
    /// writing of its bits, so those are worked out again from the file.
    pub fn resume(&self) -> io::Result<()> {
        let Some(page_map) = &self.filling.page_map else { return Ok(()) };
        let mut state = lock(&self.state);
        state.present = page_map.load(self.map_offset, self.bytes)?;
        if state.present.absent_count() == 0 {
            return Ok(());
        }
        let remaining_bytes = match self.filling.scratch.open_file(&self.path, OFlags::PATH) {
            Ok(file) => file.metadata()?.len(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            Err(error) => return Err(error),
        };
        if state.present.insert(remaining_bytes.div_ceil(PAGE)..u64::MAX) {
            page_map.store(self.map_offset, &state.present)?;
        }
        Ok(())
    }

    pub fn page_count(&self) -> u64 {
        self.bytes.div_ceil(PAGE)
    }

    pub fn absent_bytes(&self) -> u64 {
        self.bytes.min(lock(&self.state).present.absent_count() * PAGE)
    }

    pub fn is_present(&self, pages: Range<u64>) -> bool {
        lock(&self.state).present.absent_among(pages).next().is_none()
    }

    /// How many pages in a row are present just before `page`, up to `limit`.
    pub fn present_before(&self, page: u64, limit: u64) -> u64 {
        let state = lock(&self.state);
        (page.saturating_sub(limit)..page).rev().take_while(|earlier| state.present.contains(*earlier)).count() as u64
    }

    /// Makes `pages` present. While the store fails in a way that may pass, it tries again for as long as `patience`.
    pub fn fetch(&self, pages: Range<u64>, patience: Duration) -> Result<()> {
        let started_at = Instant::now();
        self.check_trusted()?;
        while let Some(claim) = self.claim(&pages) {
            let fetched = self.filling.source.fetch(self.number, &claim.needed, &claim.window);
            let outcome = fetched.and_then(|fetched| self.install(&fetched).map_err(|error| self.cannot_write(error)));
            lock(&self.state).being_fetched.retain(|window| *window != claim.window);
            self.fetch_ended.notify_all();
            match outcome {
                Err(failure) if failure.reason.is_transient() && started_at.elapsed() < patience => {
                    std::thread::sleep(PAUSE_BETWEEN_ATTEMPTS);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Claims the first absent ones among `pages` that nobody is fetching. It waits while others fetch all that are
    /// absent, and returns `None` once none is.
    fn claim(&self, pages: &Range<u64>) -> Option<Claim> {
        let mut state = lock(&self.state);
        loop {
            state.present.absent_among(pages.clone()).next()?;
            if let Some(claim) = state.find_unclaimed(pages) {
                state.being_fetched.push(claim.window.clone());
                return Some(claim);
            }
            state = self.fetch_ended.wait(state).expect("no panic holds this lock");
        }
    }

    /// Writes those of the fetched pages that are still absent. The file keeps its length and its time.
    fn install(&self, fetched: &FetchedPages) -> io::Result<()> {
        let mut state = lock(&self.state);
        let absent: Vec<u64> = fetched.numbers.iter().copied().filter(|page| !state.present.contains(*page)).collect();
        if absent.is_empty() {
            return Ok(());
        }
        let file = self.open(&state)?;
        let metadata = file.metadata()?;
        for run in absent.chunk_by(|page, next| page + 1 == *next) {
            let pages = run[0]..run[0] + run.len() as u64;
            let contents = fetched.contents(&pages);
            let room_bytes = metadata.len().saturating_sub(pages.start * PAGE) as usize;
            file.write_all_at(&contents[..contents.len().min(room_bytes)], pages.start * PAGE)?;
            state.mark_present(pages);
        }
        file.set_times(FileTimes::new().set_modified(metadata.modified()?))
    }

    fn open(&self, state: &FileState) -> io::Result<File> {
        match &state.unlinked {
            Some(file) => file.try_clone(),
            None => self.filling.scratch.open_file(&self.path, OFlags::RDWR),
        }
    }

    /// Runs `change`, which must leave the scratch file with the truth about `pages`.
    pub fn overwrite(&self, pages: Range<u64>, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let mut state = lock(&self.state);
        if state.present.absent_count() == 0 {
            drop(state);
            return change();
        }
        change()?;
        state.mark_present(pages);
        Ok(())
    }

    /// Makes the file durable, and then the knowledge of which pages it has. `file` is an open handle of it.
    pub fn sync(&self, file: &File) -> Result<()> {
        let _saving = lock(&self.saving);
        self.save(file)
    }

    /// Works as [`Self::sync`] does, if pages have become present since that last ran.
    pub fn sync_new_pages(&self) -> Result<()> {
        let _saving = lock(&self.saving);
        let state = lock(&self.state);
        if !state.has_unsaved_pages || self.filling.page_map.is_none() {
            return self.check_trusted();
        }
        let file = self.open(&state).map_err(|error| self.cannot_write(error))?;
        drop(state);
        self.save(&file)
    }

    fn save(&self, file: &File) -> Result<()> {
        self.check_trusted()?;
        let Some(page_map) = &self.filling.page_map else { return Ok(()) };
        // The pages are noted before the sync, so that all of them are covered by it.
        let unsaved = lock(&self.state).take_unsaved();
        let saved = file.sync_all().and_then(|()| match unsaved {
            Some(present) => page_map.store(self.map_offset, &present),
            None => Ok(()),
        });
        saved.map_err(|error| self.distrust(error))
    }

    /// Runs `remove`, which takes the file's name away. Another file may get that name, so the page map then says for
    /// good that nothing is to be fetched for it.
    pub fn unlink(&self, remove: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let _saving = lock(&self.saving);
        let mut state = lock(&self.state);
        let file = self.open(&state)?;
        remove()?;
        state.unlinked = Some(file);
        drop(state);

        let Some(page_map) = &self.filling.page_map else { return Ok(()) };
        let mut all_pages = PageSet::empty(self.bytes);
        all_pages.insert(0..u64::MAX);
        // If the bits outlived the removal, the hole would pass for data.
        let parent = self.path.parent().expect("a file lies in a directory");
        let saved =
            self.filling.scratch.sync_directory(parent).and_then(|()| page_map.store(self.map_offset, &all_pages));
        saved.map_err(|error| io::Error::other(self.distrust(error)))
    }

    pub fn is_unlinked(&self) -> bool {
        lock(&self.state).unlinked.is_some()
    }

    fn check_trusted(&self) -> Result<()> {
        self.filling.failed_sync.get().cloned().map_or(Ok(()), Err)
    }

    fn distrust(&self, error: io::Error) -> Failure {
        self.filling.failed_sync.get_or_init(|| self.cannot_write(error)).clone()
    }

    fn cannot_write(&self, error: io::Error) -> Failure {
        unwritable(&self.filling.scratch.path.join(&self.path), error)
    }
}

impl FileState {
    fn mark_present(&mut self, pages: Range<u64>) {
        if self.present.insert(pages) {
            self.has_unsaved_pages = true;
        }
    }

    /// Returns the present pages, unless the page map has them all or must no longer change.
    fn take_unsaved(&mut self) -> Option<PageSet> {
        let has_unsaved_pages = std::mem::take(&mut self.has_unsaved_pages);
        (has_unsaved_pages && self.unlinked.is_none()).then(|| self.present.clone())
    }

    fn find_unclaimed(&self, pages: &Range<u64>) -> Option<Claim> {
        let is_claimed = |page: &u64| self.being_fetched.iter().any(|window| window.contains(page));
        let first = self.present.absent_among(pages.clone()).find(|page| !is_claimed(page))?;
        let span_end = (first + 1).next_multiple_of(SPAN_PAGES).min(pages.end);
        let end = (first..span_end).find(is_claimed).unwrap_or(span_end);
        let needed: Vec<u64> = self.present.absent_among(first..end).collect();
        let window = first - first % FRAME_PAGES..(needed.last()? + 1).next_multiple_of(FRAME_PAGES);
        Some(Claim { needed, window })
    }
}
