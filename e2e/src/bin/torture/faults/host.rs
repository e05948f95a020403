//! Causes the faults that strike on the database's host: killed processes, failing reads and a wrong clock.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::{setting, wait};

use super::kinds::Landing;
use crate::dice::Dice;

const FILE_READS: &str = "pread64,preadv,preadv2";
const FILE_AND_DIRECTORY_READS: &str = "pread64,preadv,preadv2,getdents64";

/// Sends SIGKILL to the process, unless it has already ended.
pub fn kill_if_running(process: &mut Running) -> Landing {
    if !process.is_alive() {
        return Landing::Missed;
    }
    process.signal(Signal::KILL);
    Landing::Landed
}

/// How much of a database server is killed.
#[derive(Clone, Copy, PartialEq)]
pub enum KillScope {
    /// The postmaster and its children die, and the server stays down.
    WholeServer,
    /// Only the checkpointer dies, after which the postmaster recovers by itself.
    Checkpointer,
}

pub fn kill_database(server: &Server, scope: KillScope) {
    let pid_file = fs::read_to_string(server.dir.join("postmaster.pid")).expect("it runs");
    let postmaster = pid_file.lines().next().expect("a PID");
    let filter = match scope {
        KillScope::WholeServer => "true",
        KillScope::Checkpointer => "backend_type = 'checkpointer'",
    };
    let children = server.sql(&format!("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND {filter}"));
    if scope == KillScope::WholeServer {
        kill_pid(postmaster);
    }
    for child in children.lines() {
        kill_pid(child);
    }
}

fn kill_pid(pid: &str) {
    let pid = Pid::from_raw(pid.parse().expect("a PID")).expect("a PID");
    // A session may have ended meanwhile.
    kill_process(pid, Signal::KILL).ok();
}

/// An `strace` that makes some of a process's reads of files and directories fail with EIO.
pub struct ReadErrors {
    strace: Running,
    log: PathBuf,
}

impl ReadErrors {
    /// Attaches to `victim`, and logs its reads to the file `log`. The dice choose which reads fail.
    pub fn begin(victim: &mut Running, log: PathBuf, dice: &mut Dice) -> Self {
        let calls = dice.pick(&[FILE_READS, FILE_READS, FILE_AND_DIRECTORY_READS]);
        let first_failing_call = dice.within(1..4);
        let calls_per_failure = dice.within(1..20);

        let mut strace = Command::new("strace");
        strace.args(["-qq", "-f", &format!("--trace={calls}")]);
        strace.arg(format!("--inject={calls}:error=EIO:when={first_failing_call}+{calls_per_failure}"));
        strace.arg("-p").arg(victim.child().id().to_string());
        strace.arg("-o").arg(&log);
        Self { strace: strace.start(), log }
    }

    /// Detaches from the victim. The fault has landed if any read failed.
    pub fn end(mut self) -> Landing {
        // A campaign that a shell runs in the background passes on that SIGINT is ignored, so a slow start would lose it.
        if self.strace.is_alive() {
            self.strace.signal(Signal::TERM);
        }
        wait::until("strace to let go", || !self.strace.is_alive());
        let has_failed_a_read = fs::read_to_string(&self.log).is_ok_and(|log| log.contains("INJECTED"));
        if has_failed_a_read { Landing::Landed } else { Landing::Missed }
    }
}

/// Returns a `tiptoe` whose wall clock is off by 30 seconds, 10 minutes or 3 days.
///
/// Most offsets are small, because stores refuse all requests from a clock that is more than 15 minutes off.
pub fn with_skewed_clock(tiptoe: &Tiptoe, dice: &mut Dice) -> Tiptoe {
    let library = setting("TIPTOE_TOOLS").join("faketime/usr/lib/x86_64-linux-gnu/faketime/libfaketimeMT.so.1");
    assert!(library.exists(), "{} is missing", library.display());
    let offset = dice.pick(&["+10m", "-10m", "+10m", "-10m", "+30", "-30", "+3d", "-3d"]);
    tiptoe.env("LD_PRELOAD", library).env("FAKETIME", offset).env("DONT_FAKE_MONOTONIC", "1")
}
