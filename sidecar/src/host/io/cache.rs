//! Asking the kernel what the page cache holds of a file, without changing it.
//!
//! The kernel answers truthfully only to the file's owner and to root.
#![expect(unsafe_code, reason = "rustix wraps neither mincore nor cachestat")]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// The call has this number on every architecture, since Linux 6.5.
const SYS_CACHESTAT: libc::c_long = 451;

/// This is `struct cachestat_range` of `linux/mman.h`.
#[repr(C)]
struct CachestatRange {
    offset: u64,
    len: u64,
}

/// This is `struct cachestat` of `linux/mman.h`.
#[derive(Default)]
#[repr(C)]
struct Cachestat {
    cached_pages: u64,
    dirty_pages: u64,
    _other_counts: [u64; 3],
}

/// Whether the kernel tells this process the truth about a file of the user `owner`.
pub fn is_visible(owner: u32) -> bool {
    let user = rustix::process::geteuid();
    user.is_root() || user.as_raw() == owner
}

fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

/// Returns `None` where the kernel lacks the call or refuses it.
fn cachestat(file: &File, range: &Range<u64>) -> Option<Cachestat> {
    let request = CachestatRange { offset: range.start, len: range.end - range.start };
    let mut answer = Cachestat::default();
    // SAFETY: both pointers are to live values with the layouts that the kernel expects.
    let status = unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), &raw const request, &raw mut answer, 0) };
    (status == 0).then_some(answer)
}

/// The answer is also `false` where the kernel cannot tell.
pub fn has_dirty_pages(file: &File, range: &Range<u64>) -> bool {
    cachestat(file, range).is_some_and(|stat| stat.dirty_pages > 0)
}

/// Returns how much of the range is in the page cache.
pub fn cached_bytes(file: &File, range: &Range<u64>) -> io::Result<u64> {
    let len = range.end - range.start;
    if let Some(stat) = cachestat(file, range) {
        return Ok(len.min(stat.cached_pages * page_bytes()));
    }
    let uncached_bytes = uncached_ranges(file, range)?.iter().map(|range| range.end - range.start).sum();
    Ok(len.saturating_sub(uncached_bytes))
}

/// Returns the stretches of whole pages that overlap `range` and are not cached. `range` must not be empty.
pub fn uncached_ranges(file: &File, range: &Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let start = range.start - range.start % page_bytes();
    let map = memmap2::MmapOptions::new().offset(start).len((range.end - start) as usize).map_raw_read_only(file)?;
    let mut page_flags = vec![0u8; (map.len() as u64).div_ceil(page_bytes()) as usize];
    // SAFETY: the mapping is live and page-aligned, `page_flags` has a byte for each of its pages, and no page is
    // touched.
    if unsafe { libc::mincore(map.as_mut_ptr().cast(), map.len(), page_flags.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }

    let is_cached = |flags: &u8| flags & 1 == 1;
    let mut uncached = Vec::new();
    let mut stretch_start = start;
    for stretch in page_flags.chunk_by(|page, next| is_cached(page) == is_cached(next)) {
        let stretch_end = stretch_start + stretch.len() as u64 * page_bytes();
        if !is_cached(&stretch[0]) {
            uncached.push(stretch_start..stretch_end);
        }
        stretch_start = stretch_end;
    }
    Ok(uncached)
}
