//! The files in `pg_wal`: segments with their pages and records, timeline histories, and WAL summaries.

pub mod geometry;
pub mod history;
pub mod patch;
pub mod record;
pub mod scanner;
pub mod summaries;

// FORWARDERS

#[cfg(test)]
pub use self::geometry::MIN_SEGMENT_BYTES;
pub use self::geometry::is_segment_size;

#[deprecated(note = "use wal::geometry::WalGeometry")]
pub type Geometry = geometry::WalGeometry;
#[deprecated(note = "use wal::scanner::WalScanner")]
pub type Scanner = scanner::WalScanner;
