//! The thread that decides when WAL is stored, and goes on after failures and new sessions.

use std::sync::Arc;
use std::time::Instant;

use super::uploader::{Resumption, Uploader};
use super::{ServerPosition, Shipped, Shipper, TICK, heartbeats, merger};
use crate::postgres::lsn::Lsn;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::Repository;
use crate::repository::archive::{Archive, HeartbeatWriter};

enum UploadEnd {
    /// It was asked to finish, and has stored all.
    Finished,
    /// There is a new session or a hole to fill, so it must find out again where to begin.
    StartAgain,
}

/// Returns once asked to finish, or if the archive holds other WAL.
pub fn run(shipper: &Shipper, repository: &Repository) -> Result<()> {
    let mut last_unreadable_segment = None;
    let mut first_segment_to_try = Lsn(0);
    loop {
        let Some(server) = shipper.server() else {
            if shipper.state().finishing_since.is_some() {
                return Ok(());
            }
            std::thread::sleep(TICK);
            continue;
        };
        let cluster = server.segments.source.cluster_id();
        let archive = Archive { repository, cluster: &cluster };
        let hole_to_fill = shipper.state().hole_to_fill;
        let from =
            Resumption { history: &server.history, position: server.position, first_segment_to_try, hole_to_fill };
        let resume = || Uploader::resume(archive, &*server.segments, shipper.settings.codec, &from);
        let uploader = shipper.retry_upload(is_worth_retrying, resume)?;
        let mut upload = Upload { shipper, archive, uploader, session: &server, hole_to_fill };
        upload.announce_start();
        match upload.until_stopped() {
            Ok(UploadEnd::Finished) => return Ok(()),
            Ok(UploadEnd::StartAgain) => (last_unreadable_segment, first_segment_to_try) = (None, Lsn(0)),
            Err(failure) if !is_worth_retrying(&failure) => return Err(failure),
            Err(failure) => {
                let segment_bytes = server.segments.geometry.segment_bytes;
                let segment = upload.uploader.position().segment_start(segment_bytes);
                // One failed read may be a race with the server. If the same segment fails twice, it is gone, so skip it.
                if last_unreadable_segment.replace(segment) == Some(segment) && failure.reason == Reason::WalUnavailable
                {
                    first_segment_to_try = segment.plus(segment_bytes);
                }
                shipper.state().upload_problem = Some(failure);
                std::thread::sleep(10 * TICK);
            }
        }
    }
}

fn is_worth_retrying(failure: &Failure) -> bool {
    failure.reason != Reason::WalConflict
}

/// Uploading from one place on, for as long as one session with the server lasts.
struct Upload<'a> {
    shipper: &'a Shipper,
    archive: Archive<'a>,
    uploader: Uploader<'a>,
    session: &'a ServerPosition,
    hole_to_fill: Option<Lsn>,
}

impl Upload<'_> {
    fn announce_start(&self) {
        let (mut state, start) = (self.shipper.state(), self.uploader.position());
        let is_new_gap = self.uploader.follows_gap && state.stored != Some(start);
        if is_new_gap {
            tracing::warn!("the WAL before {start} was gone before it could be stored; take a backup");
            state.gaps += 1;
        }
        if is_new_gap || state.shipped.as_ref().is_some_and(|shipped| shipped.cluster != *self.archive.cluster) {
            (state.survey, state.shipped, state.stored_until) = (None, None, None);
        }
        state.stored = Some(start);
        state.last_store_answer = Some(Instant::now());
    }

    fn until_stopped(&mut self) -> Result<UploadEnd> {
        let mut is_first = true;
        loop {
            let state = self.shipper.state();
            let server = state.server.clone().expect("there was one");
            if !Arc::ptr_eq(&server.segments, &self.session.segments) || state.hole_to_fill != self.hole_to_fill {
                return Ok(UploadEnd::StartAgain);
            }
            let has_session = state.database_problem.is_none();
            let is_last = state.finishing_since.is_some_and(|since| server.taken_at >= since || !has_session);
            // Finding out takes up to a fifth of the delay, and the rest is for the upload.
            let patience = self.shipper.settings.max_delay / 2;
            let is_overdue = state.backlog.waiting_since().is_some_and(|since| since.elapsed() >= patience);
            drop(state);

            let is_new_timeline = self.shipper.shipped().is_some_and(|shipped| shipped.history != server.history);
            let takes_all = std::mem::take(&mut is_first) || is_overdue || is_last || !has_session || is_new_timeline;
            let last_full_block = server.position.segment_start(self.uploader.block_bytes());
            self.store_up_to(&server, if takes_all { server.position } else { last_full_block })?;
            self.report_progress(&server);
            if self.hole_to_fill.take().is_some() {
                self.shipper.state().hole_to_fill = None;
            }
            if is_last {
                // Both only tidy up, so the WAL is safe whether or not they work.
                heartbeats::send(self.shipper, self.archive.repository, &mut HeartbeatWriter::default()).ok();
                merger::delete_parts(self.shipper, self.archive.repository).ok();
                return Ok(UploadEnd::Finished);
            }
            std::thread::sleep(TICK);
        }
    }

    fn store_up_to(&mut self, server: &ServerPosition, end: Lsn) -> Result<()> {
        let shipper = self.shipper;
        shipper.retry_upload(is_worth_retrying, || self.uploader.follow(&server.history))?;
        while self.uploader.position() < end {
            let merges = !shipper.state().is_deleting_refused;
            let batch = self.uploader.read_batch(end, merges, |end| shipper.state().backlog.complete_until(end));
            if batch.is_empty() {
                return self.uploader.advance(batch);
            }
            let mergeable = shipper.retry_upload(is_worth_retrying, || self.uploader.store(&batch))?;
            let latest_time = batch.latest_time();
            let advanced = self.uploader.advance(batch);
            merger::enqueue(shipper, mergeable);
            let mut state = shipper.state();
            state.uploads += 1;
            state.stored_until = state.stored_until.max(latest_time);
            state.last_store_answer = Some(Instant::now());
            state.heartbeat_problem = None;
            drop(state);
            self.report_progress(server);
            advanced?;
        }
        Ok(())
    }

    fn report_progress(&self, server: &ServerPosition) {
        let (mut state, position) = (self.shipper.state(), self.uploader.position());
        state.upload_problem = None;
        state.stored = Some(position);
        state.backlog.mark_stored(position);
        state.shipped = Some(Shipped {
            cluster: self.archive.cluster.clone(),
            history: server.history.clone(),
            segment_bytes: server.segments.geometry.segment_bytes,
            position,
            complete_until: state.backlog.complete_until(position),
        });
    }
}
