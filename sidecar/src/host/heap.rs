//! Keeping the heap of a process that runs for years as small as what it holds.

/// From now on, every large allocation goes back to the kernel when it is freed.
///
/// Otherwise glibc raises its threshold to the size of the largest block that was freed, and each thread's arena then
/// keeps a segment's worth of memory for ever.
#[allow(unsafe_code, reason = "no safe binding has this call")]
pub fn release_large_blocks_at_once() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes two integers, and locks the allocator while it changes the setting.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}
