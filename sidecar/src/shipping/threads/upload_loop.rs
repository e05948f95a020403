//! The thread that stores WAL as the server writes it, and goes on after failures and new sessions.
//!
//! It stores pieces, which are the archive's objects, and waits for nothing else. A "gap" is WAL that the server removed
//! before it could be stored. A "hole" is earlier WAL that the archive lacks and this server still has.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use super::upload_decisions::{UnreadableSegments, UploadExtent, UploadFacts, choose_extent, is_worth_retrying};
use super::{TICK, heartbeats, merger};
use crate::postgres::lsn::Lsn;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::{Archive, HeartbeatWriter};
use crate::shipping::shipper::Shipper;
use crate::shipping::state::{ServerPosition, ShippedWal};
use crate::shipping::upload::resume::ResumeOptions;
use crate::shipping::upload::uploader::{BlockMerging, WalUploader};
use crate::shipping::upload::wal_directory::WalDirectory;

enum UploadEnd {
    /// It was asked to finish, and has stored everything.
    Finished,
    /// There is a new session or a hole to fill, so it must find out again where to begin.
    StartAgain,
}

/// Returns once it has finished as asked, or if the archive holds other WAL than the server's.
pub fn run(shipper: &Shipper, repository: &Repository) -> Result<()> {
    let mut unreadable = UnreadableSegments::default();
    loop {
        let Some(server) = shipper.server_position() else {
            if shipper.lock_state().asked_to_finish_at.is_some() {
                return Ok(());
            }
            std::thread::sleep(TICK);
            continue;
        };
        let cluster = server.wal_directory.source.cluster_id();
        let archive = Archive { repository, cluster: &cluster };
        let mut upload = SessionUpload::resume(shipper, archive, &server, unreadable.first_segment_to_try)?;
        upload.publish_start();
        match upload.upload_until_stopped() {
            Ok(UploadEnd::Finished) => return Ok(()),
            Ok(UploadEnd::StartAgain) => unreadable = UnreadableSegments::default(),
            Err(failure) if !is_worth_retrying(&failure) => return Err(failure),
            Err(failure) => {
                let segment_bytes = server.wal_directory.geometry.segment_bytes;
                unreadable.note_failure(failure.reason, upload.uploader.position(), segment_bytes);
                shipper.lock_state().upload_problem = Some(failure);
                std::thread::sleep(10 * TICK);
            }
        }
    }
}

/// Uploading from one position on, for as long as one session with the server lasts.
struct SessionUpload<'a> {
    shipper: &'a Shipper,
    archive: Archive<'a>,
    uploader: WalUploader<'a>,
    /// Each session opens its own, so this also tells whether the session is still the same.
    wal_directory: &'a Arc<WalDirectory>,
    /// The hole that this upload began at, until it has caught up.
    hole_to_fill: Option<Lsn>,
    /// Whether it has yet to catch up for the first time.
    has_just_resumed: bool,
}

/// What to store next.
struct UploadStep {
    server: ServerPosition,
    extent: UploadExtent,
}

impl<'a> SessionUpload<'a> {
    /// Finds out where to begin, and waits for the store for as long as that takes.
    fn resume(
        shipper: &'a Shipper,
        archive: Archive<'a>,
        server: &'a ServerPosition,
        first_segment_to_try: Lsn,
    ) -> Result<Self> {
        let wal_directory = &server.wal_directory;
        let hole_to_fill = shipper.lock_state().hole_to_fill;
        let options =
            ResumeOptions { history: &server.history, position: server.position, first_segment_to_try, hole_to_fill };
        let resume = || WalUploader::resume(archive, &**wal_directory, shipper.settings.codec, &options);
        let uploader = shipper.retry_store_call(is_worth_retrying, resume)?;
        Ok(Self { shipper, archive, uploader, wal_directory, hole_to_fill, has_just_resumed: true })
    }

    /// Tells the other threads where uploading begins. A gap, or another cluster, voids what was known to be restorable.
    fn publish_start(&self) {
        let start = self.uploader.position();
        let mut state = self.shipper.lock_state();
        // An earlier attempt that began at the same position has counted this gap.
        let is_new_gap = self.uploader.follows_gap && state.stored_lsn != Some(start);
        if is_new_gap {
            tracing::warn!("the WAL before {start} was gone before it could be stored; take a backup");
            state.gaps += 1;
        }
        let is_new_cluster = state.shipped.as_ref().is_some_and(|shipped| shipped.cluster != *self.archive.cluster);
        if is_new_gap || is_new_cluster {
            state.survey = None;
            state.shipped = None;
            state.archive_complete_until = None;
        }
        state.stored_lsn = Some(start);
        state.store_answered_at = Some(Instant::now());
    }

