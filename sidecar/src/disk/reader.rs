//! Reading files without disturbing the page cache.
//!
//! Nothing here ever asks the kernel to drop a page: what was cached before stays cached.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use rustix::fs::{self, AtFlags, OFlags, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags};

use super::ALIGN_BYTES;
use super::buffer::AlignedBuf;
use super::dir::Dir;

/// `RWF_DONTCACHE` of `linux/fs.h`, since Linux 6.14.
const DONT_CACHE: ReadWriteFlags = ReadWriteFlags::from_bits_retain(0x80);

/// From best to worst. A file moves down the list when the kernel refuses a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMethod {
    Direct,
    /// Buffered, but the kernel drops again the pages that the read itself brought in.
    DontCache,
    Buffered,
}

pub struct FileReader {
    file: File,
    method: AtomicU8,
}

impl FileReader {
    pub fn open(dir: &Dir, name: &OsStr, method: ReadMethod) -> io::Result<Self> {
        Self::open_with(method, |flags| dir.open_file(name, flags))
    }

    pub fn open_with(method: ReadMethod, open: impl Fn(OFlags) -> io::Result<File>) -> io::Result<Self> {
        match open(if method == ReadMethod::Direct { OFlags::DIRECT } else { OFlags::empty() }) {
            Err(error) if method == ReadMethod::Direct && Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                Self::open_with(ReadMethod::DontCache, open)
            }
            file => Ok(Self { file: file?, method: AtomicU8::new(method as u8) }),
        }
    }

    pub fn method(&self) -> ReadMethod {
        [ReadMethod::Direct, ReadMethod::DontCache, ReadMethod::Buffered][usize::from(self.method.load(Relaxed))]
    }

    pub fn stat(&self) -> io::Result<fs::Stat> {
        Ok(fs::fstat(&self.file)?)
    }

    /// Fills the start of `buffer` with up to `len` bytes, fewer only at the end of the file.
    /// `offset` is a multiple of [`ALIGN_BYTES`].
    pub fn read_at(&self, buffer: &mut AlignedBuf, offset: u64, len: usize) -> io::Result<usize> {
        // A direct read of a file's tail asks for an aligned length, and the kernel clips it.
        let request = &mut buffer[..len.next_multiple_of(ALIGN_BYTES)];
        let mut filled = 0;
        while filled < len {
            let (rest, position, method) = (&mut request[filled..], offset + filled as u64, self.method());
            let result = match method {
                ReadMethod::DontCache => {
                    rustix::io::preadv2(&self.file, &mut [IoSliceMut::new(rest)], position, DONT_CACHE)
                }
                _ => rustix::io::pread(&self.file, rest, position),
            };
            match (result, method) {
                (Ok(0), _) => break,
                (Ok(count), _) => {
                    filled += count;
                    // Only the end of the file is unaligned, and asking again from there is an error.
                    if method == ReadMethod::Direct && !count.is_multiple_of(512) {
                        break;
                    }
                }
                (Err(Errno::INTR), _) => {}
                (Err(Errno::INVAL), ReadMethod::Direct) if position >= self.stat()?.st_size as u64 => break,
                (Err(Errno::INVAL), ReadMethod::Direct) => {
                    fs::fcntl_setfl(&self.file, fs::fcntl_getfl(&self.file)? - OFlags::DIRECT)?;
                    self.method.store(ReadMethod::DontCache as u8, Relaxed);
                }
                (Err(Errno::OPNOTSUPP | Errno::NOSYS), ReadMethod::DontCache) => {
                    self.method.store(ReadMethod::Buffered as u8, Relaxed);
                }
                (Err(error), _) => return Err(error.into()),
            }
        }
        Ok(filled.min(len))
    }
}

/// Why O_DIRECT is refused or ignored under `dir`, judged by its file `sample` where it has one.
pub fn direct_io_obstacle(dir: &Dir, sample: Option<&OsStr>) -> io::Result<Option<String>> {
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
    let Some(sample) = sample else { return Ok(None) };
    let reader = FileReader::open(dir, sample, ReadMethod::Direct)?;
    reader.read_at(&mut AlignedBuf::new(ALIGN_BYTES), 0, ALIGN_BYTES)?;
    Ok(if reader.method() != ReadMethod::Direct {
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
        for method in [ReadMethod::Direct, ReadMethod::DontCache, ReadMethod::Buffered] {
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
        assert_eq!(FileReader::open_with(ReadMethod::Direct, refuse_direct).unwrap().method(), ReadMethod::DontCache);
    }

    #[test]
    fn zfs_honours_direct_reads_from_2_3() {
        assert!(zfs_ignores_direct("2.2.7-1~bpo12\n"));
        assert!(!zfs_ignores_direct("2.3.0-1\n"));
    }
}
