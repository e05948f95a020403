//! Runs `tiptoe mount` or `tiptoe open`, which serve until they are stopped, and follows what they print.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::process::Signal;
use serde_json::Value;

use crate::command::{Outcome, Run, Running};
use crate::tiptoe::Tiptoe;
use crate::wait;

/// A command that prints JSON events while it serves. It is killed when this is dropped.
pub struct Daemon {
    pub process: Running,
    events: Arc<Mutex<Vec<Value>>>,
}

/// A running `tiptoe mount`. Dropping it kills the process, and removes the mount that it leaves.
pub struct Mounted {
    pub daemon: Daemon,
    _mount_point: MountPoint,
}

struct MountPoint(PathBuf);

impl Daemon {
    /// `command` must have `--json`.
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.start();
        let stdout = process.child().stdout.take().expect("piped");
        let events = Arc::<Mutex<Vec<Value>>>::default();
        let collected = Arc::clone(&events);
        thread::spawn(move || {
            for line in BufReader::new(stdout).lines().map_while(Result::ok) {
                collected.lock().expect("no panic holds this lock").extend(serde_json::from_str::<Value>(&line));
            }
        });
        Self { process, events }
    }

    /// Returns the first event so far that has this `event` or this `reason`.
    pub fn find(&self, name: &str) -> Option<Value> {
        let events = self.events.lock().expect("no panic holds this lock");
        events.iter().find(|event| event["event"] == name || event["reason"] == name).cloned()
    }

    /// Waits for such an event, and panics if the process ends first.
    #[track_caller]
    pub fn wait_for(&mut self, name: &str) -> Value {
        wait::for_value(name, || {
            if !self.process.is_alive() {
                let stderr = std::io::read_to_string(self.process.child().stderr.take().expect("piped"));
                panic!("{} ended: {stderr:?}", self.process.command);
            }
            self.find(name)
        })
    }

    /// Sends what Ctrl-C does, and waits for the process to end.
    pub fn interrupt(mut self) -> Outcome {
        self.process.signal(Signal::INT);
        self.process.finish()
    }

    /// Sends SIGKILL, and waits for the process to die.
    pub fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        wait::until("the process to die", || !self.process.is_alive());
    }
}

impl Mounted {
    /// Mounts on `dir`, and returns once the mount answers.
    #[track_caller]
    pub fn start(tiptoe: &Tiptoe, dir: &Path, scratch: &Path, arguments: &[&str]) -> Self {
        let mount_point = MountPoint(dir.to_owned());
        let mut command = tiptoe.command(&["mount", "--json"]);
        let mut daemon = Daemon::start(command.arg(dir).arg("--scratch").arg(scratch).args(arguments));
        daemon.wait_for("mount");
        Self { daemon, _mount_point: mount_point }
    }

    /// Stops it as Ctrl-C does, and asserts that it succeeds and unmounts.
    #[track_caller]
    pub fn stop(self) -> Outcome {
        let outcome = self.daemon.interrupt().ok();
        assert!(!has_mount_under(&self._mount_point.0), "the mount was left behind");
        outcome
    }

    /// Kills the process, and leaves its dead mount in place.
    pub fn kill(mut self) {
        self.daemon.kill();
        std::mem::forget(self._mount_point);
    }
}

impl Drop for MountPoint {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).outcome();
    }
}

/// Whether a FUSE file system is mounted at or beneath `dir`.
pub fn has_mount_under(dir: &Path) -> bool {
    let mounts = std::fs::read_to_string("/proc/self/mounts").expect("/proc");
    let mut fields_of_each = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    fields_of_each.any(|fields| fields[2] == "fuse" && Path::new(fields[1]).starts_with(dir))
}
