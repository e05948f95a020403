//! Archiving one WAL segment for `archive_command`.
//!
//! The segment is read a block (up to 16 MiB) at a time. Its records are checked, and what the archive lacks of the
//! block is stored as one object, a piece. A segment whose records do not go on to its end is refused, unless it is a
//! tail: the last segment of a timeline, which a promotion has left unfinished.

use std::io;
use std::ops::RangeInclusive;

use crate::archiving::timelines::{add_unambiguous_history, find_history};
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::dir::Dir;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::postgres::lsn::SegmentName;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::wal::geometry::SegmentHeader;
use crate::postgres::on_disk::wal::geometry::WalGeometry;
use crate::postgres::on_disk::wal::history::{self, History};
use crate::postgres::on_disk::wal::patch::WalPatches;
use crate::postgres::on_disk::wal::scanner::WalScanner;
use crate::reporting::error::{Failure, Reason, Result, unreadable};
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::archive::piece::{BLOCK_BYTES, NewPiece, PieceLink, PieceNotes, split_into_blocks};
use crate::repository::archive::writer::{PiecePurpose, PieceWriter};
use crate::repository::format::encoding::codec::Codec;
use crate::repository::format::names::ClusterId;

/// This is `XLOG_FNAME_LEN` in PostgreSQL's `xlog_internal.h`.
const SEGMENT_NAME_BYTES: usize = 24;
/// PostgreSQL adds this to the name of a tail that it archives at a promotion.
const PARTIAL_SUFFIX: &str = ".partial";
/// This much is read for the header that a segment starts with.
const FIRST_PAGE_BYTES: usize = 8192;

pub(super) fn is_segment_name(name: &str) -> bool {
    name.trim_end_matches(PARTIAL_SUFFIX).len() == SEGMENT_NAME_BYTES
}

pub(super) fn malformed_file(name: &str, cause: &str) -> Failure {
    Failure::new(Reason::SourceUnreadable, format!("cannot archive {name}: {cause}"), "check the file with pg_waldump")
}

/// Stores the segment that has this name in `wal_dir`, in the archive of the cluster that its header names.
pub(super) fn push_segment(repository: &Repository, wal_dir: &Dir, name: &str, codec: Codec) -> Result<()> {
    let mut segment = SegmentToPush::open(wal_dir, name)?;
    let cluster = ClusterId::from_system_id(Some(segment.geometry.system_id));
    let archive = Archive { repository, cluster: &cluster };
    repository.prepare_for_writing()?;
    let history = find_history(archive, Some(wal_dir), segment.timeline)?;
    if segment.timeline > Timeline(1) {
        add_unambiguous_history(archive, &history, None)?;
    }
    segment.store_blocks(archive, &history, codec)
}

/// An open segment whose header, name and length agree with each other.
struct SegmentToPush<'a> {
    wal_dir: &'a Dir,
    name: &'a str,
    file: FileReader,
    /// This holds one block at a time.
    buffer: AlignedBuf,
    geometry: WalGeometry,
    timeline: Timeline,
    start: Lsn,
}

impl<'a> SegmentToPush<'a> {
    fn open(wal_dir: &'a Dir, name: &'a str) -> Result<Self> {
        let read_failed = |error| unreadable_segment(wal_dir, name, error);
        let file = FileReader::open(wal_dir, name.as_ref(), ReadMethod::Sparing).map_err(read_failed)?;
        let mut buffer = AlignedBuf::new(BLOCK_BYTES as usize);
        let read_bytes = file.read_at(&mut buffer, 0, FIRST_PAGE_BYTES).map_err(read_failed)?;
        let Some(SegmentHeader { geometry, start }) = SegmentHeader::parse(&buffer[..read_bytes]) else {
            return Err(malformed_file(name, "it is not a WAL segment"));
        };
        let timeline = match SegmentName::parse(&name[..SEGMENT_NAME_BYTES], geometry.segment_bytes) {
            Some(named) if named.start == start => named.timeline,
            _ => return Err(malformed_file(name, &format!("it holds the WAL of {start}"))),
        };
        let file_bytes = file.stat().map_err(read_failed)?.st_size as u64;
        if file_bytes != geometry.segment_bytes {
            return Err(malformed_file(name, "it is not as long as a segment"));
        }
        Ok(Self { wal_dir, name, file, buffer, geometry, timeline, start })
    }

    fn store_blocks(&mut self, archive: Archive, history: &History, codec: Codec) -> Result<()> {
        let segment_bytes = self.geometry.segment_bytes;
        let mut scanner = WalScanner::at_segment(self.geometry, self.start);
        // A restore may have patched this copy of the WAL, and the archive must hold only what the server wrote.
        let patches = WalPatches::read(self.wal_dir)?;
        for block in split_into_blocks(self.start..self.start.plus(segment_bytes), segment_bytes) {
            let block_bytes = block.end.since(block.start) as usize;
            self.read_into_buffer(block.start, block_bytes)?;
            patches.undo(block.start, &mut self.buffer[..block_bytes]);

            let mut notes = PieceNotes::for_new_piece();
            let end_of_tail = match scanner.feed(&self.buffer[..block_bytes], |record| notes.add(record)) {
                Ok(()) => None,
                // A tail ends where its records do.
                Err(_) if self.is_tail(scanner.whole_up_to())? => Some(scanner.whole_up_to()),
                Err(cause) => return Err(malformed_file(self.name, &cause)),
            };
            notes.is_unsure |= scanner.ends_in_notable_record();

            let end = end_of_tail.unwrap_or(block.end);
            let raw = &self.buffer[..end.since(block.start) as usize];
            if !raw.is_empty() {
                let piece =
                    NewPiece { segment: self.start, start: block.start, raw, link: PieceLink::Next, notes: &notes };
                PieceWriter::new(codec).add(archive, history, piece, PiecePurpose::Extend)?;
            }
            if end_of_tail.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn read_into_buffer(&mut self, position: Lsn, len: usize) -> Result<()> {
        match self.file.read_at(&mut self.buffer, position.since(self.start), len) {
            Ok(_) => Ok(()),
            Err(error) => Err(unreadable_segment(self.wal_dir, self.name, error)),
        }
    }

    /// Whether a promotion explains why this segment's records stop at `end_of_records`.
    ///
    /// A tail is not always named as one. A standby that follows the new timeline archives it under a plain name, and
    /// so does a server that was promoted with archiving off.
    fn is_tail(&self, end_of_records: Lsn) -> Result<bool> {
        if self.name.ends_with(PARTIAL_SUFFIX) {
            return Ok(true);
        }
        has_fork_within(self.wal_dir, self.timeline, self.start..=end_of_records)
    }
}

/// Whether a history file in `wal_dir` says that a later timeline leaves this one within `range`.
fn has_fork_within(wal_dir: &Dir, timeline: Timeline, range: RangeInclusive<Lsn>) -> Result<bool> {
    for file in history::read_history_files(wal_dir)? {
        let Some(later) = History::parse(file.timeline, &file.contents) else { continue };
        if later.forks.iter().any(|fork| fork.timeline == timeline && range.contains(&fork.at)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn unreadable_segment(wal_dir: &Dir, name: &str, error: io::Error) -> Failure {
    unreadable(&wal_dir.path().join(name), error)
}
