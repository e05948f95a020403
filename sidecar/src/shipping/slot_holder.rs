//! The thread that holds the session: it watches the position, moves the slot, and guards the disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::backlog::Backlog;
use super::segments::Segments;
use super::{ServerPosition, Shipper, TICK};
use crate::postgres::client::login::Login;
use crate::postgres::client::session::Session;
use crate::postgres::client::shutdown::{self, Postmaster};
use crate::postgres::client::wal_guard::Gauge;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::Control;
use crate::postgres::on_disk::history::history_of;
use crate::reporting::error::{Failure, Reason, Result};
use crate::source::Source;

const BUSY_POLL: Duration = Duration::from_millis(200);
const IDLE_POLL: Duration = Duration::from_secs(1);
/// Twice the longest pause between logins that the server turns down, or that end at once.
const MAX_LOGIN_PAUSE: Duration = Duration::from_secs(30);
/// All the disk that a frozen shipper can keep from being freed.
const HELD_SEGMENTS: u64 = 4;
/// While there is no slot to do it, as many of these as the volume has room for.
const HELD_SEGMENTS_WITHOUT_SESSION: [u64; 3] = [16, HELD_SEGMENTS, 2];
/// A server that answers no more, with its pid file still there, has most likely crashed.
const SILENCE: Duration = Duration::from_secs(10);

struct SlotHolder<'a> {
    shipper: &'a Shipper,
    gauge: Gauge,
    /// Until the store has said where to go on, files are held open from here.
    guessed_start: Option<Lsn>,
}

/// Returns only if the first connection shows that the settings are wrong.
pub fn run(shipper: &Shipper) -> Failure {
    let mut holder = SlotHolder { shipper, gauge: Gauge::new(0), guessed_start: None };
    let (mut lost_at, mut login_pause) = (Instant::now(), BUSY_POLL);
    loop {
        let (login, began) = (Login::from_environment(), Instant::now());
        let Err(failure) = holder.connect_and_hold();
        if let Some(last) = shipper.server().filter(|last| last.taken_at >= began) {
            lost_at = Instant::now();
            if last.taken_at - began >= SILENCE {
                login_pause = BUSY_POLL;
            }
        }
        // A server that is down costs nothing to ask, and every moment after its start counts.
        let pause = match failure.reason {
            Reason::DatabaseUnreachable if lost_at.elapsed() < SILENCE => BUSY_POLL,
            Reason::DatabaseUnreachable => IDLE_POLL,
            _ => {
                login_pause = (2 * login_pause).min(MAX_LOGIN_PAUSE);
                login_pause / 2
            }
        };
        let mut state = shipper.state();
        if state.server.is_none() && !failure.reason.is_transient() {
            return failure;
        }
        (state.database_problem, state.holds_wal) = (Some(failure), false);
        drop(state);
        let retry_at = Instant::now() + pause;
        while Instant::now() < retry_at && Login::from_environment() == login {
            holder.watch_files(lost_at);
            std::thread::sleep(TICK);
        }
    }
}

