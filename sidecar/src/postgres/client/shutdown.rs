//! Noticing that the server has been asked to shut down. A smart shutdown waits for every client to leave.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::session::Session;
use crate::host::io::dir::Dir;
use crate::reporting::error::{Failure, Reason};

const POLL: Duration = Duration::from_millis(200);
/// `LOCK_FILE_LINE_PM_STATUS` in `utils/pidfile.h`, counted from 0.
const STATUS_LINE: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Postmaster {
    /// It is starting or running, or has crashed.
    Present,
    Stopping,
    Gone,
}

pub fn postmaster(data_dir: &Dir) -> Postmaster {
    let Ok(file) = data_dir.read_small("postmaster.pid") else { return Postmaster::Gone };
    let is_stopping = String::from_utf8_lossy(&file).lines().nth(STATUS_LINE).is_some_and(|it| it.trim() == "stopping");
    if is_stopping { Postmaster::Stopping } else { Postmaster::Present }
}

/// Says whether a session was closed for a shutdown.
#[derive(Clone, Default)]
pub struct Departure(Arc<AtomicBool>);

impl Departure {
    /// Gives the real cause of a failure that followed from the closed session.
    pub fn explain(&self, failure: Failure) -> Failure {
        if !self.0.load(Relaxed) || failure.reason != Reason::BackupInterrupted {
            return failure;
        }
        let message = "gave up the backup, since the server is shutting down";
        Failure::new(Reason::BackupInterrupted, message, "back up again once it is running")
    }
}

impl Session {
    /// Closes this session as soon as the server begins to shut down, whatever its owner is waiting for.
    pub fn leave_on_shutdown(&self, data_dir: Dir) {
        let (closer, departure) = (self.closer.clone(), self.departure.clone());
        std::thread::spawn(move || {
            while !closer.is_finished() {
                if postmaster(&data_dir) == Postmaster::Stopping {
                    departure.0.store(true, Relaxed);
                    closer.abort();
                }
                std::thread::sleep(POLL);
            }
        });
    }
}
