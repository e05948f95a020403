//! Reading and writing local files in ways that leave the page cache to the database.

pub mod buffer;
pub mod cache;
pub mod dir;
pub mod direct;
pub mod reader;
mod sparing;
pub mod writer;

/// Offsets and lengths of direct I/O are multiples of this. It covers every logical block size up to
/// PostgreSQL's page; a device that wants more answers EINVAL, and the file falls back to buffered I/O.
pub const ALIGN_BYTES: usize = 8192;
