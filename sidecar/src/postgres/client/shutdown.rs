//! Noticing that the server has been asked to shut down.
//!
//! A smart shutdown waits for every client to leave, and tells none of them. So a backup would hold it up to its end,
//! unless it watches `postmaster.pid` and leaves by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::AbortHandle;

use crate::host::io::dir::Dir;
use crate::reporting::error::{Failure, Reason};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// `LOCK_FILE_LINE_PM_STATUS` in `utils/pidfile.h`, counted from 0.
const STATUS_LINE_INDEX: usize = 7;

/// What `postmaster.pid` says of the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostmasterStatus {
    /// The server is starting or running, or has crashed.
    Present,
    Stopping,
    /// The file is missing or cannot be read.
    Gone,
}

impl PostmasterStatus {
    pub fn read(data_dir: &Dir) -> Self {
        let Ok(pid_file) = data_dir.read_small("postmaster.pid") else {
            return Self::Gone;
        };
        let text = String::from_utf8_lossy(&pid_file);
        match text.lines().nth(STATUS_LINE_INDEX).map(str::trim) {
            Some("stopping") => Self::Stopping,
            _ => Self::Present,
        }
    }
}

/// Closes a session when the server begins to shut down, and remembers that it did. Its clones share that memory.
#[derive(Clone, Default)]
pub struct ShutdownWatch {
    has_closed_session: Arc<AtomicBool>,
}

impl ShutdownWatch {
    /// Starts a thread that watches until the connection ends. `socket_task` is the task that drives the connection.
    pub(super) fn start(&self, data_dir: Dir, socket_task: AbortHandle) {
        let watch = self.clone();
        std::thread::spawn(move || watch.watch_until_closed(&data_dir, &socket_task));
    }

    fn watch_until_closed(&self, data_dir: &Dir, socket_task: &AbortHandle) {
        while !socket_task.is_finished() {
            if PostmasterStatus::read(data_dir) == PostmasterStatus::Stopping {
                self.has_closed_session.store(true, Ordering::Relaxed);
                socket_task.abort();
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Gives the real cause of a failure that followed from closing the session. Any other is returned as it is.
    pub fn explain(&self, failure: Failure) -> Failure {
        let has_closed_session = self.has_closed_session.load(Ordering::Relaxed);
        if has_closed_session && failure.reason == Reason::BackupInterrupted {
            let message = "gave up the backup, since the server is shutting down";
            return Failure::new(Reason::BackupInterrupted, message, "back up again once it is running");
        }
        failure
    }
}
