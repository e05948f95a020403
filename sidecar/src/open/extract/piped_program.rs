//! One of the client programs that a dump passes through. It never outlives this process's orderly end.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::open::server::server_failed;
use crate::open::teardown::Teardown;
use crate::reporting::error::Result;

/// How long an interrupted program gets to cancel its statement.
const CANCEL_TIME: Duration = Duration::from_millis(500);

pub struct PipedProgram {
    pub child: Child,
    /// This thread collects what the program prints to standard error.
    complaints: thread::JoinHandle<String>,
    _stopping: Teardown,
}

impl PipedProgram {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut spawn = || {
            let child = command.stderr(Stdio::piped()).spawn()?;
            let process = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
            Ok((child, process))
        };
        let (mut child, process) = spawn().map_err(|error: io::Error| {
            let message = format!("cannot run {}: {error}", command.get_program().display());
            server_failed(message, "install PostgreSQL's client programs beside its server")
        })?;
        let stopping = Teardown::of(move || stop(&process));
        let mut stderr = child.stderr.take().expect("it is piped");
        let complaints = thread::spawn(move || {
            let mut bytes = Vec::new();
            io::copy(&mut stderr, &mut bytes).ok();
            String::from_utf8_lossy(&bytes).trim().to_owned()
        });
        Ok(Self { child, complaints, _stopping: stopping })
    }

    /// Waits for the program. If it has failed, the error is what it printed.
    pub fn finish(mut self) -> std::result::Result<(), String> {
        let has_succeeded = self.child.wait().is_ok_and(|status| status.success());
        let complaints = self.complaints.join().expect("no panic");
        if has_succeeded { Ok(()) } else { Err(complaints) }
    }
}

/// A loader that is only killed would stay in the live server's queue for a lock, and hold up others behind it. So it is
/// interrupted first. Nothing is sent to a process that has been waited for.
fn stop(process: &OwnedFd) {
    if pidfd_send_signal(process, Signal::INT).is_ok() {
        thread::sleep(CANCEL_TIME);
        pidfd_send_signal(process, Signal::KILL).ok();
    }
}