impl SlotHolder<'_> {
    fn connect_and_hold(&mut self) -> Result<std::convert::Infallible> {
        let (source, session) = Source::open(&self.shipper.settings.address)?;
        let last = self.shipper.server();
        let segments = Arc::new(Segments::open(source, last.as_ref().map(|server| &*server.segments))?);
        if last.is_some_and(|last| last.segments.geometry != segments.geometry) {
            // Another cluster has taken the directory, so no position of the last one means anything.
            let mut state = self.shipper.state();
            (state.stored, state.backlog, self.guessed_start) = (None, Backlog::default(), None);
            state.mergeable.clear();
        }
        self.gauge = Gauge::new(segments.geometry.segment_bytes);
        self.hold(session.expect("the mode is online"), &segments)
    }

    /// Returns why the session has ended.
    fn hold(&mut self, mut session: Session, segments: &Arc<Segments>) -> Result<std::convert::Infallible> {
        let (shipper, settings) = (self.shipper, &self.shipper.settings);
        session.prepare_for_shipping(settings.persistent_slot.as_deref())?;
        let control = Control::read(&segments.source.dir)?;
        let mut history = Arc::new(history_of(&segments.dir, control.timeline)?);
        let (mut released, mut last_position) = (None, Lsn(0));
        loop {
            let (taken_at, progress) = (Instant::now(), session.progress_promptly()?);
            let position = progress.position;
            let switched = match progress.primary {
                Some((timeline, _)) if timeline == history.timeline => None,
                Some((timeline, _)) => Some(history_of(&segments.dir, timeline)?),
                None => segments.follow(&history, position)?,
            };
            history = switched.map_or(history, Arc::new);

            // Until the store has said where to go on, the slot stays where it was made.
            let stored = shipper.state().stored;
            let situation =
                self.gauge.measure(&segments.source.dir, &segments.dir, &progress, stored.unwrap_or(control.redo))?;
            let may_hold = settings.limits.allow_holding(&situation);
            match (progress.holds_wal, may_hold) {
                (true, false) => session.let_go_of_wal()?,
                (false, true) => {
                    session.hold_wal_again(settings.persistent_slot.is_some())?;
                    released = None;
                }
                (true, true) if stored != released || progress.expires_idle_slots => {
                    session.release_wal_before(stored.unwrap_or_default(), position)?;
                    released = stored;
                }
                _ => {}
            }
            let complete_until = progress.primary.map(|(_, time)| time);
            let server = ServerPosition {
                segments: segments.clone(),
                history: history.clone(),
                position,
                complete_until,
                taken_at,
            };
            self.hold_open(&server, if may_hold { HELD_SEGMENTS } else { 0 });
            self.publish(server);
            let mut state = shipper.state();
            (state.database_problem, state.is_stopped) = (None, false);
            (state.holds_wal, state.is_cut_off) = (may_hold, progress.is_cut_off);
            drop(state);

            // A smart shutdown waits for every client, and must not wait for this one.
            if shutdown::postmaster(&segments.source.dir) == Postmaster::Stopping && !session.has_other_clients()? {
                return Err(Failure::new(Reason::DatabaseUnreachable, "the server is shutting down", "start it again"));
            }
            let is_busy = std::mem::replace(&mut last_position, position) != position;
            let pause = if is_busy { BUSY_POLL } else { IDLE_POLL }.min(settings.max_delay / 5);
            let is_asked_to_finish = || shipper.state().finishing_since.is_some_and(|since| since > taken_at);
            while taken_at.elapsed() < pause && !session.is_closed() && !is_asked_to_finish() {
                std::thread::sleep(TICK);
            }
        }
    }

    /// With no session, only the files can tell that the server has stopped, and what it wrote last.
    fn watch_files(&mut self, lost_at: Instant) {
        let Some(mut server) = self.shipper.server() else { return };
        let segments = server.segments.clone();
        let (postmaster, now) = (shutdown::postmaster(&segments.source.dir), Timestamp::now());
        if let Some((history, end)) = segments.end_after_shutdown().filter(|(_, end)| *end > server.position) {
            (server.history, server.position) = (Arc::new(history), end);
            (server.complete_until, server.taken_at) = (Some(now), Instant::now());
        }
        let has_room_for = |count: &u64| {
            let situation = self.gauge.with_backlog(&segments.dir, count * segments.geometry.segment_bytes);
            situation.is_ok_and(|situation| self.shipper.settings.limits.allow_holding(&situation))
        };
        let count = HELD_SEGMENTS_WITHOUT_SESSION.into_iter().find(has_room_for).unwrap_or(0);
        self.hold_open(&server, count);
        self.publish(server);
        self.shipper.state().is_stopped = match postmaster {
            Postmaster::Gone => true,
            Postmaster::Stopping => false,
            Postmaster::Present => lost_at.elapsed() > SILENCE,
        };
    }

    /// Until the store has said where to go on, that is taken to be a little before the first position seen: an
    /// earlier shipper will have stopped about there, or a backup ended.
    fn hold_open(&mut self, ServerPosition { segments, history, position, .. }: &ServerPosition, count: u64) {
        let guess = Lsn(position.0.saturating_sub(HELD_SEGMENTS / 2 * segments.geometry.segment_bytes));
        let start = self.shipper.state().stored.unwrap_or(*self.guessed_start.get_or_insert(guess));
        segments.hold(history, start, count);
    }

    fn publish(&self, server: ServerPosition) {
        let mut state = self.shipper.state();
        state.backlog.observe(server.position, server.taken_at, server.complete_until);
        state.server = Some(server);
    }
}
