//! The thread that reads WAL up to the keeper's position, checks it, and stores it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::segments::{Segments, unavailable};
use super::{Shared, Sight, TICK};
use crate::disk::buffer::AlignedBuf;
use crate::error::{Failure, Reason, Result};
use crate::pipeline;
use crate::postgres::control::Control;
use crate::postgres::history::{self, History};
use crate::postgres::lsn::Lsn;
use crate::postgres::wal::Scanner;
use crate::repository::Repository;
use crate::repository::archive::piece::{BLOCK_BYTES, Link, NewPiece, Notes};
use crate::repository::archive::{Archive, Heartbeat};
use crate::repository::names::ClusterId;

/// When it is behind by that many blocks.
const UPLOADS_AT_ONCE: usize = 4;
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(300);

/// Returns once asked to finish, or if the archive holds other WAL.
pub fn run(shared: &Shared, repository: &Repository) -> Result<()> {
    // The segment at which reading last failed, and the first one that is still worth trying.
    let (mut failed_at, mut floor) = (None, Lsn(0));
    loop {
        let Some(sight) = shared.sight() else {
            if shared.state().finishing_since.is_some() {
                return Ok(());
            }
            std::thread::sleep(TICK);
            continue;
        };
        let cluster = sight.segments.source.cluster_id();
        let archive = Archive { repository, cluster: &cluster };
        let mut carrier = shared.retry(is_worth_retrying, || Carrier::resume(shared, archive, &sight, floor))?;
        match carrier.carry() {
            Ok(true) => return Ok(()),
            Ok(false) => (failed_at, floor) = (None, Lsn(0)),
            Err(failure) if !is_worth_retrying(&failure) => return Err(failure),
            Err(failure) => {
                let segment_bytes = sight.segments.geometry.segment_bytes;
                let segment = carrier.position.segment_start(segment_bytes);
                // Once may be a race with the server. Twice, and that WAL cannot be had.
                if failed_at.replace(segment) == Some(segment) && failure.reason == Reason::WalUnavailable {
                    floor = segment.plus(segment_bytes);
                }
                shared.state().store_problem = Some(failure);
                std::thread::sleep(10 * TICK);
            }
        }
    }
}

fn is_worth_retrying(failure: &Failure) -> bool {
    // After a change of keys, only a new process reads the new one.
    !matches!(failure.reason, Reason::WalConflict | Reason::KeyWrong)
}

struct Carrier<'a> {
    shared: &'a Shared,
    archive: Archive<'a>,
    segments: Arc<Segments>,
    /// The last one that the archive was told of.
    history: Arc<History>,
    position: Lsn,
    scanner: Scanner,
    link: Link,
    last_commit: Option<Timestamp>,
    /// When something was last stored, and how long after that the next heartbeat is due.
    heartbeat: (Instant, Duration),
}

struct Block {
    history: History,
    start: Lsn,
    raw: AlignedBuf,
    len: usize,
    link: Link,
    notes: Notes,
}

impl<'a> Carrier<'a> {
    /// Starts a little before the archive's end, so that a cluster that was rolled back is found out at once.
    fn resume(shared: &'a Shared, archive: Archive<'a>, sight: &Sight, floor: Lsn) -> Result<Self> {
        let Sight { segments, history, position, .. } = sight;
        archive.repository.prepare_for_writing()?;
        add_history(archive, sight)?;
        let segment_of = |lsn: Lsn| lsn.segment_start(segments.geometry.segment_bytes);
        let listing = archive.list([&**history])?;
        let route = listing.route(history);
        // Another shipper may have left out what this server still has.
        let (end, hole) = (route.end(), route.last_hole().filter(|hole| Some(*hole) < route.end() && hole < position));
        let is_usable = |start: &Lsn| *start >= floor && (segments.has(history, *start) || start == position);
        let going_on =
            end.map(|end| end.min(*position)).into_iter().flat_map(|end| [Lsn(end.0.saturating_sub(1)), end]);
        let (start, link) = match hole.into_iter().chain(going_on).map(segment_of).find(is_usable) {
            Some(start) => (start, Link::Next),
            None => {
                let redo = segment_of(Control::read(&segments.source.dir)?.redo).max(floor);
                let anchor = latest_anchor(archive, history)?.filter(|anchor| is_usable(anchor) && Some(*anchor) > end);
                (anchor.unwrap_or(redo).min(redo), Link::Fresh)
            }
        };
        let mut state = shared.state();
        if let Some(end) = end.filter(|end| start > *end && state.stored != Some(start)) {
            tracing::warn!("the WAL from {end} to {start} was gone before it could be stored; take a backup");
            state.gaps += 1;
        }
        state.stored = Some(start);
        state.pending_since.get_or_insert_with(Instant::now);
        Ok(Self {
            shared,
            archive,
            segments: segments.clone(),
            history: history.clone(),
            position: start,
            scanner: Scanner::at_segment(segments.geometry, start),
            link,
            last_commit: None,
            heartbeat: (Instant::now(), shared.settings.max_delay),
        })
    }