    fn upload_until_stopped(&mut self) -> Result<UploadEnd> {
        while let Some(UploadStep { server, extent }) = self.next_step() {
            let end = match extent {
                UploadExtent::FullBlocks => server.position.segment_start(self.uploader.block_bytes()),
                UploadExtent::Everything | UploadExtent::EverythingAndFinish => server.position,
            };
            self.store_up_to(&server, end)?;
            self.publish_progress(&server);
            self.has_just_resumed = false;
            if self.hole_to_fill.take().is_some() {
                self.shipper.lock_state().hole_to_fill = None;
            }
            if extent == UploadExtent::EverythingAndFinish {
                self.tidy_up();
                return Ok(UploadEnd::Finished);
            }
            std::thread::sleep(TICK);
        }
        Ok(UploadEnd::StartAgain)
    }

    /// `None` if there is a new session, or another hole to fill.
    fn next_step(&self) -> Option<UploadStep> {
        let state = self.shipper.lock_state();
        let server = state.server.clone().expect("a position is never taken back");
        let is_same_session = Arc::ptr_eq(&server.wal_directory, self.wal_directory);
        if !is_same_session || state.hole_to_fill != self.hole_to_fill {
            return None;
        }
        let facts = UploadFacts {
            has_just_resumed: self.has_just_resumed,
            is_new_timeline: state.shipped.as_ref().is_some_and(|shipped| shipped.history != server.history),
            has_session: state.database_problem.is_none(),
            server_asked_at: server.asked_at,
            wal_waiting_since: state.backlog.waiting_since(),
            asked_to_finish_at: state.asked_to_finish_at,
        };
        let extent = choose_extent(&facts, self.shipper.settings.max_delay, Instant::now());
        Some(UploadStep { server, extent })
    }

    /// Stores all WAL before `end`. It waits for the store for as long as that takes, and fails if WAL cannot be read.
    fn store_up_to(&mut self, server: &ServerPosition, end: Lsn) -> Result<()> {
        let shipper = self.shipper;
        shipper.retry_store_call(is_worth_retrying, || self.uploader.follow(&server.history))?;
        while self.uploader.position() < end {
            let is_deleting_refused = shipper.lock_state().is_deleting_refused;
            let merging = if is_deleting_refused { BlockMerging::Off } else { BlockMerging::On };
            let complete_until = |position| shipper.lock_state().backlog.complete_until(position);
            let pieces = self.uploader.read_pieces(end, merging, complete_until);
            if pieces.is_empty() {
                // Nothing could be read, and advancing says why.
                return self.uploader.advance(pieces);
            }
            let mergeable_blocks = shipper.retry_store_call(is_worth_retrying, || self.uploader.store(&pieces))?;
            let latest_time = pieces.latest_time();
            // What was stored is published even if the WAL after it could not be read.
            let read_outcome = self.uploader.advance(pieces);
            merger::enqueue(shipper, mergeable_blocks);
            self.publish_upload(latest_time);
            self.publish_progress(server);
            read_outcome?;
        }
        Ok(())
    }

    /// Notes that the store has taken pieces, which prove the archive complete up to `latest_time`.
    fn publish_upload(&self, latest_time: Option<Timestamp>) {
        let mut state = self.shipper.lock_state();
        state.uploads += 1;
        state.archive_complete_until = state.archive_complete_until.max(latest_time);
        state.store_answered_at = Some(Instant::now());
        state.heartbeat_problem = None;
    }

    /// Tells the other threads how far WAL is stored.
    fn publish_progress(&self, server: &ServerPosition) {
        let position = self.uploader.position();
        let mut state = self.shipper.lock_state();
        state.upload_problem = None;
        state.stored_lsn = Some(position);
        state.backlog.mark_stored(position);
        state.shipped = Some(ShippedWal {
            cluster: self.archive.cluster.clone(),
            history: server.history.clone(),
            segment_bytes: server.wal_directory.geometry.segment_bytes,
            position,
            complete_until: state.backlog.complete_until(position),
        });
    }

    /// Writes a last heartbeat and deletes the pieces that have been merged. The WAL is safe whether or not that works.
    fn tidy_up(&self) {
        heartbeats::send(self.shipper, self.archive.repository, &mut HeartbeatWriter::default()).ok();
        merger::delete_waiting_parts(self.shipper, self.archive.repository).ok();
    }
}
