//! Holding a backup's session while other threads copy the files and the WAL, and stopping the backup between the two.
//!
//! The session's temporary slot keeps the server from removing WAL that is not yet read. The holder advances the slot,
//! and gives the backup up before that WAL can fill the server's disk. It never waits on the store, so however it ends,
//! the session closes promptly and the server lets go of the WAL.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use jiff::Timestamp;
use tiptoe_api::event::Stage;
use tiptoe_api::size;

use super::wal::{BackupWal, WalCopyLimit};
use crate::backup::context::BackupContext;
use crate::backup::files::copy::CopiedFiles;
use crate::backup::interruption::backup_interrupted;
use crate::host::io::dir::Dir;
use crate::postgres::client::session::{Session, StoppedBackup};
use crate::postgres::client::wal_guard::{WalHoldLimits, WalVolumeGauge};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::ControlFile;
use crate::reporting::error::{Failure, Reason, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A backup may hold any amount of WAL, as long as the WAL volume keeps the default amount of free space.
const WAL_LIMITS: WalHoldLimits = WalHoldLimits { max_backlog_bytes: u64::MAX, min_free_bytes: None };

pub struct BackupSessionHolder<'a> {
    pub context: &'a BackupContext<'a>,
    pub session: Session,
    pub wal_dir: &'a Dir,
    /// This measures how much WAL is held, and how much room is left for more.
    pub wal_gauge: WalVolumeGauge,
    /// This tells the WAL thread how far it may copy. Closing it tells that thread to give up.
    pub wal_limits: Sender<WalCopyLimit>,
    /// The LSN before which the WAL thread has read everything.
    pub wal_read_up_to: &'a AtomicU64,
}

/// What was copied under the session, and how the backup stopped.
pub struct SessionOutcome {
    pub files: CopiedFiles,
    pub wal: BackupWal,
    pub stop: BackupStop,
}

/// What was learned in stopping the backup on the server.
pub struct BackupStop {
    /// What `pg_backup_stop` returned.
    pub server_reply: StoppedBackup,
    /// `pg_control`, as it was after all other files had been copied.
    pub last_control: ControlFile,
    /// Where the backup's WAL ends.
    pub wal_end: Lsn,
    pub server_clock: ServerClock,
}

/// The database's clock, carried forward by ours from a reading that was taken just after the backup's end.
#[derive(Clone, Copy)]
pub struct ServerClock {
    reading: Timestamp,
    read_at: Instant,
}

impl ServerClock {
    fn read(session: &Session) -> Result<Self> {
        let reading = session.now()?;
        Ok(Self { reading, read_at: Instant::now() })
    }

    pub fn now(&self) -> Timestamp {
        self.reading + self.read_at.elapsed()
    }
}

impl BackupSessionHolder<'_> {
    /// Waits for the files, stops the backup, waits for the rest of the WAL, and closes the session.
    pub fn hold_until_copied(
        mut self,
        copied_files: &Receiver<CopiedFiles>,
        copied_wal: &Receiver<BackupWal>,
    ) -> Result<SessionOutcome> {
        let files = self.follow_server_until(copied_files)?;
        self.context.observer.stage(Stage::Finishing);
        let stop = self.stop_backup()?;
        self.wal_limits.send(WalCopyLimit::BackupEnd(stop.wal_end)).ok();
        let wal = self.follow_server_until(copied_wal)?;
        Ok(SessionOutcome { files, wal, stop })
    }

    fn stop_backup(&self) -> Result<BackupStop> {
        // `pg_control` is read last of all files: on a standby it says how far replay must go to make them consistent.
        let last_control = ControlFile::read(&self.context.source.dir)?;
        let server_reply = self.session.stop_backup()?;
        let mut wal_end = server_reply.lsn;
        if self.session.server.standby {
            // A standby's stop position can lag far behind what its users have already seen.
            let replayed_up_to = self.session.progress()?.position;
            wal_end = wal_end.max(replayed_up_to);
        }
        let server_clock = ServerClock::read(&self.session)?;
        Ok(BackupStop { server_reply, last_control, wal_end, server_clock })
    }

    /// Waits for another thread's result, and keeps up with the server's WAL meanwhile. Fails if any thread has.
    fn follow_server_until<T>(&mut self, result: &Receiver<T>) -> Result<T> {
        loop {
            let received = result.recv_timeout(POLL_INTERVAL);
            self.context.uploads.abort.check()?;
            match received {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => self.advance_slot_and_guard_disk()?,
                Err(RecvTimeoutError::Disconnected) => return Err(backup_interrupted("one of its threads crashed")),
            }
        }
    }

    /// Tells the WAL thread how far the server has come, and releases the WAL that the thread has read. Fails if the
    /// WAL that is still held leaves the server too little room.
    fn advance_slot_and_guard_disk(&mut self) -> Result<()> {
        let progress = self.session.progress()?;
        let read_up_to = Lsn(self.wal_read_up_to.load(Relaxed));
        self.wal_limits.send(WalCopyLimit::ServerPosition(progress.position)).ok();
        // WAL is released once it is read, not once it is stored: if an upload fails, so does the whole backup.
        self.session.release_wal_before(read_up_to, progress.position)?;

        let usage = self.wal_gauge.measure(&self.context.source.dir, self.wal_dir, &progress, read_up_to)?;
        if WAL_LIMITS.allow_holding(&usage) {
            return Ok(());
        }
        let held = size::format(usage.backlog_bytes);
        let free = size::format(usage.free_bytes);
        Err(Failure::new(
            Reason::WalUnavailable,
            format!("gave up the backup to protect the database: it held {held} of WAL with {free} free"),
            "check the store's speed, or give the WAL volume more room",
        ))
    }
}
