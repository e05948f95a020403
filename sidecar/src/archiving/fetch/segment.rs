//! Putting a WAL segment together from the archive, for `restore_command`, and fetching the next few ahead.
//!
//! The archive holds ranges of segments, so its last segment is often unfinished. That one is the tail. It is delivered
//! with zeros for its end, but never in the place of a local copy that may go further.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::delivery::write_atomically;
use super::request::{FetchOutcome, FetchRequest};
use super::spool::{create_spool_for, is_recovery_destination, spool_beside};
use crate::archiving::cluster::read_control_file;
use crate::concurrency::pipeline;
use crate::host::io::dir::Dir;
use crate::postgres::lsn::Lsn;
use crate::postgres::lsn::SegmentName;
use crate::postgres::on_disk::recovery_settings::STANDBY_SIGNAL_PATH;
use crate::postgres::on_disk::wal::geometry::SegmentHeader;
use crate::postgres::on_disk::wal::history::History;
use crate::postgres::on_disk::wal::patch::WalPatches;
use crate::reporting::error::{Failure, Reason, Result, damaged, unreadable, unwritable};
use crate::repository::archive::Archive;
use crate::repository::archive::piece::split_into_blocks;
use crate::repository::archive::reader::WalReader;

/// Delivers the segment that `request` names, on the timeline of `history`. For PostgreSQL's recovery it also fetches
/// the following ones into the spool, a directory from which later calls take them.
pub(super) fn fetch_segments(archive: Archive, history: &History, request: &FetchRequest) -> Result<FetchOutcome> {
    let Some(segment_bytes) = find_segment_bytes(archive, history)? else { return Ok(FetchOutcome::Absent) };
    let Some(SegmentName { start: first_start, .. }) = SegmentName::parse(request.name, segment_bytes) else {
        return Ok(FetchOutcome::Absent);
    };
    let reader = WalReader { archive, history, segment_bytes };

    // A standby would replace its own copy of the tail, which may go further, with the shorter one.
    let is_standby = Path::new(STANDBY_SIGNAL_PATH).exists();
    let path = request.destination.to_owned();
    let mut fetches = vec![SegmentFetch { reader, start: first_start, path, accepts_tail: !is_standby }];
    if let Some(spool) = spool_beside(request.destination) {
        // Whatever is there is not what recovery wants next.
        fs::remove_dir_all(&spool).ok();
        for segments_ahead in 1..=u64::from(request.prefetch_segments) {
            let start = first_start.plus(segments_ahead * segment_bytes);
            let path = spool.join(start.segment_name(history.timeline, segment_bytes));
            fetches.push(SegmentFetch { reader, start, path, accepts_tail: false });
        }
    }

    let mut outcomes = pipeline::map(&fetches, fetches.len(), |fetch| match request.restored_up_to {
        Some(restored_up_to) => fetch.fetch_for_restore(restored_up_to),
        None => fetch.fetch_as_far_as_stored(),
    });
    // What goes wrong with a later segment shows when that one is asked for.
    outcomes.swap_remove(0)
}

/// Finds the cluster's segment size, without which a segment's name does not give its position. Outside a data
/// directory it comes from the header of the first archived segment that has one.
fn find_segment_bytes(archive: Archive, history: &History) -> Result<Option<u64>> {
    if let Some(control) = read_control_file(Path::new(".")) {
        return Ok(Some(control.wal_segment_bytes));
    }
    for span in history.spans() {
        for piece in archive.pieces(&span.history.id()) {
            let piece = piece?;
            if piece.range.start == piece.segment {
                let wal = archive.repository.read_piece(&piece)?;
                return Ok(SegmentHeader::parse(&wal).map(|header| header.geometry.segment_bytes));
            }
        }
    }
    Ok(None)
}

/// One segment to fetch, and the file that it is to become.
struct SegmentFetch<'a> {
    reader: WalReader<'a>,
    start: Lsn,
    path: PathBuf,
    /// Whether the segment will do even if it is the archive's unfinished last one.
    accepts_tail: bool,
}

