//! What uploading needs of a server's `pg_wal`, as a trait, so that a simulation can stand in for the server.

use crate::host::io::buffer::AlignedBuf;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::geometry::SegmentHeader;
use crate::postgres::on_disk::wal::geometry::WalGeometry;
use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::{Failure, Reason, Result};

/// This much holds the header of a segment's first page.
const SEGMENT_HEAD_BYTES: usize = 64;

/// One server's `pg_wal`.
pub trait WalFiles: Sync {
    /// The cluster's identity and segment size, which every segment's header repeats.
    fn geometry(&self) -> WalGeometry;

    /// Reads `len` bytes from `start` on, along `history`. They must lie within one segment.
    fn read(&self, history: &History, start: Lsn, len: usize) -> Result<AlignedBuf>;

    /// Where the latest checkpoint's WAL starts. The server has all WAL from there on.
    fn redo(&self) -> Result<Lsn>;

    /// The contents of the timeline's history file, if the server has one.
    fn history_file(&self, history: &History) -> Option<Vec<u8>>;

    /// Whether the segment that starts at `segment` can be read. Its header decides, since the server renames old
    /// files for later use.
    fn has_segment(&self, history: &History, segment: Lsn) -> bool {
        let Ok(head) = self.read(history, segment, SEGMENT_HEAD_BYTES) else { return false };
        SegmentHeader::parse(&head) == Some(SegmentHeader { geometry: self.geometry(), start: segment })
    }
}

/// The failure for WAL that the server has removed, or that is not sound.
pub fn wal_unavailable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::WalUnavailable, format!("cannot ship WAL: {cause}"), "take a backup if a gap follows")
}