    /// Returns `true` when it has finished as asked, and `false` when there is a new session.
    fn carry(&mut self) -> Result<bool> {
        let mut is_first = true;
        loop {
            let state = self.shared.state();
            let sight = state.sight.clone().expect("there was one");
            let has_session = state.database_problem.is_none();
            let is_last = state.finishing_since.is_some_and(|since| sight.taken_at >= since || !has_session);
            // Finding out takes up to a fifth of the delay, and the rest is for the upload.
            let is_overdue =
                state.pending_since.is_some_and(|since| since.elapsed() >= self.shared.settings.max_delay / 2);
            drop(state);
            if !Arc::ptr_eq(&sight.segments, &self.segments) {
                return Ok(false);
            }
            let takes_all = is_overdue || is_last || !has_session || std::mem::take(&mut is_first);
            self.store_up_to(
                &sight,
                if takes_all { sight.position } else { sight.position.segment_start(self.block_bytes()) },
            )?;
            if self.position >= sight.position {
                let mut state = self.shared.state();
                state.pending_since =
                    state.sight.as_ref().filter(|it| it.position > self.position).map(|_| sight.taken_at);
                drop(state);
                self.beat(&sight, is_last)?;
            }
            if is_last {
                return Ok(true);
            }
            std::thread::sleep(TICK);
        }
    }

    fn block_bytes(&self) -> u64 {
        BLOCK_BYTES.min(self.segments.geometry.segment_bytes)
    }

    fn store_up_to(&mut self, sight: &Sight, end: Lsn) -> Result<()> {
        if sight.history != self.history {
            self.shared.retry(is_worth_retrying, || add_history(self.archive, sight))?;
            self.history = sight.history.clone();
        }
        while self.position < end {
            let (mut blocks, mut position, mut failure) = (Vec::new(), self.position, None);
            while position < end && blocks.len() < UPLOADS_AT_ONCE && failure.is_none() {
                match self.read_block(sight, position, end, if blocks.is_empty() { self.link } else { Link::Ahead }) {
                    Ok(block) => {
                        position = position.plus(block.len as u64);
                        blocks.push(block);
                    }
                    Err(failed) => failure = Some(failed),
                }
            }
            let Self { shared, archive, .. } = *self;
            let segment_bytes = self.segments.geometry.segment_bytes;
            let add = |Block { history, start, raw, len, link, notes }: &Block| {
                let piece = NewPiece {
                    segment: start.segment_start(segment_bytes),
                    start: *start,
                    raw: &raw[..*len],
                    link: *link,
                    notes,
                };
                archive.add(history, piece, shared.settings.codec)
            };
            shared.retry(is_worth_retrying, || {
                pipeline::map(&blocks, UPLOADS_AT_ONCE, add).into_iter().collect::<Result<()>>()
            })?;
            if position > self.position {
                (self.position, self.link, self.heartbeat) =
                    (position, Link::Next, (Instant::now(), shared.settings.max_delay / 2));
                let mut state = shared.state();
                (state.stored, state.shipped) =
                    (Some(position), Some((ClusterId::clone(archive.cluster), self.history.clone())));
            }
            failure.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    fn read_block(&mut self, sight: &Sight, start: Lsn, end: Lsn, link: Link) -> Result<Block> {
        let (history, fork) = sight.history.leg_at(start);
        let end = end.min(fork).min(start.segment_start(self.block_bytes()).plus(self.block_bytes()));
        let len = end.since(start) as usize;
        let raw = self.segments.read(&sight.history, start, len)?;
        let complete_until = sight.complete_until.filter(|_| end == sight.position);
        let mut notes = Notes { last_commit: self.last_commit, complete_until, ..Notes::default() };
        self.scanner.feed(&raw[..len], |record| notes.add(record)).map_err(unavailable)?;
        // The next piece notes that record, unless another shipper writes it.
        notes.is_unsure |= self.scanner.ends_in_notable_record();
        self.last_commit = notes.last_commit;
        Ok(Block { history, start, raw, len, link, notes })
    }

    /// Says, ever more seldom, that a primary has written nothing since.
    fn beat(&mut self, sight: &Sight, is_last: bool) -> Result<()> {
        let (last, interval) = self.heartbeat;
        let is_due = is_last || sight.taken_at.saturating_duration_since(last) >= interval;
        let Some(time) = sight.complete_until.filter(|_| is_due && self.position == sight.position) else {
            return Ok(());
        };
        self.heartbeat = (Instant::now(), (2 * interval).min(MAX_HEARTBEAT_INTERVAL));
        let heartbeat = Heartbeat { position: sight.position, time };
        self.shared.retry(is_worth_retrying, || self.archive.set_heartbeat(&sight.history, heartbeat))
    }
}

fn add_history(archive: Archive, Sight { segments, history, .. }: &Sight) -> Result<()> {
    archive.add_history(history, segments.dir.read_small(history::file_name(history.timeline)).ok().as_deref())
}

/// Starting there spares a new archive, or one with a gap, the wait for another backup.
fn latest_anchor(archive: Archive, history: &History) -> Result<Option<Lsn>> {
    let (manifests, _) = archive.repository.manifests(&archive.repository.find(Some(archive.cluster), None)?);
    let on_route =
        manifests.iter().filter(|it| it.online().is_some_and(|online| history.passes(&online.history, online.end())));
    Ok(on_route.filter_map(|manifest| manifest.anchor()).max())
}
