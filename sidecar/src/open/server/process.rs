//! The process of a private server: starting it, noticing that it has ended, and stopping it.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::server_failed;
use crate::open::teardown::Teardown;
use crate::reporting::error::{Failure, Result, unwritable};

pub const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The server itself kills children that have not quit after 5 s.
const QUIT_TIMEOUT: Duration = Duration::from_secs(7);
const LOG_LINES_SHOWN: usize = 4;

/// A running postmaster, which is stopped without a checkpoint when this is dropped.
pub struct ServerProcess {
    child: Arc<Mutex<Child>>,
    log: PathBuf,
    _stopping: Teardown,
}

impl ServerProcess {
    pub fn spawn(mut command: Command, log: &Path) -> Result<Self> {
        let mut options = File::options();
        let file = options.create(true).append(true).mode(0o600).open(log).map_err(|error| unwritable(log, error))?;
        command.stdout(Stdio::null()).stderr(file);
        let spawn = || match command.spawn() {
            Ok(child) => Ok(Arc::new(Mutex::new(child))),
            Err(error) => Err(server_failed(format!("cannot start PostgreSQL: {error}"), "check --pg-bin")),
        };
        let (child, stopping) = Teardown::after(spawn, |child| quit(&child))?;
        Ok(Self { child, log: log.to_owned(), _stopping: stopping })
    }

    /// Fails, with what the server last complained of, if it has ended.
    pub fn check_running(&self) -> Result<()> {
        if is_running(&self.child) { Ok(()) } else { Err(self.failure()) }
    }

    /// Has the server write a checkpoint and end, and waits for that.
    pub fn stop_cleanly(self) {
        signal(&self.child, Signal::INT);
        while is_running(&self.child) {
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn failure(&self) -> Failure {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let is_complaint =
            |line: &&str| ["FATAL", "PANIC", "DETAIL", "HINT", "postgres:"].iter().any(|word| line.contains(word));
        let complaints: Vec<&str> = log.lines().filter(is_complaint).collect();
        let shown = complaints[complaints.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        let hint = "fix what it complains of; its user must be able to enter --scratch, and --set changes its settings";
        server_failed(format!("PostgreSQL has stopped\n{shown}").trim_end(), hint)
    }
}

fn is_running(child: &Mutex<Child>) -> bool {
    matches!(child.lock().expect("no panic holds this lock").try_wait(), Ok(None))
}

/// Signals the child unless it has been reaped, after which its ID may be another's.
fn signal(child: &Mutex<Child>, signal: Signal) {
    let mut child = child.lock().expect("no panic holds this lock");
    if matches!(child.try_wait(), Ok(None)) {
        kill_process(Pid::from_child(&child), signal).ok();
    }
}

/// A backend that waits for a page cannot die until it gets an answer, so this does not wait for ever.
fn quit(child: &Mutex<Child>) {
    signal(child, Signal::QUIT);
    let started_at = Instant::now();
    while is_running(child) && started_at.elapsed() < QUIT_TIMEOUT {
        std::thread::sleep(POLL_INTERVAL);
    }
    signal(child, Signal::KILL);
}