impl SegmentFetch<'_> {
    fn end(&self) -> Lsn {
        self.start.plus(self.reader.segment_bytes)
    }

    /// Where the timeline leaves its parent.
    fn timeline_start(&self) -> Lsn {
        self.reader.history.forks.last().map_or(Lsn(0), |fork| fork.at)
    }

    /// Fetches the segment for a restore that has found all WAL before `restored_up_to` to be stored. So missing WAL is
    /// an error, and never passes for the archive's end.
    fn fetch_for_restore(&self, restored_up_to: Lsn) -> Result<FetchOutcome> {
        let wanted_end = self.end().min(restored_up_to);
        if !self.has_timelines_own_wal_before(wanted_end) {
            return Ok(FetchOutcome::Absent);
        }
        let wal_path = Path::new("pg_wal");
        let wal_dir = Dir::open(wal_path).map_err(|error| unreadable(wal_path, error))?;
        self.write_up_to(wanted_end, &WalPatches::read(&wal_dir)?)?;
        Ok(FetchOutcome::Delivered)
    }

    /// Fetches the segment for a recovery that goes on until the archive ends.
    fn fetch_as_far_as_stored(&self) -> Result<FetchOutcome> {
        // The timeline's ancestors matter only in the segment that it begins in.
        if self.timeline_start() >= self.end() {
            return Ok(FetchOutcome::Absent);
        }
        let stored_end = self.find_stored_end()?;
        let is_tail = stored_end < self.end();
        if is_tail {
            if !self.accepts_tail {
                return Ok(FetchOutcome::Absent);
            }
            let would_end_recovery = self.recoverys_own_copy().is_some_and(|own_copy| !own_copy.exists());
            if stored_end >= self.timeline_start() && would_end_recovery {
                self.check_archive_ends_here()?;
            }
        }
        if !self.has_timelines_own_wal_before(stored_end) {
            return Ok(FetchOutcome::Absent);
        }
        // Recovery would put the tail in the place of its own copy, which may go further.
        if is_tail && self.is_in_recoverys_own_copy(stored_end)? {
            return Ok(FetchOutcome::Absent);
        }
        self.write_up_to(stored_end, &WalPatches::default())?;
        Ok(FetchOutcome::Delivered)
    }

    /// Whether the part of the segment before `end` holds any WAL of the timeline itself, which may begin later.
    fn has_timelines_own_wal_before(&self, end: Lsn) -> bool {
        end > self.start.max(self.timeline_start())
    }

    /// How far the archive holds the segment from its start. Fails if it holds more of the segment after a hole.
    fn find_stored_end(&self) -> Result<Lsn> {
        let WalReader { archive, history, segment_bytes } = self.reader;
        let route = archive.list_part(history, segment_bytes, self.start..self.end())?;
        let stored_end = route.reach(self.start).min(self.end());
        if stored_end < self.end() && route.span_after(stored_end).is_some() {
            return Err(damaged(format_args!("the archive lacks the WAL at {stored_end}")));
        }
        Ok(stored_end)
    }

    /// Fails if WAL is missing in this segment while the archive goes on in a later one. Recovery would take that gap
    /// for the archive's end, and promote without all that follows.
    fn check_archive_ends_here(&self) -> Result<()> {
        let WalReader { archive, history, .. } = self.reader;
        let route = archive.list_part(history, self.end().since(self.start), self.start..Lsn::MAX)?;
        let end = route.reach(self.start);
        let has_arrived_meanwhile = end >= self.end();
        let goes_on_later = route.end().is_some_and(|archive_end| archive_end > end);
        if has_arrived_meanwhile || !goes_on_later {
            return Ok(());
        }
        let hint = format!("restore a later backup; to accept the loss, use `tiptoe restore --target-lsn {end}`");
        Err(Failure::new(Reason::WalGap, format!("WAL is missing at {end}, and the archive goes on after it"), hint))
    }

    /// The file in `pg_wal` that recovery goes on with if the archive lacks the segment. It need not exist. `None` if
    /// it is not recovery that is waiting for this segment.
    fn recoverys_own_copy(&self) -> Option<PathBuf> {
        let name = self.start.segment_name(self.reader.history.timeline, self.reader.segment_bytes);
        is_recovery_destination(&self.path).then(|| self.path.with_file_name(name))
    }

    /// Whether recovery's own copy of the segment holds the same WAL as the archive does before `stored_end`.
    fn is_in_recoverys_own_copy(&self, stored_end: Lsn) -> Result<bool> {
        let Some(path) = self.recoverys_own_copy() else { return Ok(false) };
        let Ok(own_copy) = File::open(path) else { return Ok(false) };
        let mut is_all_there = true;
        for block in split_into_blocks(self.start..stored_end, self.reader.segment_bytes) {
            let mut local_wal = vec![0; block.end.since(block.start) as usize];
            let is_readable = own_copy.read_exact_at(&mut local_wal, block.start.since(self.start)).is_ok();
            if !is_readable || local_wal != self.read_archived(&block)? {
                is_all_there = false;
            }
        }
        Ok(is_all_there)
    }

    fn read_archived(&self, range: &Range<Lsn>) -> Result<Vec<u8>> {
        let mut wal = vec![0; range.end.since(range.start) as usize];
        self.reader.read(range.start, &mut wal)?;
        Ok(wal)
    }

    /// Writes a file of a segment's length, with the archived WAL before `end` and zeros after it.
    fn write_up_to(&self, end: Lsn, patches: &WalPatches) -> Result<()> {
        create_spool_for(&self.path).map_err(|error| unwritable(&self.path, error))?;
        write_atomically(&self.path, |file| self.fill_file(file, end, patches))
    }

    fn fill_file(&self, file: &File, end: Lsn, patches: &WalPatches) -> Result<()> {
        let write_failed = |error| unwritable(&self.path, error);
        file.set_len(self.reader.segment_bytes).map_err(write_failed)?;
        for block in split_into_blocks(self.start..end, self.reader.segment_bytes) {
            let mut wal = self.read_archived(&block)?;
            patches.apply(block.start, &mut wal);
            file.write_all_at(&wal, block.start.since(self.start)).map_err(write_failed)?;
        }
        Ok(())
    }
}
