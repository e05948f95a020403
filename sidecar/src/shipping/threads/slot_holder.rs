//! The thread that holds the session with the server. It watches how far the WAL goes, moves the replication slot
//! along behind what is stored, and drops the slot when the WAL that it holds threatens the database's disk.
//!
//! It never waits on the store, so the disk is guarded whatever the store does.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::TICK;
use super::slot_decisions::{
    LoginSchedule, SlotAction, SlotFacts, choose_slot_action, has_server_stopped, poll_interval,
};
use crate::postgres::client::login::Login;
use crate::postgres::client::session::Session;
use crate::postgres::client::session::SlotLifetime;
use crate::postgres::client::session::WalProgress;
use crate::postgres::client::shutdown::PostmasterStatus;
use crate::postgres::client::wal_guard::WalVolumeGauge;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::ControlFile;
use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::{Failure, Reason, Result};
use crate::shipping::backlog::Backlog;
use crate::shipping::shipper::Shipper;
use crate::shipping::state::ServerPosition;
use crate::shipping::upload::wal_directory::WalDirectory;
use crate::source::OpenedSource;

/// How many segment files are held open beside the slot. That is all the disk that a frozen shipper can keep from
/// being freed.
const HELD_SEGMENTS: u64 = 4;
/// While there is no slot to keep them, the first of these counts that the volume has room for is held open.
const HELD_SEGMENTS_WITHOUT_SESSION: [u64; 3] = [16, HELD_SEGMENTS, 2];

/// What lasts from one session to the next.
struct SlotHolder<'a> {
    shipper: &'a Shipper,
    /// It measures the room on the WAL's volume.
    gauge: WalVolumeGauge,
    /// Until the store has said where to go on, files are held open from here.
    guessed_start: Option<Lsn>,
}

/// What lasts for one session.
struct SlotSession {
    session: Session,
    wal_directory: Arc<WalDirectory>,
    /// The server's timeline, with its ancestors.
    history: Arc<History>,
    /// Where the latest checkpoint's WAL started at the login, which is about where the slot was made.
    redo_at_login: Lsn,
    /// What was stored when the current slot was last advanced.
    slot_advanced_to: Option<Lsn>,
}

/// Logs in again whenever the session ends. It returns only if the first login shows that the settings are wrong.
pub fn run(shipper: &Shipper) -> Failure {
    let mut holder = SlotHolder { shipper, gauge: WalVolumeGauge::new(0), guessed_start: None };
    let mut schedule = LoginSchedule::new(Instant::now());
    loop {
        let login = Login::from_environment();
        let login_began_at = Instant::now();
        let Err(failure) = holder.run_session();
        if let Some(last_answer) = shipper.server_position()
            && last_answer.asked_at >= login_began_at
        {
            schedule.note_session_lost(last_answer.asked_at - login_began_at, Instant::now());
        }
        let pause = schedule.pause_after(failure.reason, Instant::now());

        let mut state = shipper.lock_state();
        if state.server.is_none() && !failure.reason.is_transient() {
            return failure;
        }
        state.database_problem = Some(failure);
        state.holds_wal = false;
        drop(state);

        // A new password or address is tried at once.
        let retry_at = Instant::now() + pause;
        while Instant::now() < retry_at && Login::from_environment() == login {
            holder.watch_files(schedule.session_lost_at);
            std::thread::sleep(TICK);
        }
    }
}

