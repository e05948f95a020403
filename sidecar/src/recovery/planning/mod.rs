//! Choosing the timeline, the backup and the last WAL record for a recovery target, before anything is downloaded.
//!
//! `timeline` chooses the first, and `planner` the other two. The planner serves both tiptoe's archive and wal-g's,
//! through the trait in `source`. `own_archive` implements that trait for tiptoe's.

pub mod own_archive;
pub mod planner;
pub mod source;
pub mod timeline;
