//! The WAL archive: immutable ranges of WAL, kept apart by cluster and by each timeline's whole history.
//!
//! - A *piece* is one object of the archive. It holds a range of one WAL segment.
//! - A *block* is the most that one piece may hold: a segment, or 16 MiB of a larger one.
//! - A *merge* stores a finished block as one piece, and then deletes the small pieces that it covers.
//! - A *route* is the WAL that is stored along one timeline's history, with each ancestor cut at its fork.
//! - A *heartbeat* says that an idle primary's WAL was all stored at some time.
//!
//! Any number of writers share the archive, and their pieces must agree where they overlap. It may hold millions of
//! pieces, so nothing here keeps more of them in memory than those of a few segments.

mod conflict;
mod coverage;
mod files;
pub mod heartbeat;
mod layout;
mod listing;
mod merge;
pub mod piece;
pub mod reader;
pub mod route;
pub mod writer;

pub use self::conflict::wal_conflict;
pub use self::heartbeat::{Heartbeat, HeartbeatWriter};
pub use self::layout::{Archive, PREFIX};
pub use self::listing::{ArchiveListing, ListedWal};
pub use self::merge::MergeableBlock;
