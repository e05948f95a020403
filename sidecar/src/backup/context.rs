//! What every thread of one backup shares while it copies.

use std::io;

use tiptoe_api::plan::IoMode;

use super::basis::BackupBasis;
use super::request::BackupRequest;
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::writing::uploads::UploadQueue;
use crate::repository::format::record::Attributes;
use crate::source::Source;

pub struct BackupContext<'a> {
    /// The directory that is backed up.
    pub source: &'a Source,
    pub request: &'a BackupRequest<'a>,
    pub repository: &'a Repository,
    /// The stored data that the backup builds on, and the names under which it stores its own.
    pub basis: &'a BackupBasis,
    pub read_method: ReadMethod,
    /// The size of the source's files just before the backup.
    pub expected_bytes: u64,
    /// The owner and mode for files that the backup makes itself, such as `backup_label`.
    pub new_file_attributes: Attributes,
    /// The queue of objects to upload. Its `abort` holds the first failure of any thread, and so stops all others.
    pub uploads: &'a UploadQueue<'a>,
    pub observer: &'a dyn Observer,
}

impl BackupContext<'_> {
    /// The most to read from a file at once: the plan's read size, rounded up to whole blocks of the cluster.
    pub fn read_size_bytes(&self) -> usize {
        let block_bytes = self.source.cluster.as_ref().map_or(1, |cluster| cluster.control.block_bytes);
        (self.request.plan.read_size_bytes as usize).next_multiple_of(block_bytes)
    }

    /// Reads up to `len` bytes at `offset` into `buffer`, and returns how many there were.
    pub fn read(&self, file: &FileReader, buffer: &mut AlignedBuf, offset: u64, len: usize) -> io::Result<usize> {
        if self.should_avoid_direct_read(file, offset, len)? {
            file.read_beside_writers(buffer, offset, len)
        } else {
            file.read_at(buffer, offset, len)
        }
    }

    /// A direct read holds a lock that writers need, until this thread next gets a CPU. So the mode `auto` avoids it
    /// for a file that is being written, and for every file while the machine has no CPU to spare.
    fn should_avoid_direct_read(&self, file: &FileReader, offset: u64, len: usize) -> io::Result<bool> {
        if self.request.io_mode != IoMode::Auto || !file.is_direct() {
            return Ok(false);
        }
        if self.request.pace.is_cpu_saturated() {
            return Ok(true);
        }
        file.is_being_written(offset, len)
    }
}
