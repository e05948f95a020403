//! Writing files durably without filling the page cache.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{self, Advice, OFlags};
use rustix::io::Errno;

use super::ALIGN_BYTES;

/// Below this a direct write costs more in waiting than it saves in copying.
const MIN_DIRECT_BYTES: usize = 128 * 1024;

/// A file that several threads may write at different offsets.
pub struct FileWriter {
    path: PathBuf,
    buffered: File,
    /// O_DIRECT cannot be chosen for each write, so it has a descriptor of its own. That is `None` where it is refused.
    direct: OnceLock<Option<File>>,
}

impl FileWriter {
    /// Fails if the name is taken, even by a link.
    pub fn create(path: &Path, mode: u32) -> io::Result<Self> {
        let buffered = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
        Ok(Self { path: path.to_owned(), buffered, direct: OnceLock::new() })
    }

    /// Opens a file that exists, never through a link, and gives it that length.
    pub fn reopen(path: &Path, bytes: u64) -> io::Result<Self> {
        let buffered =
            File::from(fs::open(path, OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC, fs::Mode::empty())?);
        buffered.set_len(bytes)?;
        Ok(Self { path: path.to_owned(), buffered, direct: OnceLock::new() })
    }

    pub fn file(&self) -> &File {
        &self.buffered
    }

    /// Reserves the blocks, so that direct writes run in parallel and the file is not fragmented.
    pub fn reserve(&self, bytes: u64) -> io::Result<()> {
        match fs::fallocate(&self.buffered, fs::FallocateFlags::empty(), 0, bytes) {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::INVAL) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Writes the aligned part of `data` directly, and what is left through the cache.
    pub fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        let written = self.write_directly(data, offset)?;
        self.buffered.write_all_at(&data[written..], offset + written as u64)
    }

    /// Returns how many bytes it wrote, which is none where O_DIRECT is refused or would not pay.
    fn write_directly(&self, data: &[u8], offset: u64) -> io::Result<usize> {
        let is_memory_aligned = data.as_ptr().addr().is_multiple_of(rustix::param::page_size());
        if !is_memory_aligned || !offset.is_multiple_of(ALIGN_BYTES as u64) || data.len() < MIN_DIRECT_BYTES {
            return Ok(0);
        }
        let Some(direct) = self.direct.get_or_init(|| self.open_direct()) else { return Ok(0) };
        let aligned_len = data.len() - data.len() % ALIGN_BYTES;
        match direct.write_all_at(&data[..aligned_len], offset) {
            Ok(()) => Ok(aligned_len),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => Ok(0),
            Err(error) => Err(error),
        }
    }

    fn open_direct(&self) -> Option<File> {
        let flags = OFlags::WRONLY | OFlags::DIRECT | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        fs::open(&self.path, flags, fs::Mode::empty()).ok().map(File::from)
    }

    /// Makes the file durable, then drops whatever of it went through the cache.
    pub fn finish(self) -> io::Result<()> {
        self.buffered.sync_all()?;
        fs::fadvise(&self.buffered, 0, None, Advice::DontNeed).ok();
        Ok(())
    }
}

/// Makes the names in a directory durable.
pub fn sync_dir(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some network file systems cannot sync a directory, and need not.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => Ok(()),
        other => other,
    }
}

/// Creates a directory and its missing parents so that they survive a crash.
pub fn create_dirs_durably(path: &Path, mode: u32) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    // The parent of a bare name is empty.
    let parent = &Path::new(".").join(parent);
    create_dirs_durably(parent, mode)?;
    match fs::mkdir(path, fs::Mode::from_raw_mode(mode)) {
        Err(Errno::EXIST) if path.is_dir() => {}
        other => other?,
    }
    sync_dir(parent)
}
