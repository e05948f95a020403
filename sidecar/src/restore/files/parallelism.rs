//! Fitting a restore's downloads and open files into the process's limit on open files.

use rustix::process::{Resource, getrlimit};

use crate::repository::REQUESTS_AT_ONCE;

const MAX_FILES_PER_TASK: u64 = 64;
/// A large file is opened again for direct writes.
const DESCRIPTORS_PER_FILE: u64 = 2;
/// For its socket or pack, and the file that a delta restore reads.
const DESCRIPTORS_PER_DOWNLOAD: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Parallelism {
    pub downloads: u32,
    pub files_per_task: usize,
    /// Each of these fetches the pieces of one block of WAL at once.
    pub wal_threads: usize,
}

impl Parallelism {
    pub fn for_this_process(wanted_downloads: u32) -> Self {
        Self::within(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX), wanted_downloads)
    }

    fn within(limit: u64, wanted_downloads: u32) -> Self {
        // Idle sockets that fetched WAL stay open meanwhile, and the process has other files.
        let (for_files, for_wal) = (limit / 2, limit / 4);
        let downloads =
            (for_files / (DESCRIPTORS_PER_DOWNLOAD + DESCRIPTORS_PER_FILE)).min(wanted_downloads.into()).max(1);
        let files_per_task = (for_files / downloads).saturating_sub(DESCRIPTORS_PER_DOWNLOAD) / DESCRIPTORS_PER_FILE;
        Self {
            downloads: downloads as u32,
            files_per_task: files_per_task.clamp(1, MAX_FILES_PER_TASK) as usize,
            wal_threads: downloads.div_ceil(3).min(for_wal / REQUESTS_AT_ONCE as u64).max(1) as usize,
        }
    }
}
