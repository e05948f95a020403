//! Reading files without disturbing the page cache. What was cached before stays cached.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use rustix::fs::{self, OFlags};
use rustix::io::Errno;

use super::buffer::AlignedBuf;
use super::dir::Dir;
use super::sparing::SparingReader;
use super::{ALIGN_BYTES, cache};

/// No device has smaller sectors.
const SECTOR_BYTES: usize = 512;
/// A file that nobody wrote for this long is unlikely to be written during the next read.
const QUIET_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMethod {
    /// Reads use O_DIRECT, and become `Sparing` where the kernel refuses that.
    Direct,
    /// Reads go through the cache, and leave it as it was where the kernel allows.
    Sparing,
    /// Reads go through the cache, and fill it.
    Buffered,
}

/// An open file that several threads may read at once.
pub struct FileReader {
    file: File,
    spares_cache: bool,
    is_direct: AtomicBool,
    /// Sparing reads need a descriptor of their own, which is opened on first use.
    sparing: OnceLock<Option<SparingReader>>,
}

impl FileReader {
    pub fn open(dir: &Dir, name: &OsStr, method: ReadMethod) -> io::Result<Self> {
        Self::open_with(method, |flags| dir.open_file(name, flags))
    }

    /// `open` opens the file, with the flags that it is given besides its own.
    pub fn open_with(method: ReadMethod, open: impl Fn(OFlags) -> io::Result<File>) -> io::Result<Self> {
        let is_direct = method == ReadMethod::Direct;
        let flags = if is_direct { OFlags::DIRECT } else { OFlags::empty() };
        let file = match open(flags) {
            Err(error) if is_direct && Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                return Self::open_with(ReadMethod::Sparing, open);
            }
            opened => opened?,
        };
        let spares_cache = method != ReadMethod::Buffered;
        Ok(Self { file, spares_cache, is_direct: is_direct.into(), sparing: OnceLock::new() })
    }

    /// Whether reads use O_DIRECT. That ends when the kernel refuses one.
    pub fn is_direct(&self) -> bool {
        self.is_direct.load(Relaxed)
    }

    pub fn stat(&self) -> io::Result<fs::Stat> {
        Ok(fs::fstat(&self.file)?)
    }

    /// Returns how much of the range is in the page cache.
    pub fn cached_bytes(&self, range: &Range<u64>) -> io::Result<u64> {
        cache::cached_bytes(&self.file, range)
    }

    /// Whether a direct read here would hold up a writer, or first have to flush what one wrote.
    pub fn is_being_written(&self, offset: u64, len: usize) -> io::Result<bool> {
        let modified = self.file.metadata()?.modified()?;
        // The file's time may be ahead of our clock, and is just as recent then.
        let age = SystemTime::now().duration_since(modified).unwrap_or_else(|ahead| ahead.duration());
        Ok(age < QUIET_AFTER || cache::has_dirty_pages(&self.file, &(offset..offset + len as u64)))
    }

    /// Reads as [`Self::read_at`] does, but avoids O_DIRECT if the cache can be spared in another way.
    pub fn read_beside_writers(&self, buffer: &mut AlignedBuf, offset: u64, len: usize) -> io::Result<usize> {
        match self.read_sparing(&mut buffer[..len], offset)? {
            Some(count) => Ok(count),
            None => self.read_at(buffer, offset, len),
        }
    }

    /// Returns `None`, having read nothing, if the cache cannot be spared here.
    fn read_sparing(&self, buffer: &mut [u8], offset: u64) -> io::Result<Option<usize>> {
        match self.sparing.get_or_init(|| self.reopen_for_sparing().ok()) {
            Some(sparing) => sparing.read_at(buffer, offset),
            None => Ok(None),
        }
    }

    fn reopen_for_sparing(&self) -> io::Result<SparingReader> {
        // The file's name may lead to another file by now, but its descriptor cannot.
        let path = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let open = |flags| fs::open(&path, flags | OFlags::CLOEXEC, fs::Mode::empty());
        // Only the file's owner and root may leave its access time alone.
        let descriptor = open(OFlags::NOATIME).or_else(|_| open(OFlags::empty()))?;
        SparingReader::new(descriptor.into())
    }

    /// Fills the start of `buffer` with `len` bytes, or fewer at the end of the file, and returns how many.
    /// `offset` is a multiple of [`ALIGN_BYTES`].
    pub fn read_at(&self, buffer: &mut AlignedBuf, offset: u64, len: usize) -> io::Result<usize> {
        let is_direct = self.is_direct();
        if self.spares_cache
            && !is_direct
            && let Some(count) = self.read_sparing(&mut buffer[..len], offset)?
        {
            return Ok(count);
        }
        // A direct read of a file's tail asks for an aligned length, and the kernel clips it.
        let aligned_len = len.next_multiple_of(ALIGN_BYTES);
        let mut filled = 0;
        while filled < len {
            let position = offset + filled as u64;
            match rustix::io::pread(&self.file, &mut buffer[filled..aligned_len], position) {
                Ok(0) => break,
                // Only the end of the file is unaligned, and asking again from there is an error.
                Ok(count) if is_direct && !count.is_multiple_of(SECTOR_BYTES) => return Ok(len.min(filled + count)),
                Ok(count) => filled += count,
                Err(Errno::INTR) => {}
                Err(Errno::INVAL) if is_direct && position >= self.stat()?.st_size as u64 => break,
                Err(Errno::INVAL) if is_direct => {
                    self.give_up_direct_reads()?;
                    return self.read_at(buffer, offset, len);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(filled.min(len))
    }

    fn give_up_direct_reads(&self) -> io::Result<()> {
        let flags = fs::fcntl_getfl(&self.file)?;
        fs::fcntl_setfl(&self.file, flags - OFlags::DIRECT)?;
        self.is_direct.store(false, Relaxed);
        Ok(())
    }
}

impl AsFd for FileReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_method_reads_an_unaligned_tail() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let content: Vec<u8> = (0..20_000u32).map(|position| position as u8).collect();
        std::fs::write(&file, &content).unwrap();
        let open = |flags| Ok(fs::open(file.path(), flags, fs::Mode::empty())?.into());
        for method in [ReadMethod::Direct, ReadMethod::Sparing, ReadMethod::Buffered] {
            let mut buffer = AlignedBuf::new(65536);
            let count = FileReader::open_with(method, open).unwrap().read_at(&mut buffer, 8192, 65536).unwrap();
            assert_eq!(&buffer[..count], &content[8192..], "{method:?}");
        }
    }

    #[test]
    fn a_refused_open_falls_back() {
        let refuse_direct = |flags: OFlags| {
            if flags.contains(OFlags::DIRECT) { Err(Errno::INVAL.into()) } else { tempfile::tempfile() }
        };
        assert!(!FileReader::open_with(ReadMethod::Direct, refuse_direct).unwrap().is_direct());
    }
}
