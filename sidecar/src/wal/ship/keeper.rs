//! The thread that holds the session: it watches the position, moves the slot, and guards the disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::guard::Situation;
use super::segments::Segments;
use super::{Shared, Sight, TICK};
use crate::backup::source::Source;
use crate::error::{Failure, Reason, Result, unreadable};
use crate::postgres::control::Control;
use crate::postgres::history::history_of;
use crate::postgres::lsn::Lsn;
use crate::postgres::session::Session;

const BUSY_POLL: Duration = Duration::from_millis(200);
const IDLE_POLL: Duration = Duration::from_secs(1);
/// All the disk that a frozen shipper can keep from being freed.
const HELD_SEGMENTS: u64 = 4;
/// While there is no slot to do it.
const HELD_SEGMENTS_WITHOUT_SESSION: u64 = 16;
/// A server that answers no more, with its pid file still there, has most likely crashed.
const SILENCE: Duration = Duration::from_secs(10);

/// Returns only if the first connection shows that the settings are wrong.
pub fn run(shared: &Shared) -> Result<()> {
    let mut lost_at = Instant::now();
    loop {
        let last = shared.sight();
        let failure = match Source::open(&shared.settings.address) {
            Ok((source, session)) => {
                let segments = Segments::open(source, last.as_ref().map(|sight| &*sight.segments)).map(Arc::new);
                let failure = segments
                    .and_then(|it| keep(shared, session.expect("the mode is online"), &it))
                    .unwrap_or_else(|it| it);
                lost_at = Instant::now();
                failure
            }
            Err(failure) => failure,
        };
        let mut state = shared.state();
        if state.sight.is_none() && !failure.reason.is_transient() {
            return Err(failure);
        }
        (state.database_problem, state.holds_wal) = (Some(failure), false);
        drop(state);
        let retry_at = Instant::now() + if lost_at.elapsed() < SILENCE { BUSY_POLL } else { IDLE_POLL };
        while Instant::now() < retry_at {
            watch_files(shared, lost_at);
            std::thread::sleep(TICK);
        }
    }
}

/// With no session, only the files can tell that the server has stopped, and what it wrote last.
fn watch_files(shared: &Shared, lost_at: Instant) {
    let Some(mut sight) = shared.sight() else { return };
    let segments = sight.segments.clone();
    let is_gone = segments.server_status().is_none();
    let now = Timestamp::now();
    if let Some((history, end)) = segments.end_after_shutdown().filter(|(_, end)| *end > sight.position) {
        sight = Sight {
            history: Arc::new(history),
            position: end,
            complete_until: Some(now),
            taken_at: Instant::now(),
            ..sight
        };
    }
    let may_hold = may_hold(shared, &sight, true).unwrap_or(false);
    hold_open(shared, &sight, if may_hold { HELD_SEGMENTS_WITHOUT_SESSION } else { 0 });
    publish(shared, sight);
    shared.state().is_stopped =
        is_gone || lost_at.elapsed() > SILENCE && segments.server_status().is_none_or(|it| it != "stopping");
}

/// Until the store has said where to go on, that is taken to be a little before the first position seen: an earlier
/// shipper will have stopped about there, or a backup ended.
fn hold_open(shared: &Shared, Sight { segments, history, position, .. }: &Sight, count: u64) {
    let guess = Lsn(position.0.saturating_sub(HELD_SEGMENTS / 2 * segments.geometry.segment_bytes));
    let mut state = shared.state();
    let from = state.stored.unwrap_or(*state.guessed_start.get_or_insert(guess));
    drop(state);
    segments.hold(history, from, count);
}

fn publish(shared: &Shared, sight: Sight) {
    let mut state = shared.state();
    if state.stored.is_none_or(|stored| sight.position > stored) {
        state.pending_since.get_or_insert(sight.taken_at);
    }
    state.sight = Some(sight);
}

fn may_hold(shared: &Shared, sight: &Sight, holds_wal: bool) -> Result<bool> {
    let Segments { dir, geometry, .. } = &*sight.segments;
    let usage = rustix::fs::fstatvfs(dir).map_err(|error| unreadable(dir.path(), error))?;
    Ok(shared.settings.limits.allow_holding(&Situation {
        backlog_bytes: sight.position.since(shared.state().held_from),
        segment_bytes: geometry.segment_bytes,
        free_bytes: usage.f_bavail.saturating_mul(usage.f_frsize),
        volume_bytes: usage.f_blocks.saturating_mul(usage.f_frsize),
        holds_wal,
    }))
}

/// Returns why the session has ended.
fn keep(shared: &Shared, mut session: Session, segments: &Arc<Segments>) -> Result<Failure> {
    let persistent_slot = shared.settings.persistent_slot.as_deref();
    session.prepare_for_shipping(persistent_slot)?;
    let control = Control::read(&segments.source.dir)?;
    let (mut history, mut released, mut last_position) =
        (Arc::new(history_of(&segments.dir, control.timeline)?), Lsn(0), Lsn(0));
    loop {
        let (taken_at, progress) = (Instant::now(), session.progress()?);
        let switched = match progress.primary {
            Some((timeline, _)) => {
                (timeline != history.timeline).then(|| history_of(&segments.dir, timeline)).transpose()?
            }
            None => segments.follow(&history, progress.position)?,
        };
        history = switched.map_or(history, Arc::new);
        let (position, complete_until) = (progress.position, progress.primary.map(|(_, time)| time));
        let sight = Sight { segments: segments.clone(), history: history.clone(), position, complete_until, taken_at };
        let stored = {
            let mut state = shared.state();
            // Until the store has said where to go on, the slot stays where it was made.
            state.held_from = state.stored.unwrap_or(control.redo);
            state.stored
        };

        let may_hold = may_hold(shared, &sight, progress.holds_wal)?;
        match (progress.holds_wal, may_hold) {
            (true, false) => session.let_go_of_wal()?,
            (false, true) => session.hold_wal_again(persistent_slot.is_some()).map(|()| released = Lsn(0))?,
            (true, true) if stored.is_some_and(|stored| stored != released) => {
                released = stored.unwrap_or_default();
                session.release_wal_before(released.min(position))?;
            }
            _ => {}
        }
        hold_open(shared, &sight, if may_hold { HELD_SEGMENTS } else { 0 });
        publish(shared, sight);
        let mut state = shared.state();
        (state.database_problem, state.holds_wal, state.is_stopped) = (None, may_hold, false);
        drop(state);

        // A smart shutdown waits for every client, and must not wait for this one.
        if segments.server_status().is_some_and(|status| status == "stopping") && !session.has_other_clients()? {
            return Ok(Failure::new(Reason::DatabaseUnreachable, "the server is shutting down", "start it again"));
        }
        let is_busy = std::mem::replace(&mut last_position, position) != position;
        let pause = if is_busy { BUSY_POLL } else { IDLE_POLL }.min(shared.settings.max_delay / 5);
        let is_asked_to_finish = || shared.state().finishing_since.is_some_and(|since| since > taken_at);
        while taken_at.elapsed() < pause && !session.is_closed() && !is_asked_to_finish() {
            std::thread::sleep(TICK);
        }
    }
}
