//! Asking the kernel what the page cache holds of a file, without changing it.
//!
//! The kernel answers truthfully only to the file's owner and to root.
#![expect(unsafe_code, reason = "rustix wraps neither mincore nor cachestat")]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// The same on every architecture; since Linux 6.5.
const SYS_CACHESTAT: libc::c_long = 451;

pub fn is_visible(owner: u32) -> bool {
    let user = rustix::process::geteuid();
    user.is_root() || user.as_raw() == owner
}

fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

/// The cached and the dirty pages, as `struct cachestat` of `linux/mman.h` counts them.
fn cachestat(file: &File, range: &Range<u64>) -> Option<(u64, u64)> {
    let (request, mut answer) = ([range.start, range.end - range.start], [0u64; 5]);
    // SAFETY: both pointers are to live arrays with the layouts of `cachestat_range` and `cachestat`.
    let status = unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), request.as_ptr(), answer.as_mut_ptr(), 0) };
    (status == 0).then_some((answer[0], answer[1]))
}

/// `false` also where the kernel cannot tell.
pub fn has_dirty_pages(file: &File, range: &Range<u64>) -> bool {
    cachestat(file, range).is_some_and(|(_, dirty)| dirty > 0)
}

pub fn cached_bytes(file: &File, range: &Range<u64>) -> io::Result<u64> {
    let len = range.end - range.start;
    match cachestat(file, range) {
        Some((pages, _)) => Ok((pages * page_bytes()).min(len)),
        None => Ok(len.saturating_sub(absent_runs(file, range)?.iter().map(|run| run.end - run.start).sum())),
    }
}

/// The runs of whole pages that overlap a range, which is not empty, and are not cached.
pub fn absent_runs(file: &File, range: &Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let start = range.start - range.start % page_bytes();
    let map = memmap2::MmapOptions::new().offset(start).len((range.end - start) as usize).map_raw_read_only(file)?;
    let mut resident = vec![0u8; (map.len() as u64).div_ceil(page_bytes()) as usize];
    // SAFETY: the mapping is live and page-aligned, `resident` has a byte for each of its pages, and
    // no page is touched.
    if unsafe { libc::mincore(map.as_mut_ptr().cast(), map.len(), resident.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut at = start;
    let runs = resident.chunk_by(|a, b| a & 1 == b & 1).filter_map(|pages| {
        let run = at..at + pages.len() as u64 * page_bytes();
        at = run.end;
        (pages[0] & 1 == 0).then_some(run)
    });
    Ok(runs.collect())
}