impl SlotHolder<'_> {
    /// Logs in and polls the server. It returns why the session has ended, or could not begin.
    fn run_session(&mut self) -> Result<Infallible> {
        let mut slot_session = self.log_in()?;
        let mut previous_position = Lsn(0);
        loop {
            let asked_at = Instant::now();
            let position = self.poll_server(&mut slot_session, asked_at)?;
            slot_session.leave_if_server_is_stopping()?;
            let interval = poll_interval(previous_position, position, self.shipper.settings.max_delay);
            previous_position = position;
            self.wait_for_next_poll(&slot_session.session, asked_at, interval);
        }
    }

    fn log_in(&mut self) -> Result<SlotSession> {
        let settings = &self.shipper.settings;
        let OpenedSource { source, session } = OpenedSource::open(&settings.address)?;
        let previous_directory = self.shipper.server_position().map(|server| server.wal_directory);
        let wal_directory = Arc::new(WalDirectory::open(source, previous_directory.as_deref())?);
        if previous_directory.is_some_and(|previous| previous.geometry != wal_directory.geometry) {
            self.forget_previous_cluster();
        }
        self.gauge = WalVolumeGauge::new(wal_directory.geometry.segment_bytes);

        let mut session = session.expect("the mode is online");
        session.prepare_for_shipping(settings.persistent_slot.as_deref())?;
        let control = ControlFile::read(&wal_directory.source.dir)?;
        let history = Arc::new(History::read(&wal_directory.dir, control.timeline)?);
        Ok(SlotSession { session, wal_directory, history, redo_at_login: control.redo, slot_advanced_to: None })
    }

    /// Another cluster has taken the directory, so no position of the last one means anything.
    fn forget_previous_cluster(&mut self) {
        let mut state = self.shipper.lock_state();
        state.stored_lsn = None;
        state.backlog = Backlog::default();
        state.mergeable_blocks.clear();
        self.guessed_start = None;
    }

    /// Asks how far the WAL goes, sees to the slot and the open files, and tells the other threads. It returns the
    /// server's position.
    fn poll_server(&mut self, slot_session: &mut SlotSession, asked_at: Instant) -> Result<Lsn> {
        let progress = slot_session.session.progress_promptly()?;
        slot_session.follow_timeline(&progress)?;

        let stored_lsn = self.shipper.lock_state().stored_lsn;
        let may_hold_wal = self.may_hold_wal(slot_session, &progress, stored_lsn)?;
        let facts = SlotFacts {
            is_holding_wal: progress.holds_wal,
            may_hold_wal,
            stored_lsn,
            advanced_to: slot_session.slot_advanced_to,
            expires_idle_slots: progress.expires_idle_slots,
        };
        self.update_slot(slot_session, &facts, progress.position)?;

        let server = ServerPosition {
            wal_directory: slot_session.wal_directory.clone(),
            history: slot_session.history.clone(),
            position: progress.position,
            complete_until: progress.primary.map(|primary| primary.asked_at),
            asked_at,
        };
        self.hold_segments_open(&server, if may_hold_wal { HELD_SEGMENTS } else { 0 });
        self.publish_position(server);
        let mut state = self.shipper.lock_state();
        state.database_problem = None;
        state.is_server_stopped = false;
        state.holds_wal = may_hold_wal;
        state.is_cut_off = progress.is_cut_off;
        Ok(progress.position)
    }

    /// Whether the database's disk can afford all the WAL from `stored_lsn` on.
    fn may_hold_wal(
        &mut self,
        slot_session: &SlotSession,
        progress: &WalProgress,
        stored_lsn: Option<Lsn>,
    ) -> Result<bool> {
        // Until the store has said where to go on, the slot stays where it was made.
        let needed_from = stored_lsn.unwrap_or(slot_session.redo_at_login);
        let wal_directory = &slot_session.wal_directory;
        let situation = self.gauge.measure(&wal_directory.source.dir, &wal_directory.dir, progress, needed_from)?;
        Ok(self.shipper.settings.limits.allow_holding(&situation))
    }

    fn update_slot(&self, slot_session: &mut SlotSession, facts: &SlotFacts, server_position: Lsn) -> Result<()> {
        let session = &slot_session.session;
        match choose_slot_action(facts) {
            SlotAction::Leave => {}
            SlotAction::Drop => session.drop_slot()?,
            SlotAction::Create => {
                let lifetime = match self.shipper.settings.persistent_slot {
                    Some(_) => SlotLifetime::Persistent,
                    None => SlotLifetime::Temporary,
                };
                session.recreate_slot(lifetime)?;
                slot_session.slot_advanced_to = None;
            }
            SlotAction::Advance => {
                session.release_wal_before(facts.stored_lsn.unwrap_or_default(), server_position)?;
                slot_session.slot_advanced_to = facts.stored_lsn;
            }
        }
        Ok(())
    }

    /// Waits until `interval` after `asked_at`. It ends early if the session closes, or if the shipper is asked to
    /// finish, since the last upload needs a position from after that.
    fn wait_for_next_poll(&self, session: &Session, asked_at: Instant, interval: Duration) {
        let is_asked_to_finish = || self.shipper.lock_state().asked_to_finish_at.is_some_and(|at| at > asked_at);
        while asked_at.elapsed() < interval && !session.is_closed() && !is_asked_to_finish() {
            std::thread::sleep(TICK);
        }
    }

    /// With no session, only the files can tell which segments the server has finished, and whether it has stopped.
    fn watch_files(&mut self, session_lost_at: Instant) {
        let Some(mut server) = self.shipper.server_position() else { return };
        // The pid file is read first, so a server that is seen to be gone has its last WAL seen too.
        let postmaster = PostmasterStatus::read(&server.wal_directory.source.dir);
        let now = Timestamp::now();
        if let Some(end) = server.wal_directory.end_after_shutdown()
            && end.position > server.position
        {
            server.history = Arc::new(end.history);
            server.position = end.position;
            server.complete_until = Some(now);
            server.asked_at = Instant::now();
        }
        // No slot keeps the server from recycling its segments now, so each is shipped as soon as it is finished. A
        // standby's files may go further than its replay, and so prove nothing.
        let is_primary = server.complete_until.is_some();
        if is_primary {
            server.position = server.wal_directory.finished_up_to(&server.history, server.position);
        }
        let mut counts = HELD_SEGMENTS_WITHOUT_SESSION.into_iter();
        let count = counts.find(|count| self.has_room_for_segments(&server.wal_directory, *count)).unwrap_or(0);
        self.hold_segments_open(&server, count);
        self.publish_position(server);
        self.shipper.lock_state().is_server_stopped = has_server_stopped(postmaster, session_lost_at.elapsed());
    }

    fn has_room_for_segments(&self, wal_directory: &WalDirectory, count: u64) -> bool {
        let situation =
            self.gauge.measure_with_backlog(&wal_directory.dir, count * wal_directory.geometry.segment_bytes);
        situation.is_ok_and(|situation| self.shipper.settings.limits.allow_holding(&situation))
    }

    /// Holds open the next `count` segments to ship. Until the store has said where to go on, that is taken to be a
    /// little before the first position seen: an earlier shipper will have stopped about there, or a backup ended.
    fn hold_segments_open(&mut self, server: &ServerPosition, count: u64) {
        let margin_bytes = HELD_SEGMENTS / 2 * server.wal_directory.geometry.segment_bytes;
        let guessed_start = *self.guessed_start.get_or_insert(Lsn(server.position.0.saturating_sub(margin_bytes)));
        let start = self.shipper.lock_state().stored_lsn.unwrap_or(guessed_start);
        server.wal_directory.hold_open(&server.history, start, count);
    }

    fn publish_position(&self, server: ServerPosition) {
        let mut state = self.shipper.lock_state();
        state.backlog.observe(server.position, server.asked_at, server.complete_until);
        state.server = Some(server);
    }
}

impl SlotSession {
    /// Notices a switch of timeline. A primary names its timeline, while a standby's must be found from its files.
    fn follow_timeline(&mut self, progress: &WalProgress) -> Result<()> {
        let new_history = match progress.primary {
            Some(primary) if primary.timeline == self.history.timeline => None,
            Some(primary) => Some(History::read(&self.wal_directory.dir, primary.timeline)?),
            None => self.wal_directory.later_timeline_at(&self.history, progress.position)?,
        };
        if let Some(new_history) = new_history {
            self.history = Arc::new(new_history);
        }
        Ok(())
    }

    /// Fails, and so ends the session, once this is the last client of a server that is stopping. A smart shutdown
    /// waits for every client, and must not wait for this one.
    fn leave_if_server_is_stopping(&self) -> Result<()> {
        let is_stopping = PostmasterStatus::read(&self.wal_directory.source.dir) == PostmasterStatus::Stopping;
        if is_stopping && !self.session.has_other_clients()? {
            return Err(Failure::new(Reason::DatabaseUnreachable, "the server is shutting down", "start it again"));
        }
        Ok(())
    }
}
