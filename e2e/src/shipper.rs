//! `tiptoe wal ship` beside a test server, watched through its HTTP endpoint.

use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::command::{Outcome, Run, Running, free_port};
use crate::postgres::Server;
use crate::tiptoe::Tiptoe;
use crate::wait;

pub struct Shipper {
    pub process: Running,
    port: u16,
}

pub fn lsn(text: &str) -> u64 {
    let half = |half| u64::from_str_radix(half, 16).expect("an LSN");
    text.split_once('/').map(|(high, low)| half(high) << 32 | half(low)).expect("an LSN")
}

impl Shipper {
    /// Returns once it holds the server's WAL. The delay is 1 s unless `arguments` say otherwise.
    pub fn start(tiptoe: &Tiptoe, server: &Server, arguments: &[&str]) -> Self {
        Self::start_logged_in(&tiptoe.login(server), server, arguments)
    }

    /// With the login that `tiptoe` has.
    pub fn start_logged_in(tiptoe: &Tiptoe, server: &Server, arguments: &[&str]) -> Self {
        let port = free_port();
        let mut command = tiptoe.command(&["wal", "ship", &format!("--listen=127.0.0.1:{port}")]);
        command.args(arguments.iter().all(|it| !it.starts_with("--max-delay")).then_some("--max-delay=1s"));
        let mut shipper = Self { process: command.args(arguments).arg(&server.dir).start(), port };
        shipper.wait_for("a slot", |status| status["holdsWal"] == true);
        shipper
    }

    pub fn get(&self, path: &str) -> String {
        let url = format!("http://127.0.0.1:{}{path}", self.port);
        Command::new("curl").args(["--silent", "--noproxy", "*", &url]).outcome().stdout
    }

    #[track_caller]
    pub fn wait_for(&mut self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait::for_value(what, || {
            if !self.process.is_alive() {
                let stderr = std::io::read_to_string(self.process.child().stderr.take().expect("piped"));
                panic!("the shipper ended: {stderr:?}");
            }
            serde_json::from_str(&self.get("/status")).ok().filter(&holds)
        })
    }

    /// Waits until all that the server has written so far is stored.
    #[track_caller]
    pub fn catch_up(&mut self, server: &Server) -> Value {
        let position = lsn(&server.wal_position());
        self.wait_for("WAL to be stored", |status| status["storedLsn"].as_str().is_some_and(|it| lsn(it) >= position))
    }

    pub fn stop(mut self) -> Outcome {
        self.process.signal(Signal::INT);
        self.process.finish().ok()
    }
}
