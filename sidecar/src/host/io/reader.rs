//! Reading files without disturbing the page cache. What was cached before stays cached.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, OFlags, StatxFlags};
use rustix::io::Errno;

use super::buffer::AlignedBuf;
use super::dir::Dir;
use super::sparing::SparingReader;
use super::{ALIGN_BYTES, cache};

/// A file that nobody wrote for this long is unlikely to be written during the next read.
const QUIET_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMethod {
    /// O_DIRECT, and where the kernel refuses that, as `Sparing`.
    Direct,
    /// Through the cache, leaving it as it was where the kernel allows.
    Sparing,
    Buffered,
}

pub struct FileReader {
    file: File,
    spares_cache: bool,
    is_direct: AtomicBool,
    /// On a descriptor of its own, opened on first use.
    sparing: OnceLock<Option<SparingReader>>,
}

impl FileReader {
    pub fn open(dir: &Dir, name: &OsStr, method: ReadMethod) -> io::Result<Self> {
        Self::open_with(method, |flags| dir.open_file(name, flags))
    }

    pub fn open_with(method: ReadMethod, open: impl Fn(OFlags) -> io::Result<File>) -> io::Result<Self> {
        let is_direct = method == ReadMethod::Direct;
        match open(if is_direct { OFlags::DIRECT } else { OFlags::empty() }) {
            Err(error) if is_direct && Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                Self::open_with(ReadMethod::Sparing, open)
            }
            file => {
                let spares_cache = method != ReadMethod::Buffered;
                Ok(Self { file: file?, spares_cache, is_direct: is_direct.into(), sparing: OnceLock::new() })
            }
        }
    }

    pub fn is_direct(&self) -> bool {
        self.is_direct.load(Relaxed)
    }

    pub fn stat(&self) -> io::Result<fs::Stat> {
        Ok(fs::fstat(&self.file)?)
    }

    pub fn cached_bytes(&self, range: &std::ops::Range<u64>) -> io::Result<u64> {
        cache::cached_bytes(&self.file, range)
    }

    /// Whether a direct read here would hold up a writer, or first have to flush what one wrote.
    pub fn is_being_written(&self, offset: u64, len: usize) -> io::Result<bool> {
        let age = SystemTime::now().duration_since(self.file.metadata()?.modified()?);
        Ok(age.unwrap_or_else(|ahead| ahead.duration()) < QUIET_AFTER
            || cache::has_dirty_pages(&self.file, &(offset..offset + len as u64)))
    }

    /// As [`Self::read_at`], but not by O_DIRECT if the cache can be spared in another way.
    pub fn read_beside_writers(&self, buffer: &mut AlignedBuf, offset: u64, len: usize) -> io::Result<usize> {
        self.read_sparing(&mut buffer[..len], offset)?.map_or_else(|| self.read_at(buffer, offset, len), Ok)
    }

    fn read_sparing(&self, buffer: &mut [u8], offset: u64) -> io::Result<Option<usize>> {
        // By descriptor and not by name, which may lead to another file by now.
        let path = || format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let open = |flags| fs::open(path(), flags | OFlags::CLOEXEC, fs::Mode::empty());
        let reopen = || SparingReader::new(open(OFlags::NOATIME).or_else(|_| open(OFlags::empty())).ok()?.into()).ok();
        self.sparing.get_or_init(reopen).as_ref().map_or(Ok(None), |sparing| sparing.read_at(buffer, offset))
    }

    /// Fills the start of `buffer` with up to `len` bytes, fewer only at the end of the file.
    /// `offset` is a multiple of [`ALIGN_BYTES`].
    pub fn read_at(&self, buffer: &mut AlignedBuf, offset: u64, len: usize) -> io::Result<usize> {
        if self.spares_cache
            && !self.is_direct()
            && let Some(count) = self.read_sparing(&mut buffer[..len], offset)?
        {
            return Ok(count);
        }
        // A direct read of a file's tail asks for an aligned length, and the kernel clips it.
        let (request, is_direct) = (len.next_multiple_of(ALIGN_BYTES), self.is_direct());
        let mut filled = 0;
        while filled < len {
            let position = offset + filled as u64;
            match rustix::io::pread(&self.file, &mut buffer[filled..request], position) {
                Ok(0) => break,
                // Only the end of the file is unaligned, and asking again from there is an error.
                Ok(count) if is_direct && !count.is_multiple_of(512) => return Ok(len.min(filled + count)),
                Ok(count) => filled += count,
                Err(Errno::INTR) => {}
                Err(Errno::INVAL) if is_direct && position >= self.stat()?.st_size as u64 => break,
                Err(Errno::INVAL) if is_direct => {
                    fs::fcntl_setfl(&self.file, fs::fcntl_getfl(&self.file)? - OFlags::DIRECT)?;
                    self.is_direct.store(false, Relaxed);
                    return self.read_at(buffer, offset, len);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(filled.min(len))
    }
}

/// Why O_DIRECT is refused or ignored under `dir`, judged by `sample`, a file there opened for direct reads.
pub fn direct_io_obstacle(dir: &Dir, sample: Option<&FileReader>) -> io::Result<Option<String>> {
    // From `linux/magic.h` and OpenZFS.
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    const ZFS: u32 = 0x2fc1_2fc1;

    let file_system = fs::fstatfs(dir)?.f_type as u32;
    if matches!(file_system, TMPFS | RAMFS) {
        return Ok(Some("the directory is in memory (tmpfs), where O_DIRECT does nothing".into()));
    }
    if file_system == ZFS && std::fs::read_to_string("/sys/module/zfs/version").is_ok_and(|v| zfs_ignores_direct(&v)) {
        return Ok(Some("ZFS before 2.3 ignores O_DIRECT".into()));
    }
    let Some(reader) = sample else { return Ok(None) };
    reader.read_at(&mut AlignedBuf::new(ALIGN_BYTES), 0, ALIGN_BYTES)?;
    Ok(if !reader.is_direct() {
        Some("the file system refuses O_DIRECT".into())
    } else if ignores_direct(&reader.file) {
        Some("the file system ignores O_DIRECT, as ext4 does with data=journal".into())
    } else {
        None
    })
}

fn ignores_direct(file: impl AsFd) -> bool {
    fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
        .is_ok_and(|stat| stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0 && stat.stx_dio_offset_align == 0)
}

fn zfs_ignores_direct(version: &str) -> bool {
    let mut numbers = version.split(['.', '-']).map(|number| number.trim().parse::<u32>().ok());
    matches!((numbers.next().flatten(), numbers.next().flatten()), (Some(major), Some(minor)) if (major, minor) < (2, 3))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_method_reads_an_unaligned_tail() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let content: Vec<u8> = (0..20_000u32).map(|n| n as u8).collect();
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
        let refuse_direct = |flags: OFlags| match flags.contains(OFlags::DIRECT) {
            true => Err(Errno::INVAL.into()),
            false => tempfile::tempfile(),
        };
        assert!(!FileReader::open_with(ReadMethod::Direct, refuse_direct).unwrap().is_direct());
    }

    #[test]
    fn zfs_honours_direct_reads_from_2_3() {
        assert!(zfs_ignores_direct("2.2.7-1~bpo12\n"));
        assert!(!zfs_ignores_direct("2.3.0-1\n"));
    }
}
