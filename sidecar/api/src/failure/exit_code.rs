//! The exit codes of `tiptoe`.

/// Retrying cannot help until someone changes something.
pub const PERMANENT: u8 = 1;
/// The command line is wrong.
pub const USAGE: u8 = 2;
/// The backup was stored, but the database holds pages that fail their checksum.
pub const CORRUPT_PAGES: u8 = 3;
/// `wal fetch` failed, in any way. PostgreSQL would take a lower code for the end of the archive.
pub const STOP_RECOVERY: u8 = 126;
/// The same command may succeed later (`EX_TEMPFAIL`).
pub const TRANSIENT: u8 = 75;
