//! Fitting a restore's threads, and the files that they hold open, into the process's limit on open files.

use rustix::process::{Resource, getrlimit};

use crate::repository::REQUESTS_AT_ONCE;

const MAX_FILES_PER_TASK: u64 = 64;
/// A large file is opened a second time, for direct writes.
const DESCRIPTORS_PER_FILE: u64 = 2;
/// A download thread needs these for its socket or stored object, and for the file that a delta restore reads.
const DESCRIPTORS_PER_DOWNLOAD: u64 = 4;
const DOWNLOADS_PER_WAL_THREAD: u64 = 3;

/// How much a restore does at once.
#[derive(Clone, Copy, Debug)]
pub struct RestoreParallelism {
    /// How many threads fetch and write the backup's files.
    pub downloads: u32,
    /// How many files one such thread may hold open.
    pub files_per_task: usize,
    /// How many threads fetch archived WAL. Each makes several requests at once, for the objects of one block of WAL.
    pub wal_threads: usize,
}

impl RestoreParallelism {
    /// Allows `wanted_downloads`, or as many as this process's limit on open files leaves room for.
    pub fn for_this_process(wanted_downloads: u32) -> Self {
        let max_descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self::within(max_descriptors, wanted_downloads)
    }

    fn within(max_descriptors: u64, wanted_downloads: u32) -> Self {
        // The idle sockets that fetched WAL stay open while files are written, and the process has other files too.
        let descriptors_for_files = max_descriptors / 2;
        let descriptors_for_wal = max_descriptors / 4;

        let max_downloads = descriptors_for_files / (DESCRIPTORS_PER_DOWNLOAD + DESCRIPTORS_PER_FILE);
        let downloads = u64::from(wanted_downloads).min(max_downloads).max(1);

        let descriptors_per_thread = descriptors_for_files / downloads;
        let files_per_task = descriptors_per_thread.saturating_sub(DESCRIPTORS_PER_DOWNLOAD) / DESCRIPTORS_PER_FILE;

        let max_wal_threads = descriptors_for_wal / REQUESTS_AT_ONCE as u64;
        let wal_threads = downloads.div_ceil(DOWNLOADS_PER_WAL_THREAD).min(max_wal_threads).max(1);

        Self {
            downloads: downloads as u32,
            files_per_task: files_per_task.clamp(1, MAX_FILES_PER_TASK) as usize,
            wal_threads: wal_threads as usize,
        }
    }
}
