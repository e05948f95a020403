//! The file in which a mount that must survive a crash keeps its present pages: one bit for each page of each file.
//!
//! A bit is written only after the page that it stands for is durable, and is never cleared. So whatever part of a write
//! survives a power cut, no bit claims too much. A page whose bit was lost is fetched again, which undoes only writes
//! that nobody had synced.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::page_set::PageSet;

pub struct PageMap(File);

impl PageMap {
    /// Makes a map of `bytes` with no page present. Its blocks are written now, so that a full disk cannot stop a sync.
    pub fn create(path: &Path, bytes: u64) -> io::Result<Self> {
        let mut map = Self::open_with(path, OFlags::CREATE | OFlags::EXCL)?;
        io::copy(&mut io::repeat(0).take(bytes), &mut map.0)?;
        map.0.sync_all()?;
        Ok(map)
    }

    /// Fails unless the map is `bytes` long.
    pub fn open(path: &Path, bytes: u64) -> io::Result<Self> {
        let map = Self::open_with(path, OFlags::empty())?;
        if map.0.metadata()?.len() != bytes {
            return Err(io::Error::other("its length does not fit the backup"));
        }
        Ok(map)
    }

    fn open_with(path: &Path, flags: OFlags) -> io::Result<Self> {
        let flags = flags | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?.into()))
    }

    /// Reads the pages of the file whose bits start at `offset`.
    pub(super) fn load(&self, offset: u64, file_bytes: u64) -> io::Result<PageSet> {
        let mut bits = vec![0; PageSet::stored_bytes(file_bytes)];
        self.0.read_exact_at(&mut bits, offset)?;
        Ok(PageSet::from_bits(file_bytes, bits))
    }

    /// Writes them, durably.
    pub(super) fn store(&self, offset: u64, present: &PageSet) -> io::Result<()> {
        self.0.write_all_at(present.as_bits(), offset)?;
        self.0.sync_data()
    }
}
