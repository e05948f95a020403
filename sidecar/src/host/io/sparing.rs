//! Buffered reads that leave the page cache as they found it, and never make a writer wait.
//!
//! What was cached is read from there. The rest comes in for the length of one read and goes again:
//! by `RWF_DONTCACHE` where the kernel has it, or else by dropping exactly the pages that were absent.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::fs::{self, Advice};
use rustix::io::{Errno, ReadWriteFlags};

use super::cache;

/// This is `RWF_DONTCACHE` of `linux/fs.h`, since Linux 6.14.
const DONT_CACHE: ReadWriteFlags = ReadWriteFlags::from_bits_retain(0x80);
/// This is the file system's magic number, from `linux/magic.h`.
const XFS: u32 = 0x5846_5342;
/// The kernel cuts a hint at the device's readahead size, which is at least this by default.
const SLICE_BYTES: usize = 128 * 1024;
const POLL: Duration = Duration::from_micros(100);
const MAX_POLLS: u32 = 1000;

/// Reads one file, through a descriptor that is not O_DIRECT.
pub struct SparingReader {
    file: File,
    /// On XFS even a buffered read holds the inode's lock, so it must not wait for the device.
    locks_while_reading: bool,
    /// This is true until the kernel has refused `RWF_DONTCACHE`.
    has_dont_cache: AtomicBool,
    /// Whether the kernel tells this user which pages are cached.
    sees_cache: bool,
}

impl SparingReader {
    pub fn new(file: File) -> io::Result<Self> {
        // Readahead would bring in pages that this read never consumes, and so never drops.
        fs::fadvise(&file, 0, None, Advice::Random)?;
        let locks_while_reading = fs::fstatfs(&file)?.f_type as u32 == XFS;
        let sees_cache = cache::is_visible(fs::fstat(&file)?.st_uid);
        Ok(Self { file, locks_while_reading, has_dont_cache: AtomicBool::new(!locks_while_reading), sees_cache })
    }

    /// Fills `buffer` from `offset` on, and returns how many bytes it read, which is fewer only at the end of the
    /// file. Returns `None`, having read nothing, if the cache cannot be spared here.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<Option<usize>> {
        if buffer.is_empty() {
            return Ok(Some(0));
        }
        if self.has_dont_cache.load(Relaxed) {
            match self.fill(buffer, offset, DONT_CACHE) {
                Err(Errno::OPNOTSUPP | Errno::NOSYS) => self.has_dont_cache.store(false, Relaxed),
                count => return Ok(Some(count?)),
            }
        }
        if !self.sees_cache {
            return Ok(None);
        }
        let range = offset..offset + buffer.len() as u64;
        let Ok(uncached) = cache::uncached_ranges(&self.file, &range) else { return Ok(None) };

        self.start_loading(&uncached)?;
        let flags = if self.locks_while_reading { ReadWriteFlags::NOWAIT } else { ReadWriteFlags::empty() };
        let count = self.fill(buffer, offset, flags);
        // The pages go again even if the read has failed.
        for range in uncached {
            fs::fadvise(&self.file, range.start, NonZeroU64::new(range.end - range.start), Advice::DontNeed)?;
        }
        Ok(Some(count?))
    }

    /// Asks for all the ranges at once, so that every drive of the stripe works.
    fn start_loading(&self, ranges: &[Range<u64>]) -> io::Result<()> {
        for range in ranges {
            for start in range.clone().step_by(SLICE_BYTES) {
                let len = (range.end - start).min(SLICE_BYTES as u64);
                fs::fadvise(&self.file, start, NonZeroU64::new(len), Advice::WillNeed)?;
            }
        }
        Ok(())
    }

    /// Reads until `buffer` is full or the file ends. With `NOWAIT` it polls for a while, and then waits after all.
    fn fill(&self, buffer: &mut [u8], offset: u64, mut flags: ReadWriteFlags) -> rustix::io::Result<usize> {
        let mut filled = 0;
        let mut polls = 0;
        while filled < buffer.len() {
            // Short reads keep the inode's lock from being held for long.
            let end = if self.locks_while_reading { buffer.len().min(filled + SLICE_BYTES) } else { buffer.len() };
            let is_polling = flags == ReadWriteFlags::NOWAIT;
            match self.read_once(&mut buffer[filled..end], offset + filled as u64, flags) {
                // Some kernels answer 0 for a page that is not ready, so only a plain read proves the end.
                Ok(0) | Err(Errno::OPNOTSUPP | Errno::NOSYS) if is_polling => flags = ReadWriteFlags::empty(),
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(Errno::AGAIN) if is_polling => {
                    std::thread::sleep(POLL);
                    polls += 1;
                    flags.set(ReadWriteFlags::NOWAIT, polls < MAX_POLLS);
                }
                Err(Errno::INTR) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn read_once(&self, buffer: &mut [u8], offset: u64, flags: ReadWriteFlags) -> rustix::io::Result<usize> {
        let slices = &mut [IoSliceMut::new(buffer)];
        if flags.is_empty() {
            // Emulators and sandboxes may lack `preadv2` altogether.
            rustix::io::preadv(&self.file, slices, offset)
        } else {
            rustix::io::preadv2(&self.file, slices, offset, flags)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn every_way_of_sparing_the_cache_reads_the_same_bytes() {
        let content: Vec<u8> = (0..700_001u32).map(|position| (position % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        file.sync_all().unwrap();
        for (has_dont_cache, locks_while_reading) in [(true, false), (false, false), (false, true)] {
            fs::fadvise(&file, 65536, NonZeroU64::new(262_144), Advice::DontNeed).unwrap();
            let reader = SparingReader::new(file.try_clone().unwrap()).unwrap();
            let reader = SparingReader { has_dont_cache: has_dont_cache.into(), locks_while_reading, ..reader };
            let mut buffer = vec![0; 1 << 20];
            let count = reader.read_at(&mut buffer, 8192).unwrap().unwrap();
            assert!(buffer[..count] == content[8192..]);
        }
    }
}
