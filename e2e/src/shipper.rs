//! Runs a shipper beside a test server, and watches it through its HTTP endpoint.
//!
//! A shipper is the process `tiptoe wal ship`, which copies a server's WAL into the repository as it is written.

use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::command::{Outcome, Run, Running, free_port};
use crate::postgres::Server;
use crate::tiptoe::Tiptoe;
use crate::wait;

/// A running `tiptoe wal ship`, which is killed when dropped.
pub struct Shipper {
    pub process: Running,
    /// The port of its HTTP endpoint, on loopback.
    port: u16,
}

/// Parses a WAL position as PostgreSQL prints it, such as `16/B374D848`.
pub fn lsn(text: &str) -> u64 {
    let (high, low) = text.split_once('/').expect("an LSN");
    let high = u64::from_str_radix(high, 16).expect("an LSN");
    let low = u64::from_str_radix(low, 16).expect("an LSN");
    (high << 32) | low
}

impl Shipper {
    /// Starts a shipper that logs in to `server` by password, and returns once its replication slot holds the WAL.
    ///
    /// `--max-delay` is 1 s unless `arguments` say otherwise.
    pub fn start(tiptoe: &Tiptoe, server: &Server, arguments: &[&str]) -> Self {
        Self::start_logged_in(&tiptoe.login(server), server, arguments)
    }

    /// Works as [`Self::start`] does, but with the login that `tiptoe` already has.
    pub fn start_logged_in(tiptoe: &Tiptoe, server: &Server, arguments: &[&str]) -> Self {
        let port = free_port();
        let mut command = tiptoe.command(&["wal", "ship", &format!("--listen=127.0.0.1:{port}")]);
        let has_max_delay = arguments.iter().any(|argument| argument.starts_with("--max-delay"));
        if !has_max_delay {
            command.arg("--max-delay=1s");
        }
        command.args(arguments).arg(&server.dir);

        let mut shipper = Self { process: command.start(), port };
        shipper.wait_for("a slot", |status| status["holdsWal"] == true);
        shipper
    }

    /// Fetches a path such as `/status` from the shipper. The result is empty if the shipper does not answer.
    pub fn get(&self, path: &str) -> String {
        let url = format!("http://127.0.0.1:{}{path}", self.port);
        Command::new("curl").args(["--silent", "--noproxy", "*", &url]).outcome().stdout
    }

    /// Waits until `holds` is true of the shipper's status, and returns that status. It panics if the shipper ends.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait::for_value(what, || self.fetch_status().filter(&holds))
    }

    /// Returns `None` while the endpoint does not answer, and panics if the shipper has ended.
    fn fetch_status(&mut self) -> Option<Value> {
        if !self.process.is_alive() {
            let stderr = std::io::read_to_string(self.process.child().stderr.take().expect("piped"));
            panic!("the shipper ended: {stderr:?}");
        }
        serde_json::from_str(&self.get("/status")).ok()
    }

    /// Waits until all the WAL that the server has written so far is stored, and returns the shipper's status.
    #[track_caller]
    pub fn catch_up(&mut self, server: &Server) -> Value {
        let written = lsn(&server.wal_position());
        self.wait_for("WAL to be stored", |status| {
            status["storedLsn"].as_str().is_some_and(|stored| lsn(stored) >= written)
        })
    }

    /// Interrupts the shipper, and asserts that it exits with success.
    pub fn stop(mut self) -> Outcome {
        self.process.signal(Signal::INT);
        self.process.finish().ok()
    }
}
