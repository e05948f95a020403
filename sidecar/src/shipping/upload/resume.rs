//! Finding the segment at which uploading begins, by what the archive holds and what the server still has.
//!
//! If it can, it begins a little before the archive's end. It then compares its WAL with what is stored, so a cluster
//! that was rolled back is found out at once.

use super::wal_files::WalFiles;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::Result;
use crate::repository::archive::Archive;
use crate::repository::archive::piece::PieceLink;
use crate::repository::format::manifest::Manifest;

/// What the caller knows that bears on where to begin.
pub struct ResumeOptions<'a> {
    /// The server's timeline, with its ancestors.
    pub history: &'a History,
    /// How far the server's WAL goes.
    pub position: Lsn,
    /// The segments before this one have proved unreadable.
    pub first_segment_to_try: Lsn,
    /// The start of earlier WAL that the archive lacks and this server has. It outranks the archive's end.
    pub hole_to_fill: Option<Lsn>,
}

/// Where uploading begins.
pub(super) struct ResumePoint {
    /// The start of a segment.
    pub segment: Lsn,
    /// How the first piece, which is the archive's object, relates to the WAL that is stored before it.
    pub link: PieceLink,
    /// Whether the archive holds earlier WAL, but not that just before `segment`.
    pub follows_gap: bool,
}

/// The search for a [`ResumePoint`].
pub(super) struct ResumeSearch<'a> {
    pub archive: Archive<'a>,
    pub files: &'a dyn WalFiles,
    pub options: &'a ResumeOptions<'a>,
}

impl ResumeSearch<'_> {
    pub fn find(&self) -> Result<ResumePoint> {
        let archive_end = self.find_archive_end()?;
        let (segment, link) = match self.segment_that_continues(archive_end) {
            Some(segment) => (segment, PieceLink::Next),
            None => (self.segment_for_fresh_start(archive_end)?, PieceLink::Fresh),
        };
        let follows_gap = match archive_end {
            Some(archive_end) => segment > archive_end,
            None => self.is_wal_stored_before(segment)?,
        };
        Ok(ResumePoint { segment, link, follows_gap })
    }

    /// Lists back from the server's position until it finds the archive's end, or passes the server's oldest segment.
    /// So the cost of a start does not depend on the archive's age.
    fn find_archive_end(&self) -> Result<Option<Lsn>> {
        let history = self.options.history;
        let segment_bytes = self.files.geometry().segment_bytes;
        let current_segment = self.segment_of(self.options.position);
        let mut back_bytes = 0;
        loop {
            let start = Lsn(current_segment.0.saturating_sub(back_bytes));
            let route = self.archive.list_part(history, segment_bytes, start..current_segment.plus(segment_bytes))?;
            if let Some(archive_end) = route.end() {
                return Ok(Some(archive_end));
            }
            if start == Lsn(0) {
                return Ok(None);
            }
            let is_before_oldest_segment = start < current_segment && !self.files.has_segment(history, start);
            if is_before_oldest_segment {
                return Ok(None);
            }
            back_bytes = (2 * back_bytes).max(segment_bytes);
        }
    }

    /// The first usable segment among that of the hole, that of the archive's last byte, and that of its end.
    fn segment_that_continues(&self, archive_end: Option<Lsn>) -> Option<Lsn> {
        // The archive may be ahead of a standby.
        let end = archive_end.map(|archive_end| archive_end.min(self.options.position));
        let last_byte = end.map(|end| Lsn(end.0.saturating_sub(1)));
        let candidates = [self.options.hole_to_fill, last_byte, end].into_iter().flatten();
        candidates.map(|position| self.segment_of(position)).find(|segment| self.is_usable(*segment))
    }

    /// Where to begin when nothing stored can be continued: at the latest checkpoint, or earlier if the server still
    /// has the WAL from the latest backup's end. That spares a new archive, or one with a gap, the wait for another
    /// backup.
    fn segment_for_fresh_start(&self, archive_end: Option<Lsn>) -> Result<Lsn> {
        let checkpoint_segment = self.segment_of(self.files.redo()?).max(self.options.first_segment_to_try);
        match self.last_segment_of_latest_backup()? {
            Some(segment) if self.is_usable(segment) && Some(segment) > archive_end => {
                Ok(segment.min(checkpoint_segment))
            }
            _ => Ok(checkpoint_segment),
        }
    }

    /// The segment in which the latest of the backups on the server's history ends.
    fn last_segment_of_latest_backup(&self) -> Result<Option<Lsn>> {
        let repository = self.archive.repository;
        let names = repository.find_backups(Some(self.archive.cluster), None)?;
        let manifests = repository.load_manifests(&names).manifests;
        let is_on_history = |manifest: &&Manifest| {
            manifest.online().is_some_and(|online| self.options.history.includes_wal_of(&online.history, online.end()))
        };
        Ok(manifests.iter().filter(is_on_history).filter_map(Manifest::archive_needed_from).max())
    }

    /// Whether the archive holds any WAL before `position`, on the server's timeline or on one of its ancestors.
    fn is_wal_stored_before(&self, position: Lsn) -> Result<bool> {
        for span in self.options.history.spans().rev() {
            let first_piece = self.archive.first_piece(&span.history.id())?;
            if first_piece.is_some_and(|piece| piece.range.start < position.min(span.end)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether uploading can begin at `segment`. One that the server is just about to write need not exist yet.
    fn is_usable(&self, segment: Lsn) -> bool {
        let options = self.options;
        segment >= options.first_segment_to_try
            && (self.files.has_segment(options.history, segment) || segment == options.position)
    }

    fn segment_of(&self, position: Lsn) -> Lsn {
        position.segment_start(self.files.geometry().segment_bytes)
    }
}
