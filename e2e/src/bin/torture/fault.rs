//! The faults, and the means to cause those that are not the store's.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::{setting, wait};

use crate::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill(Victim),
    KillShipper,
    KillDatabase,
    KillOperator,
    Promotion,
    Store(StoreFault),
    FullDisk,
    ReadError,
    TightMemory,
    SkewedClock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Victim {
    Backup,
    Prune,
    Restore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StoreFault {
    Reset,
    Stall,
    Throttle,
    Truncate,
    LoseReply,
    Full,
    RevokeKeys,
    RefuseDeleting,
}

impl Fault {
    /// All that need no cluster.
    pub const ON_A_HOST: [Self; 18] = [
        Self::Kill(Victim::Backup),
        Self::Store(StoreFault::Reset),
        Self::KillDatabase,
        Self::Store(StoreFault::Stall),
        Self::SkewedClock,
        Self::Kill(Victim::Prune),
        Self::Store(StoreFault::Throttle),
        Self::Promotion,
        Self::FullDisk,
        Self::Store(StoreFault::Truncate),
        Self::KillShipper,
        Self::ReadError,
        Self::Store(StoreFault::LoseReply),
        Self::Kill(Victim::Restore),
        Self::TightMemory,
        Self::Store(StoreFault::Full),
        Self::Store(StoreFault::RevokeKeys),
        Self::Store(StoreFault::RefuseDeleting),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kill(Victim::Backup) => "kill-backup",
            Self::Kill(Victim::Prune) => "kill-prune",
            Self::Kill(Victim::Restore) => "kill-restore",
            Self::KillShipper => "kill-shipper",
            Self::KillDatabase => "kill-database",
            Self::KillOperator => "kill-operator",
            Self::Promotion => "promotion",
            Self::Store(StoreFault::Reset) => "store-resets",
            Self::Store(StoreFault::Stall) => "store-stalls",
            Self::Store(StoreFault::Throttle) => "store-throttles",
            Self::Store(StoreFault::Truncate) => "store-truncates",
            Self::Store(StoreFault::LoseReply) => "store-loses-reply",
            Self::Store(StoreFault::Full) => "store-full",
            Self::Store(StoreFault::RevokeKeys) => "store-revokes-keys",
            Self::Store(StoreFault::RefuseDeleting) => "store-refuses-deleting",
            Self::FullDisk => "full-disk",
            Self::ReadError => "read-error",
            Self::TightMemory => "tight-memory",
            Self::SkewedClock => "skewed-clock",
        }
    }

    /// Whether it can leave WAL with no slot to hold it, which is the one excuse for a gap.
    pub fn may_lose_wal(self) -> bool {
        matches!(self, Self::KillShipper | Self::KillDatabase | Self::Promotion | Self::ReadError)
    }
}

/// The whole server, or only its checkpointer, after which the postmaster recovers by itself.
pub fn kill_database(server: &Server, whole: bool) {
    let postmaster = fs::read_to_string(server.dir.join("postmaster.pid")).expect("it runs");
    let postmaster = postmaster.lines().next().expect("a PID");
    let others = if whole { "true" } else { "backend_type = 'checkpointer'" };
    let others = server.sql(&format!("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND {others}"));
    for pid in whole.then_some(postmaster).into_iter().chain(others.lines()) {
        // A session may have ended meanwhile.
        kill_process(Pid::from_raw(pid.parse().expect("a PID")).expect("a PID"), Signal::KILL).ok();
    }
}

/// Makes some of a process's reads of files and directories fail with EIO.
pub struct ReadErrors {
    strace: Running,
    log: PathBuf,
}

impl ReadErrors {
    pub fn begin(victim: &mut Running, log: PathBuf, dice: &mut Dice) -> Self {
        let calls =
            dice.pick(&["pread64,preadv,preadv2", "pread64,preadv,preadv2", "pread64,preadv,preadv2,getdents64"]);
        let inject = format!("--inject={calls}:error=EIO:when={}+{}", dice.within(1..4), dice.within(1..20));
        let mut strace = Command::new("strace");
        strace.args(["-qq", "-f", &format!("--trace={calls}"), &inject, "-p", &victim.child().id().to_string(), "-o"]);
        Self { strace: strace.arg(&log).start(), log }
    }

    /// Returns whether any read failed.
    pub fn end(mut self) -> bool {
        if self.strace.is_alive() {
            self.strace.signal(Signal::INT);
        }
        wait::until("strace to let go", || !self.strace.is_alive());
        fs::read_to_string(&self.log).is_ok_and(|log| log.contains("INJECTED"))
    }
}

/// Stores refuse requests from a clock that is more than 15 minutes off.
pub fn with_skewed_clock(tiptoe: &Tiptoe, dice: &mut Dice) -> Tiptoe {
    let library = setting("TIPTOE_TOOLS").join("faketime/usr/lib/x86_64-linux-gnu/faketime/libfaketimeMT.so.1");
    assert!(library.exists(), "{} is missing", library.display());
    let offset = dice.pick(&["+10m", "-10m", "+10m", "-10m", "+30", "-30", "+3d", "-3d"]);
    tiptoe.env("LD_PRELOAD", library).env("FAKETIME", offset).env("DONT_FAKE_MONOTONIC", "1")
}
