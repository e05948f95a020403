//! `restore_command`: giving PostgreSQL one file of the WAL archive.
//!
//! There are three outcomes: a whole file under the name that was asked for, a definite "absent", or an error that
//! stops recovery. PostgreSQL takes "absent" for the end of the archive and promotes, so a doubt is always an error.

mod delivery;
mod request;
mod restore;
mod segment;
mod sources;
mod spool;

pub use self::delivery::deliver_bytes;
pub use self::request::{FetchOutcome, FetchRequest};
pub use self::restore::{PREFETCH_DURING_RECOVERY, SEGMENTS_DURING_RECOVERY};
pub use self::sources::{fetch_from_disk, fetch_from_repository, no_repository};
